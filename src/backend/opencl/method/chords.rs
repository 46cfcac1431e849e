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
    let held =
        ((local_bytes(device) / bytes).saturating_sub(items) / columns).clamp(1, chords.count());
    let (rounds, operations) = (chords.rounds(held), chords.operations());

    let (mut text, mut listed, ends_at) = (String::new(), Vec::new(), method.table.len());
    let offset = |(chord, x): &Placed| (chord * columns + x) * bytes;
    for round in &rounds {
        let planes = |planes: &[usize]| calls("PLANE", planes.iter().copied());
        text += &format!("CHORDS({}) ", spelled(&round.chords, planes, "TO_CHORD"));
        if operations <= MOST_SPELLED {
            text += &spelled(&round.sections, |it| calls("TERM", it.iter().map(offset)), "TO_ROW");
            continue;
        }
        let (first, count) = (method.table.len() - ends_at, round.sections.len());
        text += &format!("FOLD_SECTIONS({first}, {count}, {}) ", listed.len() / 8);
        for (number, Total { continues, terms, targets }) in round.sections.iter().enumerate() {
            listed.extend(terms.iter().map(offset));
            listed.resize(listed.len().next_multiple_of(8), offset(&(rounds[0].chords.len(), 0)));
            method.table.push(2 * (listed.len() / 8) as u32 + u32::from(*continues));
            text += &format!("SECTION({number}) {}", calls("TO_ROW", targets.iter().copied()));
        }
    }
    // Longer strips would repeat fewer rows, but leave too few groups to fill a device.
    let rows = (5 * (size[Y] - 1)).max(16);
    method.table.resize(method.table.len().next_multiple_of(4), 0);
    let source = &mut method.source;
    source.define("LISTED_AT", method.table.len());
    method.table.extend(listed.chunks(2).map(|pair| (pair[1] << 16 | pair[0]) as u32));
    source.define("ROUNDS", text);
    source.define("ENDS_AT", ends_at);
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
