//! Fills slabs. The halo along z is copied from the slab before, and not read again.

use std::{ops::Range, sync::Arc};

use super::Task;
use crate::{
    backend::{
        engine::Slab,
        staging::{Lease, copy_in_parallel},
    },
    error::Result,
    plan::{AxisLayout, Cut, Packed, boxes, regions_read, spans},
    volume::{Extent, ReadPlan, Region, Source, X, Y, Z, copy_overlap, extent_of},
};

/// The volume and the output region of each slab, in the order in which they are written.
pub fn slabs(task: &Task, shape: Extent) -> impl Iterator<Item = (usize, Region)> {
    (0..task.volumes).flat_map(move |volume| boxes(&task.region, shape).map(move |it| (volume, it)))
}

pub struct Reader<'a, 'b> {
    task: &'a Task<'a>,
    sources: Vec<&'b mut dyn Source>,
    offsets: Vec<usize>,
}

impl<'a, 'b> Reader<'a, 'b> {
    /// Tells the sources what is to come.
    pub fn new(
        task: &'a Task,
        cut: &Cut,
        cache_bytes: usize,
        mut sources: Vec<&'b mut dyn Source>,
    ) -> Self {
        let Task { program, ref region, .. } = *task;
        let is_one_band = cut.slab.block[..Z] == extent_of(region)[..Z];
        let cache_bytes = cache_bytes / sources.len();
        let reads = regions_read(program, region).into_iter().zip(&cut.slab.held);
        for (source, (hull, held)) in sources.iter_mut().zip(reads) {
            source.prepare(&ReadPlan {
                band: [X, Y].map(|axis| if is_one_band { hull[axis].len() } else { held[axis] }),
                region: hull,
                volumes: None,
                is_in_order: is_one_band && !program.steps.iter().any(|step| step.wraps()),
                cache_bytes,
            });
        }
        Self { task, sources, offsets: cut.slab.offsets(program) }
    }

    /// Fills the memory of one slab. `previous` is the slab before it in the same band.
    pub fn read(
        &mut self,
        index: usize,
        volume: usize,
        region: Region,
        previous: Option<&Slab>,
        mut memory: Lease,
    ) -> Result<Slab> {
        let (program, offsets) = (self.task.program, self.offsets.clone());
        let layout = |axis| AxisLayout::new(program, axis, region[axis].clone());
        let band = previous.map_or_else(|| Arc::new([X, Y].map(layout)), |it| it.band.clone());
        let (planes, all_planes) = (layout(Z), self.task.region[Z].clone());
        for (input, source) in self.sources.iter_mut().enumerate() {
            let held = [&band[X], &band[Y], &planes].map(|layout| &layout.held[input]);
            let earlier = previous.map(|slab| (&slab.planes.held[input], slab.samples(input)));
            let bytes = program.sample(input).bytes();
            fill(*source, volume, held, bytes, earlier, &mut memory[offsets[input]..])?;
        }
        Ok(Slab { index, volume, region, all_planes, band, planes, memory, offsets })
    }
}

/// Fills `into` with the voxels that the layouts hold. Planes that `earlier` has are copied, and
/// the others are read.
fn fill(
    source: &mut dyn Source,
    volume: usize,
    [x, y, z]: [&Packed; 3],
    sample_bytes: usize,
    earlier: Option<(&Packed, &[u8])>,
    into: &mut [u8],
) -> Result<()> {
    let plane_bytes = x.length() * y.length() * sample_bytes;
    let bytes = |first: usize, count: usize| first * plane_bytes..(first + count) * plane_bytes;
    for (first, wanted) in z.pieces() {
        let mut next = wanted.start;
        while next < wanted.end {
            let place = first + next - wanted.start;
            let at_hand = earlier.and_then(|(layout, memory)| {
                Some((layout.pieces().find(|(_, held)| held.end > next)?, memory))
            });
            next = match at_hand {
                Some(((held_first, held), memory)) if held.start <= next => {
                    let count = held.end.min(wanted.end) - next;
                    copy_in_parallel(
                        &memory[bytes(held_first + next - held.start, count)],
                        &mut into[bytes(place, count)],
                    );
                    next + count
                }
                _ => {
                    let end =
                        at_hand.map_or(wanted.end, |((_, held), _)| held.start.min(wanted.end));
                    let into = &mut into[bytes(place, end - next)];
                    read_planes(source, volume, [x, y], next..end, into)?;
                    end
                }
            };
        }
    }
    Ok(())
}

fn read_planes(
    source: &mut dyn Source,
    volume: usize,
    [x, y]: [&Packed; 2],
    planes: Range<usize>,
    into: &mut [u8],
) -> Result<()> {
    if let ([x], [y]) = (&x.ranges[..], &y.ranges[..]) {
        return source.read(volume, &[x.clone(), y.clone(), planes], into);
    }
    // A border wraps, so the band is put together from several boxes, some rows at a time.
    const PIECE_BYTES: usize = 1 << 20;
    let row_bytes = into.len() / planes.len() / y.length();
    let sample_bytes = row_bytes / x.length();
    let at_once = PIECE_BYTES.div_ceil(row_bytes).min(y.length());
    let mut piece = vec![0u64; (at_once * row_bytes).div_ceil(size_of::<u64>())];
    let mut rest = into;
    for z in planes {
        for rows in y.ranges.iter().flat_map(|rows| spans(rows.clone(), at_once)) {
            let into = rest.split_off_mut(..rows.len() * row_bytes).expect("room for each row");
            for (first, columns) in x.pieces() {
                let length = columns.len() * sample_bytes;
                let piece = &mut bytemuck::cast_slice_mut(&mut piece)[..rows.len() * length];
                let place = [first..first + columns.len(), rows.clone(), z..z + 1];
                source.read(volume, &[columns, rows.clone(), z..z + 1], piece)?;
                let band = [0..x.length(), rows.clone(), z..z + 1];
                copy_overlap(piece, &place, into, &band, sample_bytes);
            }
        }
    }
    Ok(())
}
