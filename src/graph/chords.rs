//! A window as chords, so that its minimum or sum costs about its cross-section, not its volume.
//!
//! A chord is a run of cells along z, and a section is the cells at one y. For each row of input,
//! the back ends fold every distinct chord once, and then the chords of every distinct section.
//! Each section's total goes to the outputs of all the rows that have it. The chords of a ball are
//! nested, as are its sections, so each total starts from the one before.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::footprint::Footprint;
use crate::volume::{X, Y};

/// One running total. Its terms are added to the total before it if `continues` is set, and the
/// result goes to its targets.
#[derive(Clone, Debug, PartialEq)]
pub struct Total<T> {
    pub continues: bool,
    pub terms: Vec<T>,
    pub targets: Vec<usize>,
}

/// A chord's number, and its x in the window.
pub type Placed = (usize, usize);

/// As many chords as a back end holds at once, and their part in the sections.
pub struct Round {
    /// The terms are planes of the window, and the target is the chord's number in this round.
    pub chords: Vec<Total<usize>>,
    /// The targets are rows of the window.
    pub sections: Vec<Total<Placed>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chords {
    pub footprint: Footprint,
    /// The weight of every cell.
    pub weight: f64,
    /// The distinct chords, shortest first.
    chords: Vec<Range<usize>>,
    sections: Vec<Total<Placed>>,
}

impl Chords {
    /// Returns `None` for a scattered window. With `may_overlap` a cell may count twice, which does
    /// no harm to a minimum.
    pub fn new(footprint: &Footprint, weight: f64, may_overlap: bool) -> Option<Self> {
        // Longer sums would pass the bound on rounding errors.
        const MOST_IN_A_SECTION: usize = 512;
        // A device keeps the terms in its constant memory, of which it may have only 64 KiB.
        const MOST_TERMS: usize = 32_000;
        let size = footprint.size();
        let mut rows: Vec<Vec<(usize, Range<usize>)>> = vec![Vec::new(); size[Y]];
        let mut latest: Vec<Option<usize>> = vec![None; size[X] * size[Y]];
        for [x, y, z] in footprint.cells() {
            let (row, latest) = (&mut rows[y], &mut latest[y * size[X] + x]);
            match latest.filter(|&index| row[index].1.end == z) {
                Some(index) => row[index].1.end += 1,
                None if row.len() == MOST_IN_A_SECTION => return None,
                None => {
                    *latest = Some(row.len());
                    row.push((x, z..z + 1));
                }
            }
        }
        let order = |chord: &Range<usize>| (chord.len(), chord.start);
        let distinct: BTreeSet<_> = rows.iter().flatten().map(|(_, it)| order(it)).collect();
        let chords: Vec<_> = distinct.iter().map(|&(length, at)| at..at + length).collect();

        // Sections by their number of cells, so that each follows those that it may contain.
        let mut targets: BTreeMap<(usize, BTreeSet<Placed>), Vec<usize>> = BTreeMap::new();
        for (y, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
            let number = |chord| chords.partition_point(|it| order(it) < order(chord));
            let cells = row.iter().map(|(_, chord)| chord.len()).sum();
            let placed = row.iter().map(|(x, chord)| (number(chord), *x)).collect();
            targets.entry((cells, placed)).or_default().push(y);
        }
        let (mut sections, mut before) = (Vec::new(), BTreeSet::new());
        for ((_, placed), targets) in targets {
            let is_covered = |&(inner, x): &Placed| {
                let covers =
                    |&(outer, at): &Placed| at == x && holds(&chords[outer], &chords[inner]);
                may_overlap && placed.iter().any(covers)
            };
            let continues = !before.is_empty() && before.difference(&placed).all(is_covered);
            let terms = placed.iter().filter(|it| !continues || !before.contains(it)).copied();
            sections.push(Total { continues, terms: terms.collect(), targets });
            before = placed;
        }
        let terms: usize = sections.iter().map(|section| section.terms.len()).sum();
        (terms <= MOST_TERMS).then(|| Self {
            footprint: footprint.clone(),
            weight,
            chords,
            sections,
        })
    }

    pub fn count(&self) -> usize {
        self.chords.len()
    }

    /// Divides the work into rounds, for a back end that holds `most` chords at once.
    pub fn rounds(&self, most: usize) -> Vec<Round> {
        let held = self.count().div_ceil(self.count().div_ceil(most));
        let round = |(number, chords): (usize, &[Range<usize>])| {
            let chord = |(index, chord): (usize, &Range<usize>)| {
                let inner = chords[..index].last().filter(|inner| holds(chord, inner));
                let terms = chord.clone().filter(|z| inner.is_none_or(|it| !it.contains(z)));
                Total { continues: inner.is_some(), terms: terms.collect(), targets: vec![index] }
            };
            let mut has_total = false;
            let section = |Total { continues, terms, targets }: &Total<Placed>| {
                let own = terms.iter().filter(|(chord, _)| chord / held == number);
                let terms: Vec<_> = own.map(|(chord, x)| (chord % held, *x)).collect();
                let continues = *continues && has_total;
                has_total = continues || !terms.is_empty();
                has_total.then(|| Total { continues, terms, targets: targets.clone() })
            };
            Round {
                chords: chords.iter().enumerate().map(chord).collect(),
                sections: self.sections.iter().filter_map(section).collect(),
            }
        };
        self.chords.chunks(held).enumerate().map(round).collect()
    }

    /// The loads and stores for each voxel.
    pub fn operations(&self) -> usize {
        fn count<T>(totals: &[Total<T>]) -> usize {
            totals.iter().map(|total| total.terms.len() + 2 * total.targets.len()).sum()
        }
        self.rounds(usize::MAX).iter().map(|it| count(&it.chords) + count(&it.sections)).sum()
    }
}

fn holds(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[test]
fn rounds_take_each_cell_once_or_for_a_minimum_at_least_once() {
    let shell = |[x, y, z]: [usize; 3]| {
        (9..=30).contains(&[x, y, z].iter().map(|it| it.abs_diff(5).pow(2)).sum::<usize>())
    };
    let footprints = [
        Footprint::ball([7.0, 4.5, 9.0]),
        Footprint::ball([6.0, 6.0, 0.0]),
        Footprint::from_fn([11; 3], shell),
        Footprint::from_fn([9, 8, 7], |[x, y, z]| (x * x + 3 * y + 5 * z * x) % 4 > 0 && y != 2),
    ];
    for footprint in footprints.map(Result::unwrap) {
        for (may_overlap, most) in [(false, 1), (false, 3), (false, 99), (true, 3), (true, 99)] {
            let mut taken = Vec::new();
            for round in Chords::new(&footprint, 1.0, may_overlap).unwrap().rounds(most) {
                assert!(round.chords.len() <= most);
                let (mut planes, mut chords, mut cells) = (Vec::new(), Vec::new(), Vec::new());
                for chord in round.chords {
                    planes.retain(|_| chord.continues);
                    planes.extend(chord.terms);
                    chords.push(planes.clone());
                }
                for section in round.sections {
                    cells.retain(|_| section.continues);
                    for (chord, x) in section.terms {
                        cells.extend(chords[chord].iter().map(|&z| (x, z)));
                    }
                    for y in section.targets {
                        taken.extend(cells.iter().map(|&(x, z)| [x, y, z]));
                    }
                }
            }
            taken.sort_by_key(|&[x, y, z]| [z, y, x]);
            taken.dedup_by(|a, b| may_overlap && a == b);
            assert_eq!(taken, Vec::from_iter(footprint.cells()));
        }
    }
}
