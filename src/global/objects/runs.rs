//! A plane as runs of voxels along x, joined into the pieces that are connected within the plane.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use fearless_simd::{prelude::*, u8x64};
use rayon::prelude::*;

use super::{
    Compact, Slab,
    components::Forest,
    workspace::{Held, Workspace},
};
use crate::{
    backend::cpu::simd::{InstructionSet, dispatch},
    error::Result,
    graph::objects::{Grouping, Neighbours},
    volume::{Region, SampleType, Word, X, Y, Z},
};

/// The most memory that a run takes while its plane is scanned.
const RUN_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub start: u32,
    pub end: u32,
    /// The number of its piece in the plane. Pieces are numbered by their first voxel.
    pub piece: u32,
}

pub struct Plane<'a> {
    /// Where each row starts among the runs, and where the last one ends.
    pub rows: Cow<'a, [u32]>,
    pub runs: Cow<'a, [Run]>,
    /// The raw value of each piece. It is 1 for all pieces of a mask.
    pub values: Cow<'a, [u64]>,
}

pub struct HeldPlane {
    rows: Held<u32>,
    runs: Held<Run>,
    pub values: Held<u64>,
}

/// The voxels that make up runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Voxels {
    /// Those of a mask that are not 0.
    Inside,
    /// Those of a mask that are 0.
    Outside,
    /// Equal labels, other than 0 and NaN.
    Labels,
}

impl From<Grouping> for Voxels {
    fn from(grouping: Grouping) -> Self {
        if grouping.has_labels { Self::Labels } else { Self::Inside }
    }
}

/// Calls `found` with each position from 1 to `length - 1` whose voxel differs from the one before
/// it. `voxels` may go on past `length`.
#[inline(always)]
pub fn changes<S: Simd, W: Copy>(
    simd: S,
    voxels: &[W],
    length: usize,
    differs: impl Fn(W, W) -> bool,
    mut found: impl FnMut(usize),
) {
    for start in (1..length).step_by(64) {
        let (mut flags, pairs) = ([0_u8; 64], &voxels[start - 1..]);
        match pairs.first_chunk::<65>() {
            Some(full) => (0..64).for_each(|it| flags[it] = differs(full[it], full[it + 1]).into()),
            None => (1..pairs.len())
                .for_each(|it| flags[it - 1] = differs(pairs[it - 1], pairs[it]).into()),
        }
        let mut bits = u8x64::from_slice(simd, &flags).simd_gt(0).to_bitmask();
        bits &= u64::MAX >> (start + 64).saturating_sub(length);
        while bits != 0 {
            found(start + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

/// Walks along two rows. It calls `visit` with the places of two runs, and with whether those touch:
/// whether they overlap, or would if they were longer by `reach`, which is 0 or 1. No pair that
/// touches is left out. A processor cannot predict the walk, so it takes no branches.
#[inline(always)]
pub fn walk(own: &[Run], other: &[Run], reach: u32, mut visit: impl FnMut(usize, usize, bool)) {
    let (mut first, mut second) = (0, 0);
    while let (Some(a), Some(b)) = (own.get(first), other.get(second)) {
        visit(first, second, (a.start < b.end + reach) & (b.start < a.end + reach));
        // The next run may start at once, as another label does, and so touch by a corner.
        let next = other[(second + 1).min(other.len() - 1)];
        if (reach > 0) & (a.end == b.end) & (next.start == a.end) {
            visit(first, second + 1, true);
        }
        (first, second) =
            (first + usize::from(a.end <= b.end), second + usize::from(a.end > b.end));
    }
}

/// Finds the runs of a plane, with a value for each run. `value` gives 0 for a voxel that belongs to
/// no run.
#[inline(always)]
fn find_runs<S: Simd, W: Copy>(
    simd: S,
    voxels: &[W],
    width: usize,
    differs: impl Fn(W, W) -> bool,
    value: impl Fn(W) -> u64,
) -> Plane<'static> {
    let (mut rows, mut runs, mut values) = (vec![0], Vec::new(), Vec::new());
    for row in (0..voxels.len()).step_by(width).map(|start| &voxels[start..]) {
        let mut start = 0;
        let mut close = |end: usize| {
            if let value @ 1.. = value(row[start]) {
                runs.push(Run { start: start as u32, end: end as u32, piece: 0 });
                values.push(value);
            }
            start = end;
        };
        changes(simd, row, width, &differs, &mut close);
        close(width);
        rows.push(runs.len() as u32);
    }
    Plane { rows: rows.into(), runs: runs.into(), values: values.into() }
}

impl Plane<'_> {
    pub fn scan(
        isa: InstructionSet,
        (voxels, sample): (&[u8], SampleType),
        width: usize,
        taken: Voxels,
        neighbours: Neighbours,
    ) -> Plane<'static> {
        let mut plane = if taken == Voxels::Labels {
            let is_label = |raw| !sample.is_float() || sample.decode(raw).to_f64().abs() > 0.0;
            with_word!(sample, W => {
                let value = |it: W| Some(Into::<u64>::into(it)).filter(|&it| is_label(it)).unwrap_or(0);
                dispatch!(isa, simd => find_runs(simd, cast_slice(voxels), width, |a: W, b| a != b, value))
            })
        } else {
            let (is_single, is_inside) = (!neighbours.touches([1, 0, 0]), taken == Voxels::Inside);
            let differs = |a: u8, b: u8| ((a == 0) != (b == 0)) | is_single;
            let value = |it: u8| u64::from((it != 0) == is_inside);
            dispatch!(isa, simd => find_runs(simd, voxels, width, differs, value))
        };
        plane.join_rows(neighbours);
        plane
    }

    /// Numbers the pieces, given a value for each run.
    fn join_rows(&mut self, neighbours: Neighbours) {
        let (mut forest, values) = (Forest::new(self.runs.len()), &*self.values);
        for (y, reach) in (1..self.height()).filter_map(|y| Some((y, neighbours.reach(1, 0)?))) {
            let [above, own] = [y - 1, y].map(|it| self.rows[it] as usize);
            walk(self.row(y), self.row(y - 1), reach, |a, b, touch| {
                if touch & (values[own + a] == values[above + b]) {
                    forest.join(own + a, above + b);
                }
            });
        }
        let (numbers, mut of_pieces) = (forest.into_numbers().0, Vec::new());
        for ((run, piece), &value) in self.runs.to_mut().iter_mut().zip(numbers).zip(values) {
            run.piece = piece;
            if piece as usize == of_pieces.len() {
                of_pieces.push(value);
            }
        }
        self.values = of_pieces.into();
    }

    pub fn height(&self) -> usize {
        self.rows.len() - 1
    }

    pub fn row(&self, y: usize) -> &[Run] {
        &self.runs[self.rows[y] as usize..self.rows[y + 1] as usize]
    }

    /// Lists each run with its row.
    pub fn all_runs(&self) -> impl Iterator<Item = (usize, &Run)> {
        (0..self.height()).flat_map(|y| self.row(y).iter().map(move |run| (y, run)))
    }

    /// Gives `add` each run's part of a plane of `voxels`, with what its piece has so far.
    #[inline(always)]
    pub fn fold<V, T: Clone>(&self, voxels: &[V], empty: T, add: impl Fn(&mut T, &[V])) -> Vec<T> {
        let mut pieces = vec![empty; self.values.len()];
        for (y, row) in voxels.chunks(voxels.len() / self.height()).enumerate() {
            for run in self.row(y) {
                add(&mut pieces[run.piece as usize], &row[run.start as usize..run.end as usize]);
            }
        }
        pieces
    }

    /// Finds the greatest of `voxels` in each piece.
    pub fn greatest(&self, voxels: &[u8]) -> Vec<u8> {
        self.fold(voxels, 0, |most, run| *most = run.iter().copied().fold(*most, u8::max))
    }

    pub fn hold(&self, work: &Workspace) -> Result<HeldPlane> {
        let (rows, runs) = (work.hold(&self.rows)?, work.hold(&self.runs)?);
        Ok(HeldPlane { rows, runs, values: work.hold(&self.values)? })
    }
}

impl HeldPlane {
    pub fn get(&self) -> Result<Plane<'_>> {
        Ok(Plane { rows: self.rows.get()?, runs: self.runs.get()?, values: self.values.get()? })
    }

    /// The memory that it takes while it is read from a scratch file.
    pub fn bytes(&self) -> usize {
        2 * (self.rows.bytes() + self.runs.bytes() + self.values.bytes())
    }
}

/// Scans the planes of a slab, and appends them to `planes`.
pub fn scan_slab(
    work: &Workspace,
    slab: &Slab,
    (taken, neighbours): (Voxels, Neighbours),
    planes: &mut Vec<HeldPlane>,
) -> Result<()> {
    let scan = |z| {
        let voxels = (slab.plane(z), slab.sample);
        let plane = Plane::scan(work.isa, voxels, work.extent[X], taken, neighbours);
        work.need(plane.runs.len() * RUN_BYTES, "the runs of one plane")?;
        plane.hold(work)
    };
    let most_runs = if taken == Voxels::Labels { work.area() } else { work.area().div_ceil(2) };
    work.in_order(
        slab.planes.clone(),
        [most_runs * RUN_BYTES, work.budget.work],
        scan,
        |_, plane| {
            planes.push(plane);
            Ok(())
        },
    )
}

/// Computes something of each piece in the planes of a slab, and appends that to `found`.
pub fn measure_slab<T: Pod + Send>(
    work: &Workspace,
    slab: &Slab,
    planes: &[HeldPlane],
    measure: impl Fn(&Plane, &[u8]) -> Vec<T> + Sync,
    found: &mut Vec<Held<T>>,
) -> Result<()> {
    let bytes = |it: &HeldPlane| it.bytes() + 2 * it.values.len() * size_of::<T>();
    let each = planes[slab.planes.clone()].iter().map(bytes).max().unwrap_or(0);
    let compute = |z: usize| work.hold(&measure(&planes[z].get()?, slab.plane(z)));
    work.in_order(slab.planes.clone(), [each, work.budget.work], compute, |_, pieces| {
        found.push(pieces);
        Ok(())
    })
}

/// A volume whose pieces have their values, and whose other voxels are `background`.
pub struct Painted {
    pub planes: Vec<HeldPlane>,
    pub sample: SampleType,
    pub background: u64,
    pub objects: Option<u64>,
}

impl Compact for Painted {
    fn read(&self, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = into.par_chunks_mut(into.len() / region[Z].len()).zip(region[Z].clone());
        planes.try_for_each(|(into, z)| {
            let plane = self.planes[z].get()?;
            with_word!(self.sample, W => paint(&plane, region, W::truncate(self.background), cast_slice_mut(into)));
            Ok(())
        })
    }

    fn objects(&self) -> Option<u64> {
        self.objects
    }
}

fn paint<W: Word>(plane: &Plane, region: &Region, background: W, into: &mut [W]) {
    let columns = &region[X];
    let place = |x: u32| (x as usize).clamp(columns.start, columns.end) - columns.start;
    for (row, y) in into.chunks_mut(columns.len()).zip(region[Y].clone()) {
        row.fill(background);
        for run in plane.row(y) {
            row[place(run.start)..place(run.end)]
                .fill(W::truncate(plane.values[run.piece as usize]));
        }
    }
}
