//! Chooses the tile of a sorted sweep, and sets up `walk.cl` with `box_sweep.cl` or `sweep.cl`.

use std::collections::HashMap;

use super::{Launch, OpenClMethod, bricks::Bricks, group_size, local_bytes, stencil::add_key_pass};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::{
        footprint::{Footprint, Run},
        step::{Selection, Step},
    },
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The outputs of a work item: one for each bit of a word.
const LINE: usize = 32;

#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    footprint: &'a Footprint,
    tile: Extent,
    bricks: Bricks,
    picks: usize,
}

impl<'a> Sweep<'a> {
    /// The cheapest sweep that fits the device's groups and local memory.
    pub fn best(step: &Step, selection: &'a Selection, device: &DeviceInfo) -> Option<Self> {
        let picks = 1 + usize::from(selection.averages_middle());
        // Unless the window is a box, a walk is short only if the answers lie close together. They
        // do in a small tile.
        let most_items =
            group_size(device).min(if selection.footprint.is_cuboid() { 256 } else { 128 });
        let heights = [4, 8, 16, 32, 64].into_iter();
        let tiles = heights.flat_map(|y| [1, 2, 4, 8, 16, 32].map(|z| [LINE, y, z]));
        let usable = tiles.filter(|&[_, y, z]| {
            // With a flat window the input may be a single slice, so tiles stay one plane deep.
            (32..=most_items).contains(&(y * z)) && (z == 1 || step.size[Z] > 1)
        });
        let sweeps = usable.map(|tile| {
            let bricks = Bricks::best(step.size, tile, step.input.bytes(), picks);
            Self { footprint: &selection.footprint, tile, bricks, picks }
        });
        let fitting = sweeps.filter(|sweep| 4 * sweep.local_words() <= local_bytes(device));
        let costed = fitting.map(|sweep| (sweep.nanoseconds(), sweep));
        costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, sweep)| sweep)
    }

    /// The time for each output on an H100.
    pub fn nanoseconds(self) -> f64 {
        let (padded, outputs) = (voxel_count(self.padded()) as f64, voxel_count(self.tile) as f64);
        let walk = match self.footprint.is_cuboid() {
            true => 0.05 + 0.006 * padded / outputs,
            // The larger the window, the closer the answers of a tile lie in its list.
            false => 0.08 + 0.0024 * padded.sqrt(),
        };
        self.bricks.nanoseconds(self.tile) + self.picks as f64 * walk
    }

    fn items(self) -> usize {
        self.tile[Y] * self.tile[Z]
    }

    fn padded(self) -> Extent {
        [X, Y, Z].map(|axis| self.tile[axis] + self.footprint.size()[axis] - 1)
    }

    fn batch(self) -> usize {
        self.items() * if self.footprint.is_cuboid() { 8 } else { 16 }
    }

    /// The local memory that the kernel cannot do without.
    fn local_words(self) -> usize {
        let (items, batch) = (self.items(), self.batch());
        let marks = self.padded()[Y] * ((self.footprint.size()[X] / 32 + 2) | 1);
        let masks = self.tile.iter().sum::<usize>() * (batch / 32 + 4);
        match self.footprint.is_cuboid() {
            true => batch + marks.max(17 * items) + masks + 4 * items,
            false => marks.max(batch) + 2 * items,
        }
    }

    pub(super) fn add_to(self, method: &mut OpenClMethod, step: &Step, device: &DeviceInfo) {
        let sorting = self.bricks.add_to(method, step, device);
        add_key_pass(method, step, device);
        method.launches.extend(sorting);
        let is_box = self.footprint.is_cuboid();
        method.source.per_axis("TILE", self.tile);
        method.source.define("BATCH", self.batch());
        method.source.flag("IS_BOX", is_box);
        self.push_runs(method);
        method.source.include(include_str!("../../../../kernels/walk.cl"));
        let kernel = if is_box {
            method.name = "box sweep";
            method.source.include(include_str!("../../../../kernels/box_sweep.cl"));
            "sweep_boxes"
        } else {
            method.name = "sorted sweep";
            self.push_reaches(method);
            self.push_patterns(method, local_bytes(device) / 4 - self.local_words());
            let taps = self.footprint.count();
            method.source.define("DIGITS", taps.max(64).ilog2() + 1);
            method.source.define("SAMPLING", sampling(taps));
            method.source.include(include_str!("../../../../kernels/sweep.cl"));
            "sweep_footprints"
        };
        // At worst the walk takes the whole list, after counting three kinds of voxels by runs.
        let walk = voxel_count(self.padded()) * if is_box { 100 } else { 6 * self.items() };
        let picking = 15 * self.bricks.listed([usize::MAX; 3]);
        let cost = 1000
            + self.picks * (walk + picking) / voxel_count(self.tile)
            + 5 * self.footprint.runs().len();
        method.launches.push(Launch::tiled(kernel, self.tile, [self.items(), 1, 1], cost));
        method.launches.push(Launch::plain("finish_answers", device, [1; 3], [0; 3], 100));
    }

    fn push_runs(self, method: &mut OpenClMethod) {
        let (runs, table) = (self.footprint.runs(), &mut method.table);
        let (start, depth) = (table.len(), self.footprint.size()[Z]);
        table.resize(start + depth + 1, 0);
        let mut rest = runs;
        for z in 0..=depth {
            table[start + z] = table.len() as u32;
            let (plane, later) = rest.split_at(rest.partition_point(|run| run.z == z));
            table.extend(
                plane.iter().map(|Run { x, y, .. }| (y << 20 | x.end << 10 | x.start) as u32),
            );
            table.resize(table.len() + plane.len().wrapping_neg() % 4, 0);
            rest = later;
        }
        method.source.define("RUNS_AT", start);
        method.source.define("RUN_DIGITS", (2 * (table.len() - start)).ilog2() + 1);
    }

    fn push_reaches(self, method: &mut OpenClMethod) {
        let [_, height, depth] = self.padded();
        let mut reaches = vec![(usize::MAX, 0); height * depth];
        for row in self.rows() {
            let (Run { x, y, z }, end) = (&row[0], row[row.len() - 1].x.end + LINE - 1);
            for z in *z..z + self.tile[Z] {
                for reach in &mut reaches[z * height + y..][..self.tile[Y]] {
                    *reach = (reach.0.min(x.start), reach.1.max(end));
                }
            }
        }
        method.source.define("REACHES_AT", method.table.len());
        let packed =
            |(start, end): (usize, usize)| if end > 0 { (end - start) << 16 | start } else { 0 };
        method.table.extend(reaches.into_iter().map(|reach| packed(reach) as u32));
    }

    fn rows(self) -> impl Iterator<Item = &'a [Run]> {
        self.footprint.runs().chunk_by(|a, b| (a.y, a.z) == (b.y, b.z))
    }

    fn push_patterns(self, method: &mut OpenClMethod, spare_words: usize) {
        let ([width, height, depth], [_, rows, planes]) = (self.padded(), self.tile);
        let mut numbers = vec![0; (depth + planes - 1) * height + rows - 1];
        let mut patterns = HashMap::from([(Vec::new(), 0)]);
        for row in self.rows() {
            let (pattern, next) = (row.iter().map(|run| run.x.clone()).collect(), patterns.len());
            let at = (row[0].z + planes - 1) * height + row[0].y + rows - 1;
            numbers[at] = *patterns.entry(pattern).or_insert(next) as u32;
        }
        let mut holders = vec![0; (width + 1) * patterns.len()];
        for (pattern, number) in &patterns {
            let mut bits = 0;
            for x in 0..width {
                bits = bits << 1 | u32::from(pattern.iter().any(|run| run.contains(&x)));
                holders[x * patterns.len() + number] = bits;
            }
        }

        let (name, bits) = if patterns.len() <= 256 { ("uchar", 8) } else { ("ushort", 16) };
        let word = |few: &[u32]| few.iter().rfold(0, |word, number| word << bits | number);
        let numbers: Vec<u32> = numbers.chunks(32 / bits).map(word).collect();

        let cached = [numbers.len() + holders.len(), numbers.len()];
        let source = &mut method.source;
        source
            .define("CACHED_WORDS", cached.into_iter().find(|&it| it <= spare_words).unwrap_or(0));
        source.define("NUMBER", name);
        source.define("PATTERNS", patterns.len());
        source.define("NUMBERS_AT", method.table.len());
        source.define("HOLDERS_AT", method.table.len() + numbers.len());
        method.table.extend(numbers.into_iter().chain(holders));
    }
}

/// The trial walk of sweep.cl sees one voxel in this many. A sparser sample is quicker, but needs a
/// wider margin.
fn sampling(taps: usize) -> usize {
    // A prime step does not line up with rows of equal keys.
    let best = (taps as f64 / 8.0).cbrt() as usize;
    [97, 61, 41, 29, 19, 13, 7].into_iter().find(|&prime| prime <= best).unwrap_or(1)
}
