//! Sets up `chords.cl`, and spells out its work for one row.

use std::fmt::Write;

use super::{Draft, Launch, group_size, local_bytes};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::chords::{Chords, Total},
    volume::{X, Y},
};

fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
}

pub fn add_to(draft: &mut Draft, chords: &Chords, device: &DeviceInfo) {
    // More would take long to compile, and overflow the instruction cache.
    let most_spelled_terms = tune("T_SPELL", 2500);
    let (size, items) = (chords.footprint.size(), group_size(device).min(tune("T_GROUP", 128)));
    let columns = items + size[X] - 1;
    let held = (local_bytes(device).min(tune("T_LOCAL", 48) << 10)
        / (columns * draft.work.bytes()))
    .clamp(1, chords.count());
    let (rounds, operations) = (chords.rounds(held), chords.operations());

    draft.source.define("TERMS_AT", draft.table.len());
    let (mut text, mut listed) = (String::new(), 0);
    for round in &rounds {
        let planes = |planes: &[usize]| calls("PLANE", planes.iter().copied());
        let _ = write!(text, "CHORDS({}) ", spelled(&round.chords, planes, "TO_CHORD"));
        let terms = |terms: &[(usize, usize)]| {
            let offsets = terms.iter().map(|(chord, x)| chord * columns + x);
            if operations <= most_spelled_terms {
                return calls("TERM", offsets);
            }
            draft.table.extend(offsets.map(|offset| offset as u32));
            listed += terms.len();
            format!("TERMS({}, {listed}) ", listed - terms.len())
        };
        text += &spelled(&round.sections, terms, "TO_ROW");
    }
    // Longer strips would repeat fewer rows, but leave too few groups to fill a device.
    let rows = (tune("T_STRIP", 3) * (size[Y] - 1)).max(tune("T_LEAST", 32));
    let source = &mut draft.source;
    source.define("ROUNDS", text);
    source.define("GROUP_X", items);
    source.define("STRIP_ROWS", rows);
    source.define("HELD_CHORDS", rounds[0].chords.len());
    source.include(include_str!("../../../../kernels/chords.cl"));
    draft.scratch.used[3] = draft.scratch.used[1];
    draft.launches.push(Launch {
        kernel: "fold_chords",
        beyond_output: [0; 3],
        tile: [items, rows, 1],
        group: [items, 1, 1],
        cost: 20 + 6 * operations,
    });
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
