//! Page-locked host memory, which a GPU reads and writes several times faster than other memory.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{api::Memory, device::OpenDevice};
use crate::error::Result;

/// A host buffer that is mapped for its whole life, and never passed to a kernel.
pub struct Pinned {
    address: *mut u8,
    bytes: usize,
    buffer: Memory,
    device: Arc<OpenDevice>,
}

// SAFETY: it owns its bytes as a `Box<[u8]>` does, and any thread may unmap them.
unsafe impl Send for Pinned {}
// SAFETY: a shared reference only reads the bytes.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn new(device: &Arc<OpenDevice>, bytes: usize) -> Result<Self> {
        let buffer = device.context.host_buffer(bytes)?;
        let address = device.housekeeping().map(&buffer, bytes)?;
        Ok(Self { address, bytes, buffer, device: Arc::clone(device) })
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is `bytes` long and lasts until we are dropped.
        unsafe { std::slice::from_raw_parts(self.address, self.bytes) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is `bytes` long until we are dropped, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address, self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the address is this buffer's. If unmapping fails, releasing the buffer does it.
        let _ = unsafe { self.device.housekeeping().unmap(&self.buffer, self.address) };
    }
}
