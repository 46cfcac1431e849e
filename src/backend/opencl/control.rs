//! The small buffer that goes with each block: counters for the kernels to raise, then the maps.

use crate::{
    backend::engine::Counts,
    graph::{program::Program, tiling::Tiling},
    plan::{AxisLayout, AxisMap, AxisTile, BlockBounds, OUTSIDE},
    volume::{Extent, X, Y, Z},
};

pub const COUNTER_COPIES: usize = 16;
pub const COUNTER_STRIDE: usize = 8;
pub const COUNT_CHANGED: usize = 0;
pub const COUNT_CLIPPED: usize = 1;
pub const COUNT_REFUSED_NANS: usize = 2;
/// This counter is a maximum instead of a sum, and only its first copy is used.
pub const COUNT_FFT_PEAK: usize = 3;
/// A word between the counters holds the number of the block's volume.
pub const VOLUME_AT: usize = 7;
pub const COUNTER_WORDS: usize = COUNTER_COPIES * COUNTER_STRIDE;

/// The field of `geometry` that says how often the step has launched the same kernel before.
pub const REPEAT_FIELD: usize = 15;

/// Each map repeats its last entry this often, so a tile may overhang a block by less than this
/// without a bounds check.
pub const MAP_OVERHANG: usize = 136;

/// The words that describe one FFT tile along an axis: four numbers, and a map. Along y the map
/// covers two transforms' lengths, because the real and the imaginary parts take different rows.
pub fn tile_words(tiling: Tiling, axis: usize) -> usize {
    4 + tiling.lengths[axis] * if axis == Y { 2 } else { 1 }
}

pub struct Control<'a> {
    pub program: &'a Program,
    pub bounds: &'a BlockBounds,
    pub reads_image: bool,
}

impl Control<'_> {
    fn stride(&self, step: usize) -> usize {
        let padded = [X, Y, Z]
            .map(|axis| self.bounds.outputs[step][axis] + self.program.steps[step].size[axis] - 1);
        let tiled = self.program.steps[step].tiling.into_iter().flat_map(|tiling| {
            [X, Y].map(|axis| self.bounds.tiles[step][axis] * tile_words(tiling, axis))
        });
        tiled.fold(padded.into_iter().fold(0, usize::max) + MAP_OVERHANG, usize::max)
    }

    /// The words of a step's maps. It has three for each input, and may have three more for the
    /// FFT's tiles or the voxels' positions.
    fn words(&self, index: usize) -> usize {
        let step = &self.program.steps[index];
        let has_more =
            step.tiling.is_some() || step.expression().is_some_and(|it| it.has_indices());
        3 * (step.inputs.len() + usize::from(has_more)) * self.stride(index)
    }

    /// Where a step's maps start, in words. A flag for each step lies between counters and maps.
    fn offset(&self, step: usize) -> usize {
        COUNTER_WORDS + self.program.steps.len() + (0..step).map(|it| self.words(it)).sum::<usize>()
    }

    pub fn bytes(&self) -> usize {
        self.offset(self.program.steps.len()) * size_of::<i32>()
    }

    pub fn write(&self, layouts: [&AxisLayout; 3], volume: usize, words: &mut [i32]) {
        words[..self.offset(0)].fill(0);
        words[VOLUME_AT] = volume as i32;
        let pitches = |[width, height, _]: Extent| [1, width, width * height];
        for step in 0..self.program.steps.len() {
            let source = |input: usize| {
                let maps = layouts.map(|layout| &layout.steps[step][input]);
                let pitches = match (step, input) == (0, 0) && self.reads_image {
                    true => [1; 3],
                    false => pitches(maps.map(|map| map.source_length)),
                };
                [X, Y, Z].map(|axis| (&maps[axis].source, pitches[axis]))
            };
            let positions = layouts.map(|layout| (&layout.steps[step][0].positions, 1));
            let maps = (0..self.program.steps[step].inputs.len()).map(source);
            let maps = maps.chain(Some(positions).filter(|it| !it[X].0.is_empty()));
            let (stride, words) =
                (self.stride(step), &mut words[self.offset(step)..self.offset(step + 1)]);
            for (row, (map, pitch)) in words.chunks_mut(stride).zip(maps.flatten()) {
                write_map(map, pitch, row);
            }
            let Some(tiling) = self.program.steps[step].tiling else { continue };
            for axis in [X, Y] {
                let rows = words[(3 + axis) * stride..].chunks_mut(tile_words(tiling, axis));
                for (row, AxisTile { map, first_output }) in
                    rows.zip(&layouts[axis].steps[step][0].tiles)
                {
                    let AxisMap { source: places, owned, .. } = map;
                    let shift = first_output.wrapping_sub(owned.start);
                    row[..4].copy_from_slice(
                        &[places.len(), owned.start, owned.end, shift].map(|it| it as i32),
                    );
                    write_map(places, source(0)[axis].1, &mut row[4..]);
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
            [row_pitch, plane_pitch, x.tiles.len(), 0],
        ];
        std::array::from_fn(|index| quads[index / 4][index % 4] as i32)
    }
}

fn write_map(map: &[i32], pitch: usize, row: &mut [i32]) {
    for (position, word) in row.iter_mut().enumerate() {
        let index = map[position.min(map.len() - 1)];
        *word = if index == OUTSIDE { OUTSIDE } else { index.wrapping_mul(pitch as i32) };
    }
}

/// An upper bound on the values that went through an FFT. The counter holds the exponent bits of an
/// f64.
pub fn read_fft_peak(words: &[u32]) -> f64 {
    2.0 * f64::from_bits(u64::from(words[COUNT_FFT_PEAK]) << 52)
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
