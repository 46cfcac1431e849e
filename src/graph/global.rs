//! Operations whose outputs depend on more than a window of their input.

use std::fmt::Debug;

use rayon::ThreadPool;

use crate::{
    error::Result,
    volume::{Region, SampleType, Sink, Source},
};

/// An operation that is a pass of its own. It runs on the CPU, wherever the windows run.
pub trait GlobalOp: Debug + Send + Sync {
    /// What a plan calls it.
    fn name(&self) -> &'static str;

    /// Whether it calls [`Upstream::source`]. A computed input is then stored first.
    fn needs_source(&self) -> bool;

    /// The part of its input that a region of its result depends on.
    fn input_region(&self, region: &Region) -> Region;

    /// The volumes of its input that one volume of its result depends on.
    fn input_volumes(&self, volume: usize) -> Vec<usize> {
        vec![volume]
    }

    /// Writes what is wanted, in the order that [`Sink::write`] states, and returns how many voxels
    /// were clipped. The sink counts from the region's corner and the first wanted volume. The
    /// caller finishes it.
    fn run(&self, input: &mut dyn Upstream, wanted: &Wanted, sink: &mut dyn Sink) -> Result<u64>;
}

/// What is asked of a [`GlobalOp`], and what it may use.
pub struct Wanted<'a> {
    /// Volumes are numbered as in the job's input.
    pub volumes: &'a [usize],
    pub region: &'a Region,
    /// The type of its input, and the one that it writes.
    pub input: SampleType,
    pub output: SampleType,
    /// The bytes that it may hold.
    pub memory: usize,
    /// The threads for all its work, and for its calls of the source and the sink.
    pub threads: &'a ThreadPool,
}

/// The input of a [`GlobalOp`].
pub trait Upstream {
    /// Computes or reads a region of some volumes. The sink counts from the region's corner and the
    /// first of `volumes`, and is not finished. This must be called from outside the threads.
    fn stream(&mut self, volumes: &[usize], region: &Region, sink: &mut dyn Sink) -> Result<()>;

    /// The input, for reads in any order after a call of `prepare`.
    fn source(&mut self) -> &mut dyn Source;
}
