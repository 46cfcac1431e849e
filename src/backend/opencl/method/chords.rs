//! Sets up `chords.cl`, and prints its work for one row as source.

use super::{FIRST_VALIDITY, Launch, OpenClMethod, SECOND_VALIDITY, group_size, local_bytes};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::chords::{Chords, Placed, Total},
    volume::{X, Y},
};

pub fn add_to(method: &mut OpenClMethod, chords: &Chords, device: &DeviceInfo) {
    // Terms run a little faster when spelled out than from a list, but more take seconds to
    // compile.
    const MOST_SPELLED: usize = 600;
    let (size, items) = (chords.footprint.size(), group_size(device).min(128));
    let (columns, bytes) = (items + size[X] - 1, method.source.work.bytes());
    let held = (local_bytes(device) / (columns * bytes)).clamp(1, chords.count());
    let (rounds, operations) = (chords.rounds(held), chords.operations());

    let (mut text, mut listed) = (String::new(), Vec::new());
    for round in &rounds {
        let planes = |planes: &[usize]| calls("PLANE", planes.iter().copied());
        let terms = |terms: &[Placed]| {
            let mut offsets = terms.iter().map(|(chord, x)| (chord * columns + x) * bytes);
            let first = listed.len();
            if operations > MOST_SPELLED {
                listed.extend(offsets.by_ref().take(terms.len() / 8 * 8));
            }
            format!("TERMS({first}, {}) {}", listed.len(), calls("TERM", offsets))
        };
        text += &format!("CHORDS({}) ", spelled(&round.chords, planes, "TO_CHORD"));
        text += &spelled(&round.sections, terms, "TO_ROW");
    }
    // Longer strips would repeat fewer rows, but leave too few groups to fill a device.
    let rows = (5 * (size[Y] - 1)).max(16);
    let source = &mut method.source;
    source.define("ROUNDS", text);
    source.define("LISTED", listed.iter().map(|offset| format!("{offset}, ")).collect::<String>());
    source.define("GROUP_X", items);
    source.define("STRIP_ROWS", rows);
    source.define("HELD_CHORDS", rounds[0].chords.len());
    source.include(include_str!("../../../../kernels/chords.cl"));
    method.scratch.used[SECOND_VALIDITY] = method.scratch.used[FIRST_VALIDITY];
    let cost = 20 + 6 * operations;
    method.launches.push(Launch::tiled("fold_chords", [items, rows, 1], [items, 1, 1], cost));
}

fn calls(name: &str, arguments: impl Iterator<Item = usize>) -> String {
    arguments.map(|argument| format!("{name}({argument}) ")).collect()
}

fn spelled<T>(totals: &[Total<T>], mut terms: impl FnMut(&[T]) -> String, to: &str) -> String {
    let spell = |total: &Total<T>| {
        let start = if total.continues { "" } else { "RESTART " };
        format!("{start}{}{}", terms(&total.terms), calls(to, total.targets.iter().copied()))
    };
    totals.iter().map(spell).collect()
}
