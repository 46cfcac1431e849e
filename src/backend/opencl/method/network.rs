//! Sets up `network.cl`: a comparator network for each output, for windows of up to 32 voxels.

use crate::{
    backend::{
        median_network,
        opencl::{
            device::DeviceInfo,
            method::{Draft, Launch, group_size, local_bytes},
        },
    },
    graph::step::{Selection, Step},
    volume::{Extent, X, Y, Z},
};

pub fn tile(step: &Step, selection: &Selection, device: &DeviceInfo) -> Option<Extent> {
    let items = group_size(device);
    let tile = [items.min(32), items.div_ceil(32), 8];
    let padded: usize = [X, Y, Z].map(|axis| tile[axis] + step.size[axis] - 1).iter().product();
    let fits = padded * (step.input.bytes().max(4) + 1) <= local_bytes(device);
    (fits && selection.footprint.count() <= 32 && !selection.averages_middle()).then_some(tile)
}

/// For each output, on an H100.
pub fn nanoseconds(step: &Step, selection: &Selection) -> f64 {
    let words = step.input.bytes().div_ceil(4);
    0.002 + 0.0004 * (words * selection.footprint.count()) as f64
}

pub fn add_to(draft: &mut Draft, selection: &Selection, tile: Extent) {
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
    draft.name = "sorting network";
    draft.source.define("EACH_TAP(F)", taps.collect::<String>());
    draft.source.define("NETWORK", steps.collect::<String>());
    draft.source.per_axis("TILE", tile);
    draft.source.include(include_str!("../../../../kernels/network.cl"));
    let group = [tile[X], tile[Y], 1];
    draft.launches.push(Launch {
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
