//! The small buffer that goes with each block: counters for the kernels to raise, then the maps.

use crate::{
    backend::engine::Counts,
    graph::program::Program,
    plan::{AxisLayout, BlockBounds, OUTSIDE},
    volume::{Extent, X, Y, Z},
};

pub const COUNTER_COPIES: usize = 16;
pub const COUNTER_STRIDE: usize = 8;
pub const COUNT_CHANGED: usize = 0;
pub const COUNT_CLIPPED: usize = 1;
pub const COUNT_REFUSED_NANS: usize = 2;
pub const COUNTER_WORDS: usize = COUNTER_COPIES * COUNTER_STRIDE;

/// The field of `geometry` that says how often the step has launched the same kernel before.
pub const REPEAT_FIELD: usize = 15;

/// Tiles may overhang a block by less than this without a check: each map repeats its last entry.
pub const MAP_OVERHANG: usize = 136;

pub struct Control<'a> {
    pub program: &'a Program,
    pub bounds: &'a BlockBounds,
    pub reads_image: bool,
}

impl Control<'_> {
    fn stride(&self, step: usize) -> usize {
        let padded = [X, Y, Z]
            .map(|axis| self.bounds.outputs[step][axis] + self.program.steps[step].size[axis] - 1);
        padded.into_iter().fold(0, usize::max) + MAP_OVERHANG
    }

    /// Three for the input, and three for the mask or a second input.
    fn maps_per_step(&self) -> usize {
        if self.program.steps.iter().any(|step| step.masked || step.inputs.len() > 1) {
            6
        } else {
            3
        }
    }

    /// Where a step's maps start, in words. A flag for each step lies between counters and maps.
    fn offset(&self, step: usize) -> usize {
        let earlier: usize = (0..step).map(|step| self.stride(step)).sum();
        COUNTER_WORDS + self.program.steps.len() + earlier * self.maps_per_step()
    }

    pub fn bytes(&self) -> usize {
        self.offset(self.program.steps.len()) * size_of::<i32>()
    }

    pub fn write(&self, layouts: [&AxisLayout; 3], words: &mut [i32]) {
        words[..self.offset(0)].fill(0);
        let pitches = |[width, height, _]: Extent| [1, width, width * height];
        let mask_pitches = pitches(layouts.map(AxisLayout::held_length));
        for step in 0..self.program.steps.len() {
            let source = |input: usize| {
                let maps = layouts.map(|layout| &layout.steps[step][input]);
                let pitches = match step == 0 && self.reads_image {
                    true => [1; 3],
                    false => pitches(maps.map(|map| map.source_length)),
                };
                [X, Y, Z].map(|axis| (&maps[axis].source, pitches[axis]))
            };
            let further = match self.program.steps[step].inputs.len() {
                1 => [X, Y, Z].map(|axis| (&layouts[axis].steps[step][0].mask, mask_pitches[axis])),
                _ => source(1),
            };
            let rows =
                words[self.offset(step)..self.offset(step + 1)].chunks_mut(self.stride(step));
            for (row, (map, pitch)) in rows.zip(source(0).into_iter().chain(further)) {
                for (position, word) in row.iter_mut().enumerate() {
                    let index = map[position.min(map.len() - 1)];
                    *word =
                        if index == OUTSIDE { OUTSIDE } else { index.wrapping_mul(pitch as i32) };
                }
            }
        }
    }

    /// The `geometry` argument of a step's kernels, whose fields are named in block.cl.
    pub fn geometry(
        &self,
        layouts: [&AxisLayout; 3],
        step: usize,
        [row_pitch, plane_pitch]: [usize; 2],
    ) -> [i32; 16] {
        let [x, y, z] = layouts.map(|layout| &layout.steps[step][0]);
        let quads = [
            [x.output_length, y.output_length, z.output_length, self.offset(step)],
            [x.owned.start, y.owned.start, z.owned.start, self.stride(step)],
            [x.owned.end, y.owned.end, z.owned.end, COUNTER_WORDS + step],
            [row_pitch, plane_pitch, 0, 0],
        ];
        std::array::from_fn(|index| quads[index / 4][index % 4] as i32)
    }
}

pub fn read_counts(words: &[u32]) -> Counts {
    let total = |kind: usize| {
        words[..COUNTER_WORDS].chunks(COUNTER_STRIDE).map(|copy| u64::from(copy[kind])).sum()
    };
    Counts {
        changed: total(COUNT_CHANGED),
        clipped: total(COUNT_CLIPPED),
        refused_nans: total(COUNT_REFUSED_NANS),
    }
}
