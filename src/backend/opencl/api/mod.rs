//! Owned OpenCL handles, and the OpenCL 1.2 calls on them.
//!
//! The wrappers of `opencl3` are not used, because they panic when a release fails. Releases do
//! fail after a device is lost.

mod context;
mod queue;
mod transfer;

use std::ffi::c_void;

pub use opencl3::device::Device as DeviceId;
use opencl3::{
    command_queue, context::context::release_context, error_codes::error_text, event, kernel,
    memory, program, types::cl_int,
};

pub use self::{
    queue::Moment,
    transfer::{Corner, Transfer},
};
use crate::error::{Error, Result};

fn check<T>(doing: &str, result: std::result::Result<T, cl_int>) -> Result<T> {
    result.map_err(|code| {
        Error::device(format!("OpenCL failed to {doing}: {} ({code})", error_text(code)))
    })
}

macro_rules! handles {
    ($($name:ident: $release:path),*) => {$(
        pub struct $name(*mut c_void);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: we own one reference. If the release fails, nothing more can be done.
                let _ = unsafe { $release(self.0) };
            }
        }

        // SAFETY: OpenCL objects may be used and released from any thread.
        unsafe impl Send for $name {}
        // SAFETY: the only call that is not thread-safe sets a kernel's arguments, and takes
        // `&mut`.
        unsafe impl Sync for $name {}
    )*};
}

handles!(
    Context: release_context,
    Queue: command_queue::release_command_queue,
    Memory: memory::release_mem_object,
    Program: program::release_program,
    Kernel: kernel::release_kernel,
    Event: event::release_event
);
