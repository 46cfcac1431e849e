//! The sums from which a table describes each object.
//!
//! Sums of positions are integers. Sums of values are taken piece by piece and plane by plane. So
//! neither depends on how the volume was cut.

use bytemuck::{Pod, Zeroable, cast_slice};
use num_traits::AsPrimitive;

use super::{
    Analysis, Found, Slab,
    components::Objects,
    runs::{HeldPlane, Plane, Run, measure_slab, scan_slab, walk},
    workspace::{Held, Workspace},
};
use crate::{
    error::Result,
    graph::objects::Grouping,
    volume::{Region, SampleType, X, Y, Z, whole, with_type},
};

/// So many rows are read from the store at once.
const ROWS_AT_ONCE: usize = 4096;

/// What is known of the shape of an object.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sums {
    /// The sums of x, y and z, and those of xx, yy, zz, xy, xz and yz.
    pub first: [u128; 3],
    pub second: [u128; 6],
    /// How many pairs of its voxels are neighbours. The bits 1, 2 and 4 of the index tell whether
    /// the two differ along x, y and z. The first entry counts the voxels themselves.
    pub pairs: [u64; 8],
    /// Its raw label, or its number from 1 in a mask.
    pub label: u64,
    /// The box that holds it. The ends are left out.
    pub starts: [u32; 3],
    pub ends: [u32; 3],
}

impl Sums {
    fn empty() -> Self {
        Self { starts: [u32::MAX; 3], ..Self::zeroed() }
    }

    fn add_run(&mut self, run: &Run, y: usize, z: usize) {
        let (start, last) = (u64::from(run.start), u64::from(run.end - 1));
        let (count, span) = (last - start + 1, last - start);
        let (x, [y_wide, z_wide]) = (count * (start + last) / 2, [y, z].map(|it| it as u64));
        let times = |a: u64, b: u64| u128::from(a) * u128::from(b);
        // This is the sum of the squared offsets from the run's start.
        let inner = match span < 1 << 20 {
            true => u128::from(span * count * (2 * span + 1) / 6),
            false => times(span * count, 2 * span + 1) / 6,
        };
        let (ys, zs) = (count * y_wide, count * z_wide);
        let xx = times(count * start, last) + inner;
        let second = [
            xx,
            times(ys, y_wide),
            times(zs, z_wide),
            times(x, y_wide),
            times(x, z_wide),
            times(ys, z_wide),
        ];
        let [y, z] = [y, z].map(|it| it as u32);
        self.add(&Self {
            first: [x, ys, zs].map(u128::from),
            second,
            pairs: [count, span, 0, 0, 0, 0, 0, 0],
            label: 0,
            starts: [run.start, y, z],
            ends: [run.end, y + 1, z + 1],
        });
    }

    #[inline(always)]
    fn add(&mut self, other: &Self) {
        self.first.iter_mut().zip(other.first).for_each(|(own, other)| *own += other);
        self.second.iter_mut().zip(other.second).for_each(|(own, other)| *own += other);
        self.pairs.iter_mut().zip(other.pairs).for_each(|(own, other)| *own += other);
        self.starts = [X, Y, Z].map(|axis| self.starts[axis].min(other.starts[axis]));
        self.ends = [X, Y, Z].map(|axis| self.ends[axis].max(other.ends[axis]));
    }
}

/// The values of an input within an object, but for NaN.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub count: f64,
    pub sum: f64,
    pub least: f64,
    pub greatest: f64,
}

impl Tally {
    pub const EMPTY: Self =
        Self { count: 0.0, sum: 0.0, least: f64::INFINITY, greatest: f64::NEG_INFINITY };

    #[inline(always)]
    fn add(&mut self, other: &Self) {
        (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
        self.least = if other.least < self.least { other.least } else { self.least };
        self.greatest = if other.greatest > self.greatest { other.greatest } else { self.greatest };
    }

    fn add_run<T: AsPrimitive<f64>>(&mut self, run: &[T]) {
        let mut own = Self::EMPTY;
        for value in run.iter().map(|it| it.as_()).filter(|it| !it.is_nan()) {
            own.add(&Self { count: 1.0, sum: value, least: value, greatest: value });
        }
        self.add(&own);
    }

    /// Does the same for integers of up to 16 bits, which vectors can add in any order.
    fn add_narrow_run<T: Copy + Ord + Into<i64>>(&mut self, run: &[T]) {
        let add = |(sum, least, greatest): (i64, T, T), &it: &T| {
            (sum + it.into(), least.min(it), greatest.max(it))
        };
        let (sum, least, greatest) = run.iter().fold((0, run[0], run[0]), add);
        let [sum, least, greatest] = [sum, least.into(), greatest.into()].map(|it| it as f64);
        self.add(&Self { count: run.len() as f64, sum, least, greatest });
    }
}

/// The objects of one volume, in the order of their labels.
pub struct Rows {
    /// Each object has this many tallies.
    inputs: usize,
    /// The voxels of all objects that lie in the region.
    pub marked: u64,
    chunks: Vec<(Held<Sums>, Held<Tally>)>,
}

impl Rows {
    pub fn count(&self) -> usize {
        self.chunks.iter().map(|it| it.0.len()).sum()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Sums, &[Tally]) -> Result<()>) -> Result<()> {
        for (sums, tallies) in &self.chunks {
            let tallies = tallies.get()?;
            for (row, sums) in sums.get()?.iter().enumerate() {
                visit(sums, &tallies[row * self.inputs..][..self.inputs])?;
            }
        }
        Ok(())
    }
}

pub struct Measure {
    grouping: Grouping,
    region: Region,
    planes: Vec<HeldPlane>,
    /// The tallies of the pieces, for each plane of each further input in turn.
    tallies: Vec<Held<Tally>>,
}

impl Measure {
    pub fn new(grouping: Grouping, region: Region) -> Self {
        Self { grouping, region, planes: Vec::new(), tallies: Vec::new() }
    }
}

impl Analysis for Measure {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        if slab.input == 0 {
            let taken = (self.grouping.into(), self.grouping.neighbours);
            return scan_slab(work, &slab, taken, &mut self.planes);
        }
        let tally = |plane: &Plane, voxels: &[u8]| match slab.sample {
            SampleType::U8 => plane.fold(voxels, Tally::EMPTY, Tally::add_narrow_run),
            SampleType::U16 => {
                plane.fold(cast_slice::<u8, u16>(voxels), Tally::EMPTY, Tally::add_narrow_run)
            }
            SampleType::I16 => {
                plane.fold(cast_slice::<u8, i16>(voxels), Tally::EMPTY, Tally::add_narrow_run)
            }
            other => {
                with_type!(other, T => plane.fold(cast_slice::<u8, T>(voxels), Tally::EMPTY, Tally::add_run))
            }
        };
        measure_slab(work, &slab, &self.planes, tally, &mut self.tallies)
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let objects = Objects::of(work, self.planes, self.grouping)?;
        let (depth, count) = (work.extent[Z], objects.count);
        let inputs = self.tallies.len() / depth;
        let pieces =
            objects.planes.iter().map(|it| it.values.len()).max().unwrap_or(0) * size_of::<Sums>();
        let [each, free] = objects
            .need(work, count * (size_of::<Sums>() + inputs * size_of::<Tally>() + 1) + pieces)?;

        let mut sums = vec![Sums::empty(); count];
        work.in_order(
            0..depth,
            [each + pieces, free + pieces],
            |z| of_pieces(&objects, z),
            |z, pieces| {
                objects
                    .in_plane(z)
                    .iter()
                    .zip(&pieces)
                    .for_each(|(&it, piece)| sums[it as usize].add(piece));
                Ok(())
            },
        )?;
        let (is_listed, marked) = match self.region == whole(work.extent) {
            true => (vec![true; count], sums.iter().map(|it| it.pairs[0]).sum()),
            false => in_region(work, &objects, &self.region)?,
        };
        let mut tallies = vec![Tally::EMPTY; count * inputs];
        for (index, pieces) in self.tallies.iter().enumerate() {
            for (&object, piece) in objects.in_plane(index % depth).iter().zip(&*pieces.get()?) {
                tallies[object as usize * inputs + index / depth].add(piece);
            }
        }

        let (mut listed, mut chunks) =
            ((0..count).filter(|&it| is_listed[it]).peekable(), Vec::new());
        while listed.peek().is_some() {
            let chunk = Vec::from_iter(listed.by_ref().take(ROWS_AT_ONCE));
            let label =
                |it: usize| objects.labels.as_ref().map_or(it as u64 + 1, |labels| labels[it]);
            let sums =
                Vec::from_iter(chunk.iter().map(|&it| Sums { label: label(it), ..sums[it] }));
            let tallies = Vec::from_iter(
                chunk.iter().flat_map(|it| &tallies[it * inputs..][..inputs]).copied(),
            );
            chunks.push((work.hold(&sums)?, work.hold(&tallies)?));
        }
        Ok(Found::Rows(Rows { inputs, marked, chunks }))
    }
}

/// Finds which objects reach into a region, and how many voxels they have there together.
fn in_region(work: &Workspace, objects: &Objects, region: &Region) -> Result<(Vec<bool>, u64)> {
    let ([columns, rows, planes], mut reaches, mut voxels) =
        (region, vec![false; objects.count], 0);
    objects.for_each_run(work, |object, run, [y, z]| {
        let inside = columns.start.max(run.start as usize)..columns.end.min(run.end as usize);
        if rows.contains(&y) && planes.contains(&z) && !inside.is_empty() {
            (reaches[object], voxels) = (true, voxels + inside.len() as u64);
        }
    })?;
    Ok((reaches, voxels))
}

/// Sums up each piece of a plane. A pair of voxels counts for the piece of the later one.
fn of_pieces(objects: &Objects, z: usize) -> Result<Vec<Sums>> {
    let (plane, own_objects) = (objects.planes[z].get()?, objects.in_plane(z));
    let below = z.checked_sub(1).map(|z| objects.planes[z].get()).transpose()?;
    let mut pieces = vec![Sums::empty(); own_objects.len()];
    for y in 0..plane.height() {
        let own = plane.row(y);
        own.iter().for_each(|run| pieces[run.piece as usize].add_run(run, y, z));
        if y > 0 {
            count_pairs([(own, own_objects), (plane.row(y - 1), own_objects)], 2, &mut pieces);
        }
        let Some(below) = &below else { continue };
        for other in y.saturating_sub(1)..plane.height().min(y + 2) {
            let rows = [(own, own_objects), (below.row(other), objects.in_plane(z - 1))];
            count_pairs(rows, if other == y { 4 } else { 6 }, &mut pieces);
        }
    }
    Ok(pieces)
}

/// Counts the pairs between two rows that are of this kind, or that differ along x too. Each row
/// comes with the objects of its plane's pieces.
fn count_pairs(
    [(own, own_objects), (other, objects)]: [(&[Run], &[u32]); 2],
    kind: usize,
    pieces: &mut [Sums],
) {
    walk(
        own,
        other,
        1,
        #[inline(always)]
        |a, b, _| {
            let (a, b) = (own[a], other[b]);
            let is_same = own_objects[a.piece as usize] == objects[b.piece as usize];
            let [start, end, from, to] =
                [a.start as i32, a.end as i32, b.start as i32, b.end as i32];
            let shared = |shift: i32| {
                ((end.min(to + shift) - start.max(from + shift)).max(0) & -i32::from(is_same))
                    as u64
            };
            let pairs = &mut pieces[a.piece as usize].pairs[kind..][..2];
            pairs[0] += shared(0);
            pairs[1] += shared(-1) + shared(1);
        },
    );
}
