//! What a header says that its values mean.

use nifti::Intent;

use super::fields::*;
use crate::{
    format::entry::header_patch::HeaderPatch,
    volume::{Effect, SampleType, Values},
};

fn intent(fields: &Fields) -> Option<Intent> {
    fields.code(INTENT_CODE).filter(|_| fields.version != Version::Analyze)
}

/// Names the kind of surface data that the file holds, if any. In such data, neighbours in the
/// array are not neighbours in space.
pub fn surface_kind(fields: &Fields) -> Option<&'static str> {
    // The `nifti` crate has no names for these codes.
    let is_cifti =
        fields.version != Version::Analyze && (3000..3100).contains(&fields.integer(INTENT_CODE));
    match (intent(fields), [1, 2, 3].map(|index| fields.integer(DIM.at(index)))) {
        _ if is_cifti => Some("CIFTI"),
        (Some(Intent::Pointset | Intent::Triangle), _) => Some("a mesh"),
        // FreeSurfer's two ways to list more vertices than a dimension can count.
        (_, [-1, ..] | [27307, 1, 6]) => Some("FreeSurfer"),
        _ => None,
    }
}

/// The field that names what the values are.
fn name_field(fields: &Fields) -> Text {
    if fields.version == Version::Analyze { ANALYZE_NAME } else { INTENT_NAME }
}

fn clear_intent(fields: &mut Fields) {
    fields.set_text(name_field(fields), "");
    if fields.version != Version::Analyze {
        let parameters = (0..3).map(|index| INTENT_PARAMETERS.at(index));
        parameters.chain([INTENT_CODE]).for_each(|field| fields.set(field, 0.0));
    }
}

/// Clears an intent that gives the channels a meaning, such as the parts of a vector or a matrix,
/// or the parameters of a statistic. An output with other channels must not keep it.
pub fn clear_channel_intent(fields: &mut Fields) {
    use Intent::*;
    let is_about_channels = |intent: Intent| {
        intent.is_statcode()
            || matches!(intent, Genmatrix | Symmatrix | Dispvect | Vector | Quaternion)
            || matches!(intent, RgbVector | RgbaVector)
    };
    // These codes are FSL's, for warp fields and their coefficients.
    let is_warp = (2006..=2018).contains(&fields.integer(INTENT_CODE));
    if fields.version != Version::Analyze
        && (is_warp || intent(fields).is_some_and(is_about_channels))
    {
        clear_intent(fields);
    }
}

/// NIfTI has no intent for a mask, and Analyze has no intents at all, so a name such as `mask u8`
/// stands in. Other programs copy the name to their results. It includes the type, so that it stops
/// matching if they have turned the values into floats.
fn name_for(values: Values, sample: SampleType) -> String {
    format!("{values} {sample}")
}

/// Returns whether the header marks samples of this type as a mask or labels.
pub fn values(fields: &Fields, sample: SampleType) -> Values {
    if matches!(intent(fields), Some(Intent::Label | Intent::Neuroname)) {
        return Values::Labels;
    }
    let is_named =
        |it: &Values| fields.text(name_field(fields)) == name_for(*it, sample).as_bytes();
    [Values::Mask, Values::Labels].into_iter().find(is_named).unwrap_or_default()
}

/// Records what the output holds, and clears what was true only of the input's values.
pub fn describe_values(fields: &mut Fields, patch: &HeaderPatch) {
    let (before, output) = (values(fields, patch.input.sample), &patch.output);
    let is_statistic = intent(fields).is_some_and(Intent::is_statcode);
    if before != output.values || is_statistic && patch.effect == Effect::Scales {
        clear_intent(fields);
    }
    if before != output.values {
        fields.set_text(AUX_FILE, "");
    }
    let is_beyond_type = output.sample.integer_range().is_some_and(|(least, greatest)| {
        fields.get(CAL_MIN) < least as f64 || fields.get(CAL_MAX) > greatest as f64
    });
    let mut show_up_to = |greatest| {
        fields.set(CAL_MIN, 0.0);
        fields.set(CAL_MAX, greatest);
    };
    match patch.mask_value.filter(|_| output.values == Values::Mask) {
        Some(inside) if inside > 0.0 => show_up_to(inside),
        _ if before != output.values || !patch.keeps_range() => show_up_to(0.0),
        _ if patch.alters_values() && is_beyond_type => show_up_to(0.0),
        _ => {}
    }
    match output.values {
        Values::Intensity => {}
        Values::Labels if fields.version != Version::Analyze => {
            if intent(fields) != Some(Intent::Neuroname) {
                fields.set(INTENT_CODE, f64::from(Intent::Label as u16));
            }
        }
        named => fields.set_text(name_field(fields), &name_for(named, output.sample)),
    }
}
