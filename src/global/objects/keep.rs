//! Keeps the objects that pass some tests. The holes of a mask are objects of its background.

use std::cmp::Reverse;

use super::{
    Analysis, Found, Slab,
    components::Objects,
    runs::{HeldPlane, Painted, Voxels, measure_slab, scan_slab},
    workspace::{Held, Workspace},
};
use crate::{
    error::Result,
    graph::objects::{Grouping, Neighbours, Tests},
    volume::{X, Y, Z},
};

pub struct Keep {
    taken: Voxels,
    grouping: Grouping,
    tests: Tests,
    planes: Vec<HeldPlane>,
    /// For each plane of a second input, its greatest value in each piece.
    touched: Vec<Held<u8>>,
}

impl Keep {
    pub fn objects(grouping: Grouping, tests: Tests) -> Self {
        Self { taken: grouping.into(), grouping, tests, planes: Vec::new(), touched: Vec::new() }
    }

    pub fn holes(neighbours: Neighbours, tests: Tests) -> Self {
        let grouping = Grouping { has_labels: false, neighbours };
        Self { taken: Voxels::Outside, ..Self::objects(grouping, tests) }
    }
}

impl Analysis for Keep {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        match slab.input {
            0 => scan_slab(work, &slab, (self.taken, self.grouping.neighbours), &mut self.planes),
            _ => measure_slab(
                work,
                &slab,
                &self.planes,
                |it, mask| it.greatest(mask),
                &mut self.touched,
            ),
        }
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let (objects, tests) = (Objects::of(work, self.planes, self.grouping)?, self.tests);
        objects.need(work, objects.count * if tests.largest.is_some() { 13 } else { 9 })?;
        let mut passes = vec![self.touched.is_empty(); objects.count];
        for (z, touched) in self.touched.iter().enumerate() {
            for (&object, &value) in objects.in_plane(z).iter().zip(&*touched.get()?) {
                passes[object as usize] |= value != 0;
            }
        }
        let mut sizes = vec![0_u64; objects.count];
        let is_cleared =
            |axis: usize, at: usize| tests.clears[axis] && (at == 0 || at + 1 == work.extent[axis]);
        objects.for_each_run(work, |object, run, [y, z]| {
            sizes[object] += u64::from(run.end - run.start);
            let places = [(X, run.start as usize), (X, run.end as usize - 1), (Y, y), (Z, z)];
            passes[object] &= !places.into_iter().any(|(axis, at)| is_cleared(axis, at));
        })?;
        passes
            .iter_mut()
            .zip(&sizes)
            .for_each(|(passes, size)| *passes &= tests.voxels.contains(size));
        if let Some(most) = tests.largest {
            let mut ranked =
                Vec::from_iter((0..objects.count as u32).filter(|&it| passes[it as usize]));
            ranked.sort_unstable_by_key(|&it| (Reverse(sizes[it as usize]), it));
            ranked.into_iter().skip(most).for_each(|it| passes[it as usize] = false);
        }
        let painted =
            objects.painted(work, |object, value| Ok(if passes[object] { value } else { 0 }))?;
        Ok(Found::Volume(Box::new(match self.taken {
            Voxels::Outside => Painted { background: 1, objects: None, ..painted },
            _ => {
                Painted { objects: Some(passes.iter().filter(|it| **it).count() as u64), ..painted }
            }
        })))
    }
}
