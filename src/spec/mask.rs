//! A mask of any type and orientation, as one byte for each voxel of the input.

use std::path::Path;

use rayon::prelude::*;

use super::volumes::Reading;
use crate::{
    error::{Error, Result},
    format::{Header, OpenInput, Reoriented, pieces_of},
    text::{dimensions, rounded},
    volume::{
        Affine, Extent, ReadPlan, Region, Reorientation, Source, X, Y, extent_of, voxel_count,
        whole,
    },
};

/// Makes the volume at `path` a mask for `target`. Its source gives 1 inside and 0 outside, in the
/// target's order of voxels.
pub fn as_mask<'a>(input: OpenInput<'a>, path: &Path, target: &Header) -> Result<OpenInput<'a>> {
    if input.header.volumes() != 1 {
        return Err(Error::file(path, "a mask must be one volume"));
    }
    let way = reorientation(&input.header, target);
    let way = way.map_err(|cause| Error::file(path, cause))?;
    let stored = input.header.extent();
    let is_pipe = !path.is_file() && !path.is_dir();
    let mut flags = Flags { source: input.source, reading: Reading::of(&input.header), is_pipe };
    if flags.is_empty(stored)? {
        let cause = "the mask is empty, as each voxel is 0 or NaN; check how it was made";
        return Err(Error::Data(format!("{}: {cause}", path.display())));
    }
    let source = Box::new(Reoriented::new(Box::new(flags), stored, way));
    Ok(OpenInput { source, notes: Vec::new(), ..input })
}

fn reorientation(mask: &Header, target: &Header) -> Result<Reorientation, String> {
    let extent = target.extent();
    let [own_size, size] = [mask.extent(), extent].map(dimensions);
    let Some((own, affine)) = mask.affine().zip(target.affine()) else {
        let rows = mask.has_rows_from_top().zip(target.has_rows_from_top());
        let flips = [false, rows.is_some_and(|(own, wanted)| own != wanted), false];
        let way = Reorientation { flips, ..Reorientation::NONE };
        return (mask.extent() == extent).then_some(way).ok_or_else(|| {
            format!("the mask is {own_size} voxels, but must be {size} like the input")
        });
    };
    own.reorientation(mask.extent(), &affine, extent).ok_or_else(|| {
        format!(
            "the mask lies on another grid: it is {own_size} voxels {}, but must be {size} {} like \
             the input; resample it to the input's grid, or, if only its header is wrong, \
             convert it to TIFF, which is taken as stored",
            placement(&own),
            placement(&affine)
        )
    })
}

/// `from (0, 0, 0) in steps of (2, 0, 0) (0, 2, 0) (0, 0, 2) mm`
fn placement(affine: &Affine) -> String {
    let vector = |parts: [f64; 3]| format!("({})", parts.map(|it| rounded(it, 4)).join(", "));
    let unit = affine.unit.map_or("mm", |unit| unit.symbol());
    format!(
        "from {} in steps of {} {unit}",
        vector(affine.origin),
        affine.steps.map(vector).join(" ")
    )
}

/// The samples that are converted at a time take at most this much.
const BYTES_AT_ONCE: usize = 4 << 20;

/// The mask as it is stored, as 0 and 1.
struct Flags<'a> {
    source: Box<dyn Source + 'a>,
    reading: Reading,
    /// A pipe cannot go back to its start after the search for a voxel inside.
    is_pipe: bool,
}

impl Flags<'_> {
    fn voxels_at_once(&self) -> usize {
        BYTES_AT_ONCE / self.reading.sample.bytes()
    }

    /// Reads up to the first voxel inside.
    fn is_empty(&mut self, extent: Extent) -> Result<bool> {
        let (region, at_once) = (whole(extent), self.voxels_at_once());
        let band = [extent[X], extent[Y]];
        self.prepare(&ReadPlan {
            region,
            band,
            is_in_order: true,
            cache_bytes: BYTES_AT_ONCE,
            volumes: None,
        });
        let mut flags = Vec::new();
        for piece in pieces_of(&whole(extent), at_once) {
            flags.resize(voxel_count(extent_of(&piece)), 0);
            self.read(0, &piece, &mut flags)?;
            if flags.contains(&1) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Source for Flags<'_> {
    fn read(&mut self, _volume: usize, region: &Region, mut into: &mut [u8]) -> Result<()> {
        let reading = self.reading;
        if reading.sample.bytes() == 1 && reading.scale.is_none() {
            self.source.read(0, region, into)?;
            into.iter_mut().for_each(|flag| *flag = 1.min(*flag));
            return Ok(());
        }
        let mut samples = Vec::new();
        for piece in pieces_of(region, self.voxels_at_once()) {
            let flags;
            (flags, into) = into.split_at_mut(voxel_count(extent_of(&piece)));
            samples.resize(flags.len() * reading.sample.bytes(), 0);
            self.source.read(0, &piece, &mut samples)?;
            // SPM marks the outside of a float mask with NaN.
            flags.par_iter_mut().enumerate().with_min_len(1 << 14).for_each(|(index, flag)| {
                *flag = u8::from(reading.value(&samples, index).abs() > 0.0);
            });
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let (mut plan, at_once) = (plan.clone(), self.voxels_at_once());
        plan.band = [plan.band[X].min(at_once), plan.band[Y].min(at_once / plan.band[X]).max(1)];
        plan.is_in_order &= !self.is_pipe;
        self.source.prepare(&plan);
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
