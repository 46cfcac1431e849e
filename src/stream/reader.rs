//! Fills slabs. Each plane is decoded once: a halo is copied from the slab before.

use std::ops::Range;

use super::Task;
use crate::{
    backend::{
        engine::Slab,
        staging::{Lease, copy_in_parallel},
    },
    error::Result,
    plan::AxisLayout,
    volume::{Extent, Source, X, Y, Z, planes_of},
};

pub struct Reader<'a, 'b> {
    pub task: &'a Task<'a>,
    pub source: &'b mut dyn Source,
    pub mask: Option<&'b mut dyn Source>,
    pub mask_offset: usize,
}

/// Which slab to read, and the one before it in the same volume.
pub struct Order<'a> {
    pub index: usize,
    pub volume: usize,
    pub planes: Range<usize>,
    pub previous: Option<&'a Slab>,
}

impl Reader<'_, '_> {
    pub fn read(&mut self, order: Order, mut memory: Lease) -> Result<Slab> {
        let Task { program, extent, .. } = *self.task;
        let layout = AxisLayout::new(&program.steps, Z, extent[Z], order.planes.clone());
        let area = extent[X] * extent[Y];
        let earlier =
            |offset: usize| order.previous.map(|slab| (&slab.layout, &slab.memory[offset..]));
        fill(
            self.source,
            (order.volume, extent),
            &layout,
            area * program.input.bytes(),
            earlier(0),
            &mut memory,
        )?;
        if let Some(mask) = &mut self.mask {
            fill(
                *mask,
                (0, extent),
                &layout,
                area,
                earlier(self.mask_offset),
                &mut memory[self.mask_offset..],
            )?;
        }
        Ok(Slab {
            index: order.index,
            planes: order.planes,
            all_planes: self.task.planes.clone(),
            layout,
            memory,
            mask_offset: self.mask_offset,
        })
    }

    pub fn finish(&mut self) -> Result<()> {
        self.source.finish()?;
        self.mask.as_mut().map_or(Ok(()), |mask| mask.finish())
    }
}

fn fill(
    source: &mut dyn Source,
    (volume, extent): (usize, Extent),
    layout: &AxisLayout,
    plane_bytes: usize,
    earlier: Option<(&AxisLayout, &[u8])>,
    into: &mut [u8],
) -> Result<()> {
    let bytes = |first: usize, count: usize| first * plane_bytes..(first + count) * plane_bytes;
    for (first, wanted) in layout.pieces() {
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
                    source.read(
                        volume,
                        &planes_of(extent, next..end),
                        &mut into[bytes(place, end - next)],
                    )?;
                    end
                }
            };
        }
    }
    Ok(())
}
