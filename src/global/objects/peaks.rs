//! One voxel for each plateau that is a peak: the nearest to its centroid, and of those the first.

use super::{
    Analysis, Found, Slab,
    components::Objects,
    runs::{HeldPlane, Painted, Plane, Run, Voxels, measure_slab, scan_slab},
    workspace::{Held, Workspace},
};
use crate::{
    error::Result,
    graph::objects::{Neighbours, SLOPED},
};

pub struct Peaks {
    neighbours: Neighbours,
    planes: Vec<HeldPlane>,
    /// For each plane, the greatest value of each piece.
    greatest: Vec<Held<u8>>,
}

/// A peak of several voxels.
#[derive(Clone, Default)]
struct Plateau {
    voxels: i128,
    /// The sums of the coordinates of its voxels.
    sums: [i128; 3],
    /// The voxel that is nearest to the centroid so far, after a measure of its distance.
    best: Option<(i128, [usize; 3])>,
}

impl Plateau {
    fn add(&mut self, run: &Run, [y, z]: [usize; 2]) {
        let length = i128::from(run.end - run.start);
        let sums = [
            length * i128::from(run.start + run.end - 1) / 2,
            length * y as i128,
            length * z as i128,
        ];
        self.sums = [0, 1, 2].map(|axis| self.sums[axis] + sums[axis]);
        self.voxels += length;
    }

    fn consider(&mut self, run: &Run, [y, z]: [usize; 2]) {
        let left = (self.sums[0] / self.voxels) as u32;
        for x in [left, left + 1] {
            let voxel = [x.clamp(run.start, run.end - 1) as usize, y, z];
            // This is the squared distance times the voxels, less a constant.
            let term = |(at, sum): (usize, i128)| at as i128 * (at as i128 * self.voxels - 2 * sum);
            let distance = voxel.into_iter().zip(self.sums).map(term).sum();
            self.best = self.best.filter(|best| best.0 <= distance).or(Some((distance, voxel)));
        }
    }
}

impl Peaks {
    pub fn new(neighbours: Neighbours) -> Self {
        Self { neighbours, planes: Vec::new(), greatest: Vec::new() }
    }
}

impl Analysis for Peaks {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        scan_slab(work, &slab, (Voxels::Inside, self.neighbours), &mut self.planes)?;
        measure_slab(
            work,
            &slab,
            &self.planes,
            |it, voxels| it.greatest(voxels),
            &mut self.greatest,
        )
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let objects = Objects::connected(work, self.planes, self.neighbours)?;
        objects.need(work, 2 * objects.count)?;
        let [mut greatest, mut sizes] = [(); 2].map(|()| vec![0_u8; objects.count]);
        for (z, of_pieces) in self.greatest.iter().enumerate() {
            for (&object, &value) in objects.in_plane(z).iter().zip(&*of_pieces.get()?) {
                greatest[object as usize] = value.max(greatest[object as usize]);
            }
        }
        objects.for_each_run(work, |object, run, _| {
            sizes[object] = (u32::from(sizes[object]) + run.end - run.start).min(2) as u8;
        })?;
        // Most peaks are single voxels, which need no centroid.
        let is_wide = |&object: &usize| greatest[object] == SLOPED && sizes[object] > 1;
        let wide = Vec::from_iter((0..objects.count).filter(is_wide));
        objects.need(work, 2 * objects.count + wide.len() * (8 + size_of::<Plateau>()))?;
        let place = |object| is_wide(&object).then(|| wide.partition_point(|it| *it < object));
        let mut plateaus = vec![Plateau::default(); wide.len()];
        for visit in [Plateau::add, Plateau::consider] {
            objects.for_each_run(work, |object, run, at| {
                place(object).into_iter().for_each(|it| visit(&mut plateaus[it], run, at));
            })?;
        }
        let mut planes = Vec::new();
        for (z, plane) in objects.planes.iter().enumerate() {
            let (plane, mut rows, mut runs) = (plane.get()?, vec![0], Vec::new());
            for y in 0..plane.height() {
                runs.extend(plane.row(y).iter().filter_map(|run| {
                    let object = objects.in_plane(z)[run.piece as usize] as usize;
                    let best = place(object).and_then(|it| plateaus[it].best);
                    let [x, row, slice] = best.map_or([run.start as usize, y, z], |it| it.1);
                    let holds =
                        [row, slice] == [y, z] && (run.start..run.end).contains(&(x as u32));
                    (holds && greatest[object] == SLOPED).then_some(Run {
                        start: x as u32,
                        end: x as u32 + 1,
                        piece: 0,
                    })
                }));
                rows.push(runs.len() as u32);
            }
            planes.push(
                Plane { rows: rows.into(), runs: runs.into(), values: vec![1].into() }
                    .hold(work)?,
            );
        }
        let objects = Some(greatest.iter().filter(|it| **it == SLOPED).count() as u64);
        Ok(Found::Volume(Box::new(Painted { planes, sample: work.output, background: 0, objects })))
    }
}
