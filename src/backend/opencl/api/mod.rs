//! Owned OpenCL handles and the 1.2 calls on them.
//!
//! The crate's own wrappers panic when a release fails, which is just what a lost device does.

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
        Error::Device(format!("OpenCL failed to {doing}: {} ({code})", error_text(code)))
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

        // SAFETY: OpenCL objects may be used from any thread. Setting a kernel's arguments is the
        // one call that is not thread-safe, and it takes `&mut`.
        unsafe impl Send for $name {}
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
