//! Page-locked host memory, which a GPU reads and writes several times faster than other memory.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, PoisonError},
};

use super::{api::Memory, device::OpenDevice};
use crate::error::Result;

/// A host buffer that is mapped for its whole life, and never passed to a kernel.
pub struct Mapping {
    address: *mut u8,
    pub bytes: usize,
    buffer: Memory,
}

// SAFETY: it owns its bytes as a `Box<[u8]>` does, and any thread may unmap them.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference only reads the bytes.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn free(self, device: &OpenDevice) {
        // SAFETY: the address is this buffer's. If unmapping fails, releasing the buffer does it.
        let _ = unsafe { device.housekeeping().unmap(&self.buffer, self.address) };
    }
}

/// Pinning takes longer than a light filter, so the device may keep the memory for its next job.
pub struct Pinned {
    /// It is `None` only while this is dropped.
    mapping: Option<Mapping>,
    bytes: usize,
    device: Arc<OpenDevice>,
    /// The most bytes that the device may keep once this is dropped.
    kept_bytes: usize,
}

impl Pinned {
    pub fn new(device: &Arc<OpenDevice>, bytes: usize, kept_bytes: usize) -> Result<Self> {
        let mut kept = device.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let suits = |mapping: &Mapping| (bytes..=2 * bytes).contains(&mapping.bytes);
        let fitting = (0..kept.len()).filter(|&it| kept_bytes > 0 && suits(&kept[it]));
        let mapping = match fitting.min_by_key(|&it| kept[it].bytes) {
            Some(least) => kept.swap_remove(least),
            None => {
                // The kept memory suits this job badly, and makes room for memory that does.
                kept.pop().into_iter().for_each(|it| it.free(device));
                drop(kept);
                let buffer = device.context.host_buffer(bytes)?;
                Mapping { address: device.housekeeping().map(&buffer, bytes)?, bytes, buffer }
            }
        };
        Ok(Self { mapping: Some(mapping), bytes, device: Arc::clone(device), kept_bytes })
    }

    fn address(&self) -> *mut u8 {
        self.mapping.as_ref().expect("it is not dropped").address
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is at least `bytes` long, and lasts until we are dropped.
        unsafe { std::slice::from_raw_parts(self.address(), self.bytes) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mapping = self.mapping.take().expect("it is dropped once");
        let mut kept = self.device.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.iter().chain([&mapping]).map(|it| it.bytes).sum::<usize>() <= self.kept_bytes {
            return kept.push(mapping);
        }
        drop(kept);
        mapping.free(&self.device);
    }
}
