//! A run with x and y swapped. Vectors lie along x, so a heavy filter is slow on a section one
//! voxel wide.

use crate::{
    error::Result,
    graph::{
        adaptive::AdaptiveMean,
        chords::Chords,
        footprint::Footprint,
        program::Program,
        step::{Selection, Stencil, Step, Work},
        weights::Weights,
    },
    plan::spans,
    volume::{ReadPlan, Region, Source, X, Y, Z, extent_of, voxel_count},
};

pub fn swapped<T>([x, y, z]: [T; 3]) -> [T; 3] {
    [y, x, z]
}

/// None if the program has no rank filter or adaptive mean, or has tiles, which are laid for its
/// own axes.
pub fn program(program: &Program) -> Option<Program> {
    let is_slow = |step: &Step| matches!(step.work, Work::Select(_) | Work::Adaptive(_));
    (program.steps.iter().any(is_slow) && !program.has_tiles())
        .then(|| Program { steps: program.steps.iter().map(step).collect(), ..*program })
}

fn step(step: &Step) -> Step {
    let (size, centre) = (swapped(step.size), swapped(step.centre));
    let footprint = |old: &Footprint| {
        let cells = Weights::uniform(old, 1.0);
        let new = Footprint::from_fn(size, |cell| cells.at(swapped(cell)) != 0.0);
        new.expect("it has the same cells").centred_on(centre)
    };
    let stencil = |old: &Stencil| match old {
        Stencil::Separable(rows) => Stencil::Separable(swapped(rows.clone())),
        Stencil::Chords(old) => {
            let (footprint, may_overlap) =
                (footprint(&old.footprint), matches!(step.work, Work::Extreme { .. }));
            let chords = Chords::new(&footprint, old.weight, may_overlap);
            chords.map_or_else(
                || Stencil::Dense(Weights::uniform(&footprint, old.weight)),
                Stencil::Chords,
            )
        }
        Stencil::Dense(old) => {
            let cell = |it: usize| [it / size[X] % size[Y], it % size[X], it / (size[X] * size[Y])];
            let values = (0..voxel_count(size)).map(|it| old.at(cell(it))).collect();
            Stencil::Dense(Weights { size, centre, values })
        }
    };
    let work = match &step.work {
        Work::Select(old) => {
            Work::Select(Selection { footprint: footprint(&old.footprint), ..*old })
        }
        Work::Extreme { stencil: old, greatest } => {
            Work::Extreme { stencil: stencil(old), greatest: *greatest }
        }
        Work::Sum { stencil: old, average } => {
            Work::Sum { stencil: stencil(old), average: *average }
        }
        Work::Mode(old) => Work::Mode(footprint(old)),
        Work::Adaptive(old) => Work::Adaptive(AdaptiveMean {
            patch: swapped(old.patch),
            search: swapped(old.search),
            falloff: swapped(old.falloff),
            ..old.clone()
        }),
        Work::Formula(_) | Work::Pointwise { .. } => step.work.clone(),
    };
    let (stride, growth) = (swapped(step.stride), swapped(step.growth));
    Step { work, size, centre, stride, growth, inputs: step.inputs.clone(), ..*step }
}

pub struct Transposed<'a>(pub &'a mut dyn Source);

impl Source for Transposed<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        const PIECE_BYTES: usize = 2 << 20;
        let ([width, height, depth], mut words) = (extent_of(region), Vec::<u64>::new());
        let plane_bytes = into.len() / depth;
        let at_once = PIECE_BYTES.div_ceil(plane_bytes);
        for (planes, into) in
            spans(region[Z].clone(), at_once).zip(into.chunks_mut(at_once * plane_bytes))
        {
            words.resize(into.len().div_ceil(size_of::<u64>()), 0);
            let stored = &mut bytemuck::cast_slice_mut(&mut words)[..into.len()];
            self.0.read(volume, &[region[Y].clone(), region[X].clone(), planes], stored)?;
            for (from, to) in stored.chunks(plane_bytes).zip(into.chunks_mut(plane_bytes)) {
                match plane_bytes / (width * height) {
                    1 => transpose::<1>(from, to, width),
                    2 => transpose::<2>(from, to, width),
                    4 => transpose::<4>(from, to, width),
                    _ => transpose::<8>(from, to, width),
                }
            }
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let (region, band) = (swapped(plan.region.clone()), [plan.band[Y], plan.band[X]]);
        self.0.prepare(&ReadPlan { region, band, ..plan.clone() });
    }
}

/// `to` gets rows of `width` samples.
fn transpose<const BYTES: usize>(from: &[u8], to: &mut [u8], width: usize) {
    let (from, to) = (from.as_chunks::<BYTES>().0, to.as_chunks_mut::<BYTES>().0);
    for (y, row) in to.chunks_mut(width).enumerate() {
        row.iter_mut()
            .zip(from[y..].iter().step_by(from.len() / width))
            .for_each(|(to, from)| *to = *from);
    }
}
