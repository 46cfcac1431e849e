//! Creates any output from the input's header and what the job changes.

use strum::VariantArray;

use super::{
    destination::Destination,
    entry::{Encoding, OutputFile, Property, header_patch::HeaderPatch, options::WriteOptions},
    header::{
        Header, Position, WHITE,
        axes::{Axis, layout},
    },
    io::{location::parent_of, reorder::ReorderedSink},
    slices,
    zarr::StoreWriter,
};
use crate::{
    error::{Error, Result},
    text::listed,
    volume::{Sink, Z},
};

pub struct OpenOutput {
    pub sink: Box<dyn Sink>,
    /// What is lost or changed on the way. Notes do not name the output.
    pub notes: Vec<String>,
}

/// Starts an output. Its bytes depend only on these arguments and the voxels.
pub fn create(
    destination: &Destination,
    input: &Header,
    options: &WriteOptions,
) -> Result<OpenOutput> {
    let extent = options.grid.extent;
    if extent[Z] > 1 && input.axes.iter().all(|it| it.axis.spatial() != Some(Z)) {
        return Err(Error::Usage("the input has no z axis, so it cannot gain slices".into()));
    }
    for ((range, size), axis) in options.region.iter().zip(extent).zip(['x', 'y', 'z']) {
        if range.is_empty() || range.end > size {
            let (start, end) = (range.start, range.end);
            return Err(Error::Usage(format!("{start}:{end} is not within 0:{size} along {axis}")));
        }
    }
    if options.scale.is_some() && !destination.holds_scale(input) {
        return Err(Error::Usage("the output's format cannot hold the input's scale".into()));
    }
    destination.check(input, options)?;
    if destination.store().is_some() {
        let (sink, notes) = StoreWriter::new(destination, input, options)?;
        return Ok(OpenOutput { sink: Box::new(sink), notes });
    }
    let patch = HeaderPatch::new(input, options);
    let Destination { ref location, packing, .. } = *destination;
    let file = OutputFile { location, packing, policy: options.policy };
    let Encoding { encoder, axes, mut notes } = match destination.folder() {
        Some(folder) => slices::create(folder, input, options, packing)?,
        None => destination.format().entry().create(&file, &patch)?,
    };
    notes.splice(..0, note_on_losses(destination, &patch));
    // Beside the output there is room for a volume, which the system's temporary folder may lack.
    let scratch_folder = match location.path() {
        Some(path) if path.is_dir() => path.to_owned(),
        Some(path) if !destination.is_stream() => parent_of(path).to_owned(),
        _ => std::env::temp_dir(),
    };
    let layout = layout(&patch.output.axes, &axes, options.sample.bytes());
    let sink = ReorderedSink::new(encoder, layout, scratch_folder)?;
    Ok(OpenOutput { sink: Box::new(sink), notes })
}

/// What the header has and another format cannot hold. A scale is applied, and so never lost.
pub(super) fn note_on_losses(destination: &Destination, patch: &HeaderPatch) -> Option<String> {
    let HeaderPatch { input, output, .. } = patch;
    let is_held = |property: &&Property| destination.holds(**property, input);
    // A format that holds nothing says so itself.
    let holds_any = Property::VARIANTS.iter().any(|it| is_held(&it));
    if destination.format() == input.format() || input.native.is_none() || !holds_any {
        return None;
    }
    let has = |property: &&Property| match property {
        Property::Spacing => input.spacing.steps != [None; 3],
        Property::Origin => matches!(input.position, Position::Origin(at) if at != [0.0; 3]),
        Property::Orientation => input.affine().is_some(),
        Property::TimeStep => input.seconds_per_frame.is_some() && output.size(Axis::Time) > 1,
        Property::ChannelNames => !input.channel_names.is_empty(),
        // White, and those of RGB pixels, go without saying.
        Property::ChannelColours => {
            input.channel_colours.iter().any(|&it| it != WHITE) && input.size(Axis::Sample) == 1
        }
        Property::Scale => false,
    };
    let (kept, lost): (Vec<_>, Vec<_>) = Property::VARIANTS.iter().filter(has).partition(is_held);
    let [target, source] = [destination.format(), input.format()].map(|it| it.profile().title);
    let words = |properties: Vec<&Property>| {
        properties.into_iter().map(Property::to_string).collect::<Vec<_>>()
    };
    let kept = [vec!["voxels".into()], words(kept)].concat();
    let mut lost = words(lost);
    if input.format().entry().has_other_metadata(input) {
        lost.push(format!("other {source} metadata"));
    }
    (!lost.is_empty()).then(|| {
        format!("{target} keeps the {}, but not the {}", listed(&kept, "and"), listed(&lost, "or"))
    })
}
