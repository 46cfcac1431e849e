//! Runs a case from memory to memory.

use std::ops::Range;

use rayon::ThreadPool;

use super::cases::Case;
use crate::{
    backend::engine::Backend,
    error::Result,
    graph::program::Program,
    plan::Request,
    stream::{Ports, Task, assignment::Assignment, record::Outcome},
    volume::{Region, Sink, Source, X, Y, Z, voxel_count},
};

struct Planes<'a>(&'a [u8], usize);

impl Source for Planes<'_> {
    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = region[Z].clone();
        into.copy_from_slice(&self.0[planes.start * self.1..planes.end * self.1]);
        Ok(())
    }
}

impl Sink for &mut Vec<u8> {
    fn write(&mut self, _volume: usize, _region: &Region, planes: &[u8]) -> Result<()> {
        self.extend(planes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub fn thread_pool(threads: usize) -> ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// The raw output samples of `planes`, and the outcome.
pub fn run(
    case: &Case,
    program: &Program,
    samples: &[u64],
    backend: &dyn Backend,
    planes: Range<usize>,
    slab_depth: Option<usize>,
) -> Result<(Vec<u64>, Outcome)> {
    let (extent, area) = (case.extent, case.extent[X] * case.extent[Y]);
    let mut input = vec![0; voxel_count(extent) * program.input.bytes()];
    samples
        .iter()
        .enumerate()
        .for_each(|(index, &raw)| program.input.store(&mut input, index, raw));
    let mut mask = case.mask.as_ref().map(|mask| Planes(mask, area));
    let mut output = Vec::new();
    let ports = Ports {
        source: &mut Planes(&input, input.len() / extent[Z]),
        mask: mask.as_mut().map(|mask| mask as _),
        sink: Box::new(&mut output),
    };
    let cut = Request {
        program,
        extent,
        planes: planes.len(),
        memory: usize::MAX,
        slab_depth,
        spare: None,
    }
    .cut(&[backend])?;
    let filters = &thread_pool(1);
    let assignment =
        Assignment { backends: vec![backend], spare: None, filters, cut, notes: Vec::new() };
    let outcome =
        assignment.run(&Task { program, extent, volumes: 1, planes }, ports, filters, &())?;
    let count = output.len() / program.output.bytes();
    Ok(((0..count).map(|index| program.output.load(&output, index)).collect(), outcome))
}
