//! Notes on jobs that can be done as asked, but were probably meant otherwise.

use super::chain::Chain;
use crate::{
    error::{Error, Result},
    format::Header,
    graph::stage::Stage,
    message::{JobOption, Message, Piece, message, parameter_set_to},
    spec::{Filter, op::Group},
    text::rounded,
    volume::{Effect, LengthUnit, Z},
};

/// Refuses an input whose axes are unclear, if the result depends on them. It also does if the job
/// `changes_format`, since the new format has to name the axes.
pub fn check_axes(chain: &Chain, changes_format: bool) -> Result<()> {
    let header = chain.header();
    let crosses_slices = |stage: &Stage| {
        stage.size[Z] > 1
            || stage.is_on_objects
            || stage.drops_time
            || stage.grid.is_some_and(|grid| grid.scale[Z] != 1.0)
    };
    let do_axes_matter = chain.stages.iter().any(crosses_slices)
        || !chain.graph.measurements.is_empty()
        || (0..chain.graph.nodes.len())
            .filter_map(|it| chain.graph.step(it)?.expression())
            .any(|it| it.has_indices())
        || chain.graph.table.is_some()
        || changes_format;
    let doubt = header.unclear_axes().filter(|_| do_axes_matter);
    doubt.map_or(Ok(()), |doubt| Err(Error::usage(doubt)))
}

/// Returns the notes that are known before the run. The caller adds the input's name.
pub fn about(chain: &Chain, filter: &Filter) -> Vec<Message> {
    let (header, stages) = (chain.header(), &chain.stages);
    let mut notes = chain.inputs[0].notes.clone();
    let has_own_values = chain.facts.effect == Effect::Scales;
    if header.scale.is_some() && chain.graph.output_scale.is_none() && !has_own_values {
        let sample = chain.sample;
        notes.push(message!("its scale is applied; the output holds real values as {sample}"));
    }
    let is_one_voxel = |stage: &&Stage| {
        let has_window =
            stage.grid.is_none() && filter.specs[stage.number - 1].op.group != Group::Objects;
        has_window && stage.size == [1; 3]
    };
    if stages.iter().filter(is_one_voxel).any(|stage| filter.specs[stage.number - 1].has_units()) {
        notes.push("a window is a single voxel at this spacing; check the unit".into());
    }
    // `check_axes` has found that this job does not depend on the unclear axes.
    let doubt = header.unclear_axes();
    notes.retain(|note| Some(note) != doubt.as_ref());
    if header.extent()[Z] == 1
        && !header.format().profile().names_flat_images
        && stages.iter().any(|it| it.size[Z] > 1)
    {
        notes.push(on_flat_image(header));
    }
    let mut doubts: Vec<_> = stages.iter().filter_map(|stage| stage.doubt.clone()).collect();
    doubts.dedup();
    notes.extend(doubts);
    notes.extend(on_fwhm(header, filter));
    notes
}

fn on_flat_image(header: &Header) -> Message {
    let axes = header.describe().axes;
    let stacked = axes.chars().find(|letter| "tcq".contains(*letter)).map(|letter| {
        let relabelled = JobOption::Axes.set_to(axes.replacen(letter, "z", 1));
        message!("give ", relabelled, " if its {letter} is z, or ")
    });
    let for_3d = message!(stacked.unwrap_or_default(), "give the folder of slices as the INPUT");
    message!(
        "it is a flat image, so the 3D window filters it in 2D; ",
        Piece::ForCommand(message!("for 3D, ", for_3d, ", without ", JobOption::Recursive, "; ")),
        Piece::ForCommand("for 2D, ".into()),
        "use a flat window, as in ",
        message!(parameter_set_to("size", "5,5,1"), ", ", parameter_set_to("sigma", "2,2,0")),
        message!(" or ", parameter_set_to("search", "11,11,1"))
    )
}

/// Notes a FWHM in voxels, for a format whose usual tools take a FWHM in millimetres.
fn on_fwhm(header: &Header, filter: &Filter) -> Option<Message> {
    let expects_millimetres = header.format().profile().has_widths_in_millimetres;
    let (typed, voxels) = filter.fwhm_in_voxels().filter(|_| expects_millimetres)?;
    let spacing = filter.given_spacing().ok()?.unwrap_or(header.spacing);
    let factor = spacing.unit?.nanometres() / LengthUnit::Millimetre.nanometres();
    let axes = (0..3).filter(|&axis| header.extent()[axis] > 1);
    let widths =
        axes.map(|axis| Some((voxels[axis], voxels[axis] * spacing.steps[axis]? * factor)));
    let widths = widths.map(|it| it.map(|(voxels, mm)| (rounded(voxels, 3), rounded(mm, 3))));
    let (voxels, mut millimetres): (Vec<_>, Vec<_>) = widths.collect::<Option<_>>()?;
    if voxels == millimetres {
        return None;
    }
    if millimetres.iter().all(|width| *width == millimetres[0]) {
        millimetres.truncate(1);
    }
    Some(message!(
        parameter_set_to("fwhm", typed),
        format!(" is in voxels, which is {} mm here; for millimetres give ", millimetres.join(",")),
        parameter_set_to("fwhm", format!("{typed}mm"))
    ))
}
