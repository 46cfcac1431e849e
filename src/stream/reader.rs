//! Fills slabs. The halo along z is copied from the slab before, and not read again.

use std::{ops::Range, sync::Arc};

use super::Task;
use crate::{
    backend::{
        engine::Slab,
        staging::{Lease, copy_in_parallel},
    },
    error::Result,
    plan::{AxisLayout, Cut, spans},
    volume::{Extent, ReadPlan, Region, Source, X, Y, Z, extent_of},
};

/// The volume and the output region of each slab, in the order in which they are written.
pub fn slabs(task: &Task, shape: Extent) -> impl Iterator<Item = (usize, Region)> {
    let along = move |axis: usize| spans(task.region[axis].clone(), shape[axis]);
    let bands = along(Y).flat_map(move |y| along(X).map(move |x| (x, y.clone())));
    let regions = bands.flat_map(move |(x, y)| along(Z).map(move |z| [x.clone(), y.clone(), z]));
    (0..task.volumes).flat_map(move |volume| regions.clone().map(move |it| (volume, it)))
}

pub struct Reader<'a, 'b> {
    task: &'a Task<'a>,
    source: &'b mut dyn Source,
    mask: Option<&'b mut dyn Source>,
    mask_offset: usize,
}

impl<'a, 'b> Reader<'a, 'b> {
    /// Tells the sources what is to come.
    pub fn new(
        task: &'a Task,
        (cut, cache_bytes): (&Cut, usize),
        source: &'b mut dyn Source,
        mut mask: Option<&'b mut dyn Source>,
    ) -> Self {
        let Task { program, extent, ref region, .. } = *task;
        let held = [X, Y, Z].map(|axis| {
            // The ends have the whole reach, and a layout of all of a long axis would be large.
            let Range { start, end } = region[axis];
            let layout = |at| AxisLayout::new(&program.steps, axis, extent[axis], at..at + 1).held;
            [layout(start), layout(end - 1)].concat()
        });
        let hull = held.each_ref().map(|ranges| {
            let ends = ranges.iter().flat_map(|range| [range.start, range.end]);
            ends.clone().min().unwrap_or(0)..ends.max().unwrap_or(0)
        });
        let is_one_band = cut.slab.block[..Z] == extent_of(region)[..Z];
        let mut plan = ReadPlan {
            band: [X, Y]
                .map(|axis| if is_one_band { hull[axis].len() } else { cut.slab.held[axis] }),
            region: hull,
            volumes: None,
            is_in_order: is_one_band && !program.steps.iter().any(|step| step.wraps()),
            cache_bytes: cache_bytes / (1 + usize::from(mask.is_some())),
        };
        source.prepare(&plan);
        plan.is_in_order &= task.volumes == 1;
        mask.iter_mut().for_each(|mask| mask.prepare(&plan));
        Self { task, source, mask, mask_offset: cut.slab.sample_bytes(program) }
    }

    /// `previous` is the slab before it in the same band.
    pub fn read(
        &mut self,
        (index, (volume, region)): (usize, (usize, Region)),
        previous: Option<&Slab>,
        mut memory: Lease,
    ) -> Result<Slab> {
        let Self { task: &Task { program, extent, .. }, mask_offset, .. } = *self;
        let layout =
            |axis| AxisLayout::new(&program.steps, axis, extent[axis], region[axis].clone());
        let all_planes = self.task.region[Z].clone();

        let band = previous.map_or_else(|| Arc::new([X, Y].map(layout)), |it| it.band.clone());
        let planes = layout(Z);
        let layouts = [&band[X], &band[Y], &planes];
        let earlier = |offset: usize| previous.map(|slab| (&slab.planes, &slab.memory[offset..]));
        fill(self.source, volume, layouts, program.input.bytes(), earlier(0), &mut memory)?;
        if let Some(mask) = &mut self.mask {
            fill(*mask, 0, layouts, 1, earlier(mask_offset), &mut memory[mask_offset..])?;
        }
        Ok(Slab { index, volume, region, all_planes, band, planes, memory, mask_offset })
    }

    pub fn finish(&mut self) -> Result<()> {
        self.source.finish()?;
        self.mask.as_mut().map_or(Ok(()), |mask| mask.finish())
    }
}

/// Fills `into` with what the layouts hold, from `earlier` where that has it.
fn fill(
    source: &mut dyn Source,
    volume: usize,
    [x, y, z]: [&AxisLayout; 3],
    sample_bytes: usize,
    earlier: Option<(&AxisLayout, &[u8])>,
    into: &mut [u8],
) -> Result<()> {
    let plane_bytes = x.held_length() * y.held_length() * sample_bytes;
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
    [x, y]: [&AxisLayout; 2],
    planes: Range<usize>,
    into: &mut [u8],
) -> Result<()> {
    if let ([x], [y]) = (&x.held[..], &y.held[..]) {
        return source.read(volume, &[x.clone(), y.clone(), planes], into);
    }
    // A border wraps, so the band is put together from several boxes, some rows at a time.
    const PIECE_BYTES: usize = 1 << 20;
    let row_bytes = into.len() / planes.len() / y.held_length();
    let sample_bytes = row_bytes / x.held_length();
    let at_once = PIECE_BYTES.div_ceil(row_bytes).min(y.held_length());
    let mut piece = vec![0u64; (at_once * row_bytes).div_ceil(size_of::<u64>())];
    let mut rest = into;
    for z in planes {
        for rows in y.held.iter().flat_map(|rows| spans(rows.clone(), at_once)) {
            let into = rest.split_off_mut(..rows.len() * row_bytes).expect("room for each row");
            for (first, columns) in x.pieces() {
                let length = columns.len() * sample_bytes;
                let piece = &mut bytemuck::cast_slice_mut(&mut piece)[..rows.len() * length];
                source.read(volume, &[columns, rows.clone(), z..z + 1], piece)?;
                for (row, part) in into.chunks_mut(row_bytes).zip(piece.chunks(length)) {
                    row[first * sample_bytes..][..length].copy_from_slice(part);
                }
            }
        }
    }
    Ok(())
}
