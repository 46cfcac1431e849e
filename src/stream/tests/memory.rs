//! Runs a case from memory to memory.

use ndarray::{Array3, ArrayView3, s};
use rayon::ThreadPool;

use crate::{
    backend::engine::Backend,
    error::Result,
    graph::program::Program,
    plan::Planner,
    stream::{SourcesAndSink, Task, flow::Assignment, record::Outcome, runner::STACK_BYTES},
    volume::{Extent, Region, SampleType, Sink, Source, X, Y, Z, extent_of, voxel_count, whole},
};

/// A program with its inputs, and the way to cut its run.
#[derive(Clone)]
pub struct Trial<'a> {
    pub program: &'a Program,
    /// The raw samples of each input.
    pub inputs: &'a [Vec<u64>],
    pub region: Region,
    pub band: Option<[usize; 2]>,
    pub slab_depth: Option<usize>,
    /// Asks for a device memory that cuts planes too.
    pub tight: bool,
}

/// The samples of a region, x fastest.
pub fn cropped(samples: &[u64], [x, y, z]: Extent, region: &Region) -> Vec<u64> {
    let ([xs, ys, zs], all) = (region.clone(), ArrayView3::from_shape((z, y, x), samples).unwrap());
    all.slice(s![zs, ys, xs]).iter().copied().collect()
}

struct Raw<'a>(&'a [u64], Extent, SampleType);

impl Source for Raw<'_> {
    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let samples = cropped(self.0, self.1, region);
        assert_eq!(into.len(), samples.len() * self.2.bytes());
        samples.into_iter().enumerate().for_each(|(index, raw)| self.2.store(into, index, raw));
        Ok(())
    }
}

impl Sink for (&mut Array3<Option<u64>>, SampleType) {
    fn write(&mut self, _volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        assert_eq!(voxels.len(), voxel_count(extent_of(region)) * self.1.bytes());
        let [xs, ys, zs] = region.clone();
        for (index, voxel) in self.0.slice_mut(s![zs, ys, xs]).iter_mut().enumerate() {
            assert_eq!(voxel.replace(self.1.load(voxels, index)), None, "written twice");
        }
        Ok(())
    }
}

pub fn thread_pool(threads: usize) -> ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build().unwrap()
}

impl<'a> Trial<'a> {
    /// All of the output, cut as the planner likes.
    pub fn new(program: &'a Program, inputs: &'a [Vec<u64>]) -> Self {
        let region = whole([X, Y, Z].map(|axis| program.lengths(axis)[program.values() - 1]));
        Self { program, inputs, region, band: None, slab_depth: None, tight: false }
    }

    /// The raw output samples of the region, and the outcome.
    pub fn run(&self, backend: &dyn Backend) -> Result<(Vec<u64>, Outcome)> {
        let Self { program, inputs, slab_depth, .. } = *self;
        let mut output = extent_of(&self.region);
        let mut written = Array3::from_elem((output[Z], output[Y], output[X]), None);
        let inputs = inputs.iter().zip(&program.inputs);
        let mut sources: Vec<_> = inputs.map(|(raw, it)| Raw(raw, it.extent, it.sample)).collect();
        let sources_and_sink = SourcesAndSink {
            sources: sources.iter_mut().map(|source| source as _).collect(),
            sink: &mut (&mut written, program.output()),
        };
        self.band.inspect(|band| output[..Z].copy_from_slice(band));
        let planner = Planner {
            program,
            output,
            volumes: 1,
            memory: usize::MAX,
            slab_depth,
            has_chunks: false,
            has_cheap_bands: false,
            spare: None,
        };
        let (cut, filters) = (planner.cut(&[backend])?, &thread_pool(1));
        let assignment = Assignment {
            backends: vec![backend],
            spare: None,
            cpu: None,
            filters,
            cut,
            notes: Vec::new(),
        };
        let task = Task::new(program, 1, self.region.clone());
        let outcome = assignment.run(&task, sources_and_sink, filters, &())?;
        Ok((written.iter().map(|voxel| voxel.expect("never written")).collect(), outcome))
    }
}
