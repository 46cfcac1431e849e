//! Rank filters on a device: a network for a few voxels, bit planes while the candidates fit in
//! registers, and histograms beyond.

use super::{Launch, Recipe, group_size, local_bytes, source::Source, stencil::add_first_pass};
use crate::{
    backend::{median_network, opencl::device::DeviceInfo},
    error::{Error, Result},
    filter::{
        footprint::Footprint,
        step::{Selection, Step},
    },
    plan::spans,
    volume::{Extent, X, Y, Z},
};

pub fn recipe(
    step: &Step,
    selection: &Selection,
    device: &DeviceInfo,
    source: Source,
) -> Result<Recipe> {
    let (footprint, taps) = (&selection.footprint, selection.footprint.count());
    let mut recipe = Recipe::new("", source);
    if step.may_omit() {
        recipe.table.extend((0..taps).map(|valid| selection.index(valid) as u32));
    }
    let source = &mut recipe.source;
    source.define("TAPS", taps);
    source.define("FULL_RANK", selection.index(taps));
    source.flag("AVERAGES_MIDDLE", selection.averages_middle());
    source.flag("REPLACES_OUTLIERS", selection.outliers.is_some());
    if let Some(test) = selection.outliers {
        source.raw("THRESHOLD_RAW", step.input, test.threshold);
        source.flag("REPLACES_ABOVE", test.above);
        source.flag("REPLACES_BELOW", test.below);
    }
    source.include(include_str!("../../../../kernels/selection.cl"));

    if let Some(tile) = network_tile(step, selection, device) {
        add_network(&mut recipe, selection, tile);
    } else if let Some(patch) = Patch::best(step, device) {
        patch.add_to(&mut recipe, footprint);
    } else {
        add_histograms(&mut recipe, step, footprint, device)?;
    }
    Ok(recipe)
}

fn network_tile(step: &Step, selection: &Selection, device: &DeviceInfo) -> Option<Extent> {
    let items = group_size(device);
    let tile = [items.min(32), items.div_ceil(32), 8];
    let padded: usize = [X, Y, Z].map(|axis| tile[axis] + step.size[axis] - 1).iter().product();
    let fits = padded * (step.input.bytes().max(4) + 1) <= local_bytes(device);
    (fits && selection.footprint.count() <= 32 && !selection.averages_middle()).then_some(tile)
}

fn add_network(recipe: &mut Recipe, selection: &Selection, tile: Extent) {
    let (footprint, count) = (&selection.footprint, selection.footprint.count());
    let is_special =
        (count, selection.index(count)) == (median_network::TAPS, median_network::RANK);
    let comparisons =
        if is_special { median_network::comparisons() } else { merge_exchange(count) };
    let taps = footprint
        .cells()
        .enumerate()
        .map(|(index, [x, y, z])| format!("F({index}, {x}, {y}, {z}) "));
    let steps = comparisons.into_iter().map(|(i, j)| format!("ORDER({i}, {j}) "));
    recipe.name = "sorting network";
    recipe.source.define("EACH_TAP(F)", taps.collect::<String>());
    recipe.source.define("NETWORK", steps.collect::<String>());
    recipe.source.per_axis("TILE", tile);
    recipe.source.include(include_str!("../../../../kernels/network.cl"));
    let group = [tile[X], tile[Y], 1];
    recipe.launches.push(Launch {
        kernel: "select_by_network",
        beyond_output: [0; 3],
        tile,
        group,
        cost: 400,
    });
}

/// The comparisons of Batcher's merge exchange sort.
fn merge_exchange(count: usize) -> Vec<(usize, usize)> {
    let top = count.next_power_of_two() / 2;
    let mut pairs = Vec::new();
    for bit in std::iter::successors(Some(top), |bit| Some(bit / 2)).take_while(|&bit| bit > 0) {
        let mut round = |distance: usize, side: usize| {
            pairs.extend(
                (0..count.saturating_sub(distance))
                    .filter(|i| i & bit == side)
                    .map(|i| (i, i + distance)),
            );
        };
        round(bit, 0);
        std::iter::successors(Some(top), |span| Some(span / 2))
            .take_while(|&span| span > bit)
            .for_each(|span| round(span - bit, bit));
    }
    pairs
}

/// The voxels in y and z whose bits share the words of a column, and the outputs that they serve.
#[derive(Clone, Copy)]
struct Patch {
    window: Extent,
    /// The outputs of a group.
    tile: Extent,
    items: usize,
}

impl Patch {
    /// The patch with the fewest operations per output, if any fits the registers and the local memory.
    fn best(step: &Step, device: &DeviceInfo) -> Option<Self> {
        const MOST_WINDOW_WORDS: usize = 128;
        let bits = step.input.bits();
        // Wider keys take so much local memory that larger tiles would leave too few groups running.
        let most_outputs = if bits <= 16 { 512 } else { 256 };
        let shapes = (1..=8)
            .flat_map(|y| (1..=8 / y).flat_map(move |z| [16, 32, 64, 128].map(|x| [x, y, z])));
        let patches = shapes.map(|tile| {
            let items = (tile[X] * tile[Y] * tile[Z]).min(group_size(device));
            Self { window: step.size, tile, items }
        });
        let usable = patches.filter(|patch| {
            let bytes = 4 * (bits + 2) * patch.words() * patch.columns() + 16 * 32 * patch.words();
            patch.window_words() <= MOST_WINDOW_WORDS
                && bytes <= local_bytes(device)
                && (32..=most_outputs).contains(&patch.outputs())
        });
        usable.min_by_key(|patch| patch.cost(bits))
    }

    fn outputs(self) -> usize {
        self.tile.iter().product()
    }

    fn height(self) -> usize {
        self.tile[Y] + self.window[Y] - 1
    }

    fn words(self) -> usize {
        (self.height() * (self.tile[Z] + self.window[Z] - 1)).div_ceil(32)
    }

    fn window_words(self) -> usize {
        self.words() * self.window[X]
    }

    fn columns(self) -> usize {
        self.tile[X] + self.window[X] - 1
    }

    fn cost(self, bits: usize) -> usize {
        let transposing =
            (self.words() * self.columns()).next_multiple_of(32) * 32 * (4 + bits / 4);
        bits.min(24) * (3 * self.window_words() + 10) + transposing / self.outputs()
    }

    fn add_to(self, recipe: &mut Recipe, footprint: &Footprint) {
        recipe.name = "bit planes";
        recipe.source.define("MASKS_AT", recipe.table.len());
        for output in 0..self.tile[Y] * self.tile[Z] {
            let mut masks = vec![0; self.window_words()];
            for [x, y, z] in footprint.cells() {
                let cell = (z + output / self.tile[Y]) * self.height() + y + output % self.tile[Y];
                masks[x * self.words() + cell / 32] |= 1 << (cell % 32);
            }
            recipe.table.extend(masks);
        }
        let source = &mut recipe.source;
        source.define("TILE_X", self.tile[X]);
        source.per_axis("OUTPUTS", self.tile);
        source.define("WORDS", self.words());
        source.define("GROUP_SIZE", self.items);
        source
            .define("PLANE_UNROLL", if self.window_words() <= 32 { "UNROLL" } else { "NO_UNROLL" });
        // On an H100 this many balance the popcounts against the other instructions.
        source.define("ADDERS", (self.window_words() * 3 / 10).saturating_sub(2));
        source.include(include_str!("../../../../kernels/bit_planes.cl"));
        let (tile, group) = (self.tile, [self.items, 1, 1]);
        recipe.launches.push(Launch {
            kernel: "select_by_bit_planes",
            beyond_output: [0; 3],
            tile,
            group,
            cost: 2 * self.cost(32),
        });
    }
}

fn add_histograms(
    recipe: &mut Recipe,
    step: &Step,
    footprint: &Footprint,
    device: &DeviceInfo,
) -> Result<()> {
    const LINE: usize = 32;
    const BATCH: usize = 8;
    let teams = group_size(device) / LINE;
    let bin_bits =
        (6..=8).rev().find(|bits| (4 << bits) * (LINE + 1) + 96 * LINE <= local_bytes(device));
    let Some(bin_bits) = bin_bits.filter(|_| teams > 0) else {
        return Err(Error::Device(format!(
            "{} is too small for a window this large; use --device cpu",
            device.label()
        )));
    };
    recipe.name = "histograms";
    add_first_pass(recipe, step, device, &[1.0], step.may_omit() || step.propagates_nan());
    let pieces = footprint
        .runs()
        .iter()
        .flat_map(|run| spans(run.x.clone(), LINE).map(|x| ([x.start, run.y, run.z], x.len())));
    recipe.runs = pieces.collect();
    let runs = recipe.runs.len();
    recipe.runs.resize(runs.next_multiple_of(BATCH), ([0; 3], 0));
    recipe.table.resize(recipe.table.len().next_multiple_of(2), 0);

    let source = &mut recipe.source;
    source.define("RUNS_AT", recipe.table.len());
    source.define("RUNS", runs);
    source.define("BATCH", BATCH);
    source.define("TEAMS", teams);
    source.define("BIN_BITS", bin_bits);
    source.flag("HAS_ZERO_WEIGHTS", false);
    source.include(include_str!("../../../../kernels/histogram.cl"));
    let cost = (1000 + 40 * runs) * (2 + step.input.bits() / 4);
    let (tile, group) = ([LINE, 1, 1], [LINE, teams, 1]);
    recipe.launches.push(Launch {
        kernel: "select_by_histograms",
        beyond_output: [0; 3],
        tile,
        group,
        cost,
    });
    Ok(())
}

#[test]
fn merge_exchange_sorts_every_row_of_bits() {
    for count in 1..=14 {
        let pairs = merge_exchange(count);
        for bits in 0..1u32 << count {
            let mut row: Vec<u32> = (0..count).map(|place| bits >> place & 1).collect();
            pairs
                .iter()
                .for_each(|&(i, j)| (row[i], row[j]) = (row[i].min(row[j]), row[i].max(row[j])));
            assert!(row.is_sorted(), "{count} values");
        }
    }
}
