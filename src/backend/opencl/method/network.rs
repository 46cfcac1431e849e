//! Sets up `network.cl`: a comparator network for each output, for windows of up to 32 voxels.

use super::{Launch, OpenClMethod, group_size, local_bytes};
use crate::{
    backend::{median_network, opencl::device::DeviceInfo},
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

/// The time for each output on an H100.
pub fn nanoseconds(step: &Step, selection: &Selection) -> f64 {
    let words = step.input.bytes().div_ceil(4);
    0.002 + 0.0004 * (words * selection.footprint.count()) as f64
}

pub fn add_to(method: &mut OpenClMethod, selection: &Selection, tile: Extent) {
    let (footprint, count) = (&selection.footprint, selection.footprint.count());
    let is_special =
        (count, selection.index(count)) == (median_network::TAPS, median_network::RANK);
    let comparisons =
        if is_special { median_network::comparisons() } else { merge_exchange(count) };
    let taps =
        (0..).zip(footprint.cells()).map(|(it, [x, y, z])| format!("F({it}, {x}, {y}, {z}) "));
    let steps = comparisons.into_iter().map(|(i, j)| format!("ORDER({i}, {j}) "));
    method.name = "sorting network";
    method.source.define("EACH_TAP(F)", taps.collect::<String>());
    method.source.define("NETWORK", steps.collect::<String>());
    method.source.per_axis("TILE", tile);
    method.source.include(include_str!("../../../../kernels/network.cl"));
    method.launches.push(Launch::tiled("select_by_network", tile, [tile[X], tile[Y], 1], 400));
}

/// The comparisons of Batcher's merge exchange sort.
fn merge_exchange(count: usize) -> Vec<(usize, usize)> {
    let top = count.next_power_of_two() / 2;
    let mut pairs = Vec::new();
    let powers = || std::iter::successors(Some(top), |it| Some(it / 2)).take_while(|&it| it > 0);
    for bit in powers() {
        let mut round = |distance: usize, side: usize| {
            let firsts = (0..count.saturating_sub(distance)).filter(|i| i & bit == side);
            pairs.extend(firsts.map(|i| (i, i + distance)));
        };
        round(bit, 0);
        powers().take_while(|&span| span > bit).for_each(|span| round(span - bit, bit));
    }
    pairs
}

#[cfg(test)]
mod tests {
    #[test]
    fn merge_exchange_sorts_every_row_of_bits() {
        for count in 1..=14 {
            let pairs = super::merge_exchange(count);
            for bits in 0..1u32 << count {
                let mut row: Vec<u32> = (0..count).map(|place| bits >> place & 1).collect();
                for &(i, j) in &pairs {
                    (row[i], row[j]) = (row[i].min(row[j]), row[i].max(row[j]));
                }
                assert!(row.is_sorted(), "{count} values");
            }
        }
    }
}
