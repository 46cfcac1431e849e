//! Tells the user which of the input's metadata the output's format cannot hold.

use strum::VariantArray;

use super::{
    Destination,
    entry::{Property, header_patch::HeaderPatch},
    header::{Position, WHITE, axes::Axis},
};
use crate::{message::Message, text::listed};

impl Destination {
    pub(super) fn note_on_losses(&self, patch: &HeaderPatch) -> Option<Message> {
        let HeaderPatch { input, output, .. } = patch;
        // A format that holds no metadata at all has a note of its own.
        let holds_any = Property::VARIANTS.iter().any(|&it| self.holds(it));
        if self.format() == input.format || input.native.is_none() || !holds_any {
            return None;
        }
        let has = |property: &&Property| match property {
            Property::Spacing => input.spacing.steps != [None; 3],
            Property::Origin => matches!(input.position, Position::Origin(at) if at != [0.0; 3]),
            Property::Orientation => input.affine().is_some(),
            Property::TimeStep => input.seconds_per_frame.is_some() && output.size(Axis::Time) > 1,
            Property::ChannelNames => !input.channel_names.is_empty(),
            // White, and the colours of RGB pixels, go without saying.
            Property::ChannelColours => {
                input.channel_colours.iter().any(|&it| it != WHITE) && input.size(Axis::Sample) == 1
            }
            // A scale is applied to the voxels, and so is never lost.
            Property::Scale => false,
        };
        let (mut kept, mut lost) = (vec!["voxels".to_owned()], Vec::new());
        for &property in Property::VARIANTS.iter().filter(has) {
            if self.holds(property) { &mut kept } else { &mut lost }.push(property.to_string());
        }
        let others = input.format.entry().other_metadata(input).into_iter();
        lost.extend(others.filter(|&(_, is_there)| is_there).map(|(name, _)| name.into()));
        let target = self.format().profile().title;
        (!lost.is_empty()).then(|| {
            let (kept, lost) = (listed(&kept, "and"), listed(&lost, "or"));
            format!("{target} keeps the {kept}, but not the {lost}").into()
        })
    }
}
