//! Notes on jobs that can be done as asked, but were probably meant otherwise.

use super::chain::Chain;
use crate::{
    error::{Error, Result},
    format::{self, Format, Header},
    graph::stage::Stage,
    spec::Filter,
    text::rounded,
    volume::{Effect, LengthUnit, Z},
};

/// Refuses an input whose axes are unclear, if the result depends on them. `written` is the
/// output's format: another than the input's would have to name them.
pub fn check_axes(chain: &Chain, written: Option<Format>) -> Result<()> {
    let header = chain.header();
    let crosses_slices = |stage: &Stage| {
        stage.size[Z] > 1 || stage.drops_time || stage.grid.is_some_and(|grid| grid.scale[Z] != 1.0)
    };
    let do_axes_matter = chain.stages.iter().any(crosses_slices)
        || !chain.graph.measurements.is_empty()
        || (0..chain.graph.nodes.len())
            .filter_map(|it| chain.graph.step(it)?.expression())
            .any(|it| it.has_indices())
        || written.is_some_and(|format| format != header.format());
    let doubt = format::doubt_about_axes(header).filter(|_| do_axes_matter);
    doubt.map_or(Ok(()), |doubt| Err(Error::Usage(doubt)))
}

/// All that is known before the run. Notes do not name the input.
pub fn about(chain: &Chain, filter: &Filter) -> Vec<String> {
    let (header, stages) = (chain.header(), &chain.stages);
    let mut notes = chain.inputs[0].notes.clone();
    let has_own_values = chain.facts.effect == Effect::Scales;
    if header.scale.is_some() && chain.graph.output_scale.is_none() && !has_own_values {
        let sample = chain.sample;
        notes.push(format!("its scale is applied; the output holds real values as {sample}"));
    }
    let is_one_voxel = |stage: &&Stage| stage.size == [1; 3] && stage.grid.is_none();
    if stages.iter().filter(is_one_voxel).any(|stage| filter.specs[stage.number - 1].has_units()) {
        notes.push("a window is a single voxel at this spacing; check the unit".into());
    }
    // `check_axes` has found that this job does not depend on them.
    let doubt = format::doubt_about_axes(header);
    notes.retain(|note| Some(note) != doubt.as_ref());
    // The sections of an MRC stack are known to be separate images.
    if header.extent()[Z] == 1
        && header.format() != Format::Mrc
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

fn on_flat_image(header: &Header) -> String {
    let axes = header.describe().axes;
    let stacked = match axes.chars().find(|letter| "tcq".contains(*letter)) {
        Some(letter) => {
            format!("give --axes {} if its {letter} is z, or ", axes.replacen(letter, "z", 1))
        }
        None => String::new(),
    };
    format!(
        "it is a flat image, so the 3D window filters it in 2D; for 3D, {stacked}give the folder \
         of slices as the INPUT, without --recursive; for 2D, use a flat window, as in \
         --size 5,5,1, --sigma 2,2,0 or --search 11,11,1"
    )
}

/// The tools of NIfTI's users take a FWHM in millimetres.
fn on_fwhm(header: &Header, filter: &Filter) -> Option<String> {
    let (typed, voxels) = filter.fwhm_in_voxels().filter(|_| header.format() == Format::Nifti)?;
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
    Some(format!(
        "--fwhm {typed} is in voxels, which is {} mm here; for millimetres give --fwhm {typed}mm",
        millimetres.join(",")
    ))
}
