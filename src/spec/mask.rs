//! A mask of any type and orientation, as one byte for each voxel of the input.

use std::path::Path;

use super::volumes::{Reading, open_single};
use crate::{
    error::{Error, Result},
    format::{Header, Input, Reoriented},
    text::{dimensions, rounded},
    volume::{Affine, Extent, Region, Reorientation, Source, X, Y, Z, planes_of},
};

/// Opens a mask for volumes of `extent` that lie at `affine`. Its source gives 1 inside and 0
/// outside, in the input's order of voxels.
pub fn open_mask(
    path: &Path,
    extent: Extent,
    affine: Option<Affine>,
    out_of_order: bool,
) -> Result<Input> {
    let input = open_single(path, "mask", out_of_order)?;
    let way =
        reorientation(&input.header, extent, affine).map_err(|cause| Error::file(path, cause))?;
    let stored = input.header.extent();
    let flags = Flags::new(input.source, &input.header)?;
    let mut notes = Vec::new();
    if flags.empty_planes == stored[Z] {
        notes.push("the mask is empty, so no voxel is filtered".into());
    }
    Ok(Input { source: Box::new(Reoriented::new(Box::new(flags), stored, way)), notes, ..input })
}

fn reorientation(
    mask: &Header,
    extent: Extent,
    affine: Option<Affine>,
) -> Result<Reorientation, String> {
    let [own_size, size] = [mask.extent(), extent].map(dimensions);
    let Some((own, affine)) = mask.affine().zip(affine) else {
        return (mask.extent() == extent).then_some(Reorientation::NONE).ok_or_else(|| {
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

/// The mask as it is stored, as 0 and 1.
struct Flags {
    source: Box<dyn Source>,
    reading: Reading,
    /// The samples of the plane `held`.
    plane: Vec<u8>,
    held: Option<usize>,
    /// How many of the first planes are all outside. These are not read again, so a stream never
    /// has to go back.
    empty_planes: usize,
}

impl Flags {
    /// Reads up to the first plane with a voxel inside.
    fn new(source: Box<dyn Source>, header: &Header) -> Result<Self> {
        let (extent, reading) = (header.extent(), Reading::of(header));
        let mut flags = vec![0; extent[X] * extent[Y]];
        let plane = vec![0; flags.len() * reading.sample.bytes()];
        let mut mask = Self { source, reading, plane, held: None, empty_planes: 0 };
        for z in 0..extent[Z] {
            mask.read(0, &planes_of(extent, z..z + 1), &mut flags)?;
            if flags.contains(&1) {
                break;
            }
            mask.empty_planes += 1;
        }
        Ok(mask)
    }
}

impl Source for Flags {
    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = region[Z].clone();
        let voxels = self.plane.len() / self.reading.sample.bytes();
        for (z, flags) in planes.zip(into.chunks_mut(voxels)) {
            if z < self.empty_planes {
                flags.fill(0);
                continue;
            }
            if self.held.replace(z) != Some(z) {
                self.source.read(
                    0,
                    &[region[X].clone(), region[Y].clone(), z..z + 1],
                    &mut self.plane,
                )?;
            }
            if self.reading.sample.bytes() == 1 && self.reading.scale.is_none() {
                flags.iter_mut().zip(&self.plane).for_each(|(flag, byte)| *flag = 1.min(*byte));
                continue;
            }
            for (index, flag) in flags.iter_mut().enumerate() {
                // SPM marks the outside of a float mask with NaN.
                *flag = u8::from(self.reading.value(&self.plane, index).abs() > 0.0);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
