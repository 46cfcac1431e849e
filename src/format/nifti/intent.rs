//! What a header says that its values mean.

use nifti::Intent;

use super::{Metadata, fields::*};
use crate::volume::{Effect, SampleType};

fn intent(fields: &Fields) -> Option<Intent> {
    fields.code(INTENT_CODE).filter(|_| fields.version != Version::Analyze)
}

/// The kind of data, if neighbours in the array are not neighbours in space.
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

fn clear_intent(fields: &mut Fields) {
    let parameters = (0..3).map(|index| INTENT_PARAMETERS.at(index));
    let name = (0..16).map(|index| INTENT_NAME.at(index));
    parameters.chain(name).chain([INTENT_CODE]).for_each(|field| fields.set(field, 0.0));
}

/// For an output with other channels. They are the parts of a vector or a matrix, or the parameters
/// of a statistic.
pub fn forget_components(fields: &mut Fields) {
    use Intent::*;
    let is_about_channels = |intent: Intent| {
        intent.is_statcode()
            || matches!(intent, Genmatrix | Symmatrix | Dispvect | Vector | Quaternion)
            || matches!(intent, RgbVector | RgbaVector)
    };
    // FSL's fields and coefficients.
    let is_warp = (2006..=2018).contains(&fields.integer(INTENT_CODE));
    if fields.version != Version::Analyze
        && (is_warp || intent(fields).is_some_and(is_about_channels))
    {
        clear_intent(fields);
    }
}

impl Metadata {
    pub fn holds_labels(&self) -> bool {
        matches!(intent(&self.fields), Some(Intent::Label | Intent::Neuroname))
    }

    /// `unscaled` is the type that real-world values are converted to, if they are.
    pub fn forget_untrue(&mut self, effect: Effect, unscaled: Option<SampleType>) {
        let loses_labels = self.holds_labels() && effect != Effect::Selects;
        let fields = &mut self.fields;
        let is_statistic = intent(fields).is_some_and(Intent::is_statcode);
        if loses_labels || is_statistic && effect == Effect::Scales {
            clear_intent(fields);
        }
        let is_beyond_type = unscaled.and_then(SampleType::integer_range).is_some_and(|range| {
            fields.get(CAL_MIN) < range.0 as f64 || fields.get(CAL_MAX) > range.1 as f64
        });
        if loses_labels || effect == Effect::Scales || is_beyond_type {
            [CAL_MIN, CAL_MAX].into_iter().for_each(|field| fields.set(field, 0.0));
        }
    }
}
