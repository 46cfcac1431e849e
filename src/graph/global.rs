//! Operations whose outputs depend on more than a window of their input.

use std::fmt::Debug;

use rayon::ThreadPool;

use crate::{
    error::Result,
    volume::{Region, SampleType, Sink, Source},
};

/// An operation that is a pass of its own. It runs on the CPU, wherever the windows run.
pub trait GlobalOp: Debug + Send + Sync {
    /// The name of the operation in a plan.
    fn name(&self) -> &'static str;

    /// Whether the operation calls [`Upstream::source`]. If so, a computed input is stored first.
    fn needs_source(&self) -> bool;

    /// The part of its input that a region of its result depends on.
    fn input_region(&self, region: &Region) -> Region;

    /// The volumes of its input that one volume of its result depends on.
    fn input_volumes(&self, volume: usize) -> Vec<usize> {
        vec![volume]
    }

    /// Writes what is wanted, in the order that [`Sink::write`] states, and returns how many voxels
    /// were clipped. The sink's coordinates start at the region's corner and at the first wanted
    /// volume. The caller finishes the sink.
    fn run(&self, input: &mut dyn Upstream, wanted: &Wanted, sink: &mut dyn Sink) -> Result<u64>;
}

/// What is asked of a [`GlobalOp`], and what it may use.
pub struct Wanted<'a> {
    /// Volumes are numbered as in the job's input.
    pub volumes: &'a [usize],
    pub region: &'a Region,
    /// The type of the operation's input, and the type that it must write.
    pub input: SampleType,
    pub output: SampleType,
    /// The bytes of memory that the operation may use.
    pub memory: usize,
    /// The threads for all its work, and for its calls of the source and the sink.
    pub threads: &'a ThreadPool,
}

/// The input of a [`GlobalOp`].
pub trait Upstream {
    /// Computes or reads a region of some volumes into a sink, without finishing it. The sink's
    /// coordinates start at the region's corner and at the first of `volumes`. Do not call this
    /// from inside [`Wanted::threads`].
    fn stream(&mut self, volumes: &[usize], region: &Region, sink: &mut dyn Sink) -> Result<()>;

    /// The input, for reads in any order after a call of `prepare`.
    fn source(&mut self) -> &mut dyn Source;
}
