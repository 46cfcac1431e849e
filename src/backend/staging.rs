//! Staging: the host memory that holds slabs. An engine allocates it, and a pool leases it out.

use std::{
    ops::{Deref, DerefMut},
    sync::mpsc::Sender,
};

use memmap2::MmapMut;
use rayon::prelude::*;

use crate::{
    error::{Error, Result},
    huge_pages::HUGE_PAGE,
    message::{JobOption, message},
};

/// Memory that is aligned for any sample.
pub type Staging = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// The memory that `pageable` really takes when it is asked for `bytes`.
pub fn pageable_bytes(bytes: usize) -> usize {
    if bytes < HUGE_PAGE { bytes.max(1) } else { bytes.next_multiple_of(HUGE_PAGE) }
}

/// Allocates unpinned memory. It is mapped directly, so that freeing it returns it to the system at
/// once.
pub fn pageable(bytes: usize) -> Result<Staging> {
    let memory = MmapMut::map_anon(pageable_bytes(bytes)).map_err(|cause| {
        Error::data(message!(
            "cannot allocate {bytes} bytes of memory ({cause}); lower ",
            JobOption::Memory
        ))
    })?;
    // If the advice fails, the run is only slower.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(Box::new(memory))
}

/// Copies on all threads, as one core cannot keep up with a GPU's transfers.
pub fn copy_in_parallel(from: &[u8], to: &mut [u8]) {
    const PIECE: usize = 256 << 10;
    to.par_chunks_mut(PIECE)
        .zip(from.par_chunks(PIECE))
        .for_each(|(to, from)| to.copy_from_slice(from));
}

/// Staging memory that returns to its pool when dropped.
pub struct Lease {
    memory: Staging,
    /// The engine that supplied the memory.
    pub owner: usize,
    pool: Sender<(usize, Staging)>,
}

impl Lease {
    /// A lease without memory, for a slab whose samples lie elsewhere.
    pub fn empty() -> Self {
        Self::new(0, Box::new(Vec::new()), &std::sync::mpsc::channel().0)
    }

    pub fn new(owner: usize, memory: Staging, pool: &Sender<(usize, Staging)>) -> Self {
        Self { memory, owner, pool: pool.clone() }
    }
}

impl Deref for Lease {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let memory = std::mem::replace(&mut self.memory, Box::new(Vec::new()));
        // If the pool is gone, the run is over, and the memory is freed instead.
        let _ = self.pool.send((self.owner, memory));
    }
}
