//! The memory, the store and the threads of an operation on objects.

use std::{borrow::Cow, marker::PhantomData, ops::Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice, zeroed_vec};
use rayon::prelude::*;

use crate::{
    backend::cpu::simd::InstructionSet,
    error::{Error, Result},
    format::{CachedChunk, ChunkStore},
    message::{JobOption, message, usage},
    plan::spans,
    text::byte_size,
    volume::{Extent, Number, SampleType, X, Y},
};

/// The bytes that an operation may use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    /// For its work while it takes its inputs.
    pub work: usize,
    /// For what it holds until its result has been read. The rest goes to a scratch file.
    pub held: usize,
    /// For computing the planes of its result as they are read.
    pub reading: usize,
}

impl Budget {
    /// The job's memory is divided by this number, to give `work`.
    pub const PARTS: usize = 3;
}

pub struct Workspace<'a> {
    /// The extent of the inputs.
    pub extent: Extent,
    /// The type of the result, and the planes of it that will be read.
    pub output: SampleType,
    pub wanted: Range<usize>,
    pub budget: Budget,
    pub isa: InstructionSet,
    pub should_stop: &'a (dyn Fn() -> bool + Sync),
    pub store: ChunkStore,
}

/// An array in a workspace's store.
pub struct Held<T>(CachedChunk, usize, PhantomData<T>);

impl<T: Pod> Held<T> {
    pub fn len(&self) -> usize {
        self.1
    }

    pub fn bytes(&self) -> usize {
        self.1 * size_of::<T>()
    }

    pub fn in_memory(&self) -> Option<&[T]> {
        self.0.in_memory().and_then(|bytes| try_cast_slice(bytes).ok())
    }

    pub fn get(&self) -> Result<Cow<'_, [T]>> {
        if let Some(items) = self.in_memory() {
            return Ok(Cow::Borrowed(items));
        }
        let mut items = zeroed_vec(self.len());
        self.0.read_all(cast_slice_mut(&mut items)).map(|()| items.into())
    }
}

impl Workspace<'_> {
    /// The voxels of one plane.
    pub fn area(&self) -> usize {
        self.extent[X] * self.extent[Y]
    }

    pub fn hold<T: Pod>(&self, items: &[T]) -> Result<Held<T>> {
        Ok(Held(self.store.hold(cast_slice::<T, u8>(items))?, items.len(), PhantomData))
    }

    pub fn check(&self) -> Result<()> {
        if (self.should_stop)() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Refuses work that does not fit, and else returns the bytes that are left beside it. `what`
    /// is a plural, such as "the planes".
    pub fn need(&self, bytes: usize, what: &str) -> Result<usize> {
        self.budget.work.checked_sub(bytes).ok_or_else(|| {
            let (size, budget) = (byte_size(bytes), (Budget::PARTS * bytes).div_ceil(1 << 20));
            usage!(
                "{what} need {size} of memory, and may take a third of the budget; give at least ",
                JobOption::Memory.set_to(format!("{budget}M"))
            )
        })
    }

    /// Computes something for each plane on all threads, and hands the results over in order. No
    /// more planes are in work than fit in `free` bytes, at `each` bytes for one.
    pub fn in_order<T: Send>(
        &self,
        planes: Range<usize>,
        [each, free]: [usize; 2],
        compute: impl Fn(usize) -> Result<T> + Sync,
        mut take: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let plenty = rayon::current_num_threads() * ((1 << 18) / self.area()).clamp(8, 256);
        for batch in spans(planes, (free / each.max(1)).clamp(1, plenty)) {
            self.check()?;
            let results =
                batch.clone().into_par_iter().map(&compute).collect::<Result<Vec<_>>>()?;
            batch.zip(results).try_for_each(|(z, result)| take(z, result))?;
        }
        Ok(())
    }

    /// Returns a label as a raw sample of the result, unless that type cannot hold it.
    pub fn label(&self, label: Number) -> Result<u64> {
        let (output, (raw, is_clipped)) = (self.output, self.output.encode(label));
        if is_clipped || output.decode(raw).to_f64() != label.to_f64() {
            let problem = format!("{output} cannot hold the label {}", label.to_f64());
            return Err(Error::data(message!(problem, "; give a wider ", JobOption::Type)));
        }
        Ok(raw)
    }
}
