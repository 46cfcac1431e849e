//! The commands of a queue, and their events.

use std::{ffi::c_void, ptr};

use opencl3::{command_queue as queue, event, memory, types::*};

use super::{Event, Kernel, Memory, Queue, Transfer, check};
use crate::{error::Result, volume::Extent};

fn wait_list(after: Option<&Event>) -> (cl_uint, *const cl_event) {
    after.map_or((0, ptr::null()), |event| (1, &event.0))
}

/// Enqueues a copy between a buffer and the host memory at `$start`, which is the box's first byte.
/// `$linear` and `$rect` are the OpenCL calls for a contiguous copy and for any other.
macro_rules! enqueue_copy {
    ($linear:ident, $rect:ident, $queue:expr, $buffer:expr, $start:expr, $box:expr, $after:expr) => {{
        let (Transfer { host, device, extent }, (count, events)) = ($box, wait_list($after));
        let ((row, plane), (host_row, host_plane)) = (device.pitches(), host.pitches());
        match $box.contiguous_bytes() {
            Some(bytes) => queue::$linear(
                $queue.0,
                $buffer.0,
                CL_FALSE,
                device.offset(),
                bytes,
                $start,
                count,
                events,
            ),
            None => queue::$rect(
                $queue.0,
                $buffer.0,
                CL_FALSE,
                device.origin.as_ptr(),
                [0; 3].as_ptr(),
                extent.as_ptr(),
                row,
                plane,
                host_row,
                host_plane,
                $start,
                count,
                events,
            ),
        }
    }};
}

impl Queue {
    /// Starts a copy to a buffer.
    ///
    /// # Safety
    /// `host` must stay alive and unchanged until the copy is over.
    pub unsafe fn upload(&self, host: &[u8], buffer: &Memory, transfer: Transfer) -> Result<Event> {
        let start = host[transfer.on_host()].as_ptr().cast();
        // SAFETY: the box lies within `host`, which the caller keeps alive and unchanged; the
        // driver checks the buffer's bounds.
        let started = unsafe {
            enqueue_copy!(
                enqueue_write_buffer,
                enqueue_write_buffer_rect,
                self,
                buffer,
                start,
                transfer,
                None
            )
        };
        check("upload", started).map(Event)
    }

    /// Starts a copy to an image.
    ///
    /// # Safety
    /// As for `upload`, and the image's samples must have `sample_bytes`.
    pub unsafe fn upload_image(
        &self,
        host: &[u8],
        image: &Memory,
        transfer: Transfer,
        sample_bytes: usize,
    ) -> Result<Event> {
        let Transfer { host: from, device: to, extent } = transfer;
        let start = host[transfer.on_host()].as_ptr() as *mut c_void;
        let ([origin, extent], (row, plane)) =
            ([to.origin, extent].map(|[x, y, z]| [x / sample_bytes, y, z]), from.pitches());
        // SAFETY: the box lies within `host`, which the caller keeps alive and unchanged; the
        // driver checks the image's bounds.
        let started = unsafe {
            queue::enqueue_write_image(
                self.0,
                image.0,
                CL_FALSE,
                origin.as_ptr(),
                extent.as_ptr(),
                row,
                plane,
                start,
                0,
                ptr::null(),
            )
        };
        check("upload an image", started).map(Event)
    }

    /// Starts a copy from a buffer once `after` is over.
    ///
    /// # Safety
    /// The box in `host` must stay alive and untouched until the copy is over.
    pub unsafe fn download(
        &self,
        buffer: &Memory,
        host: &mut [u8],
        transfer: Transfer,
        after: &Event,
    ) -> Result<Event> {
        let (start, after) = (host[transfer.on_host()].as_mut_ptr().cast(), Some(after));
        // SAFETY: the box lies within `host`, which the caller keeps alive and untouched; the
        // driver checks the buffer's bounds.
        let started = unsafe {
            enqueue_copy!(
                enqueue_read_buffer,
                enqueue_read_buffer_rect,
                self,
                buffer,
                start,
                transfer,
                after
            )
        };
        check("download", started).map(Event)
    }

    /// Starts `items` work items from `offset` on, in groups of `group`.
    ///
    /// # Safety
    /// With its present arguments, the kernel must stay within its buffers.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        [offset, items, group]: [Extent; 3],
        after: Option<&Event>,
    ) -> Result<Event> {
        let (count, events) = wait_list(after);
        // SAFETY: each array has three elements, and the caller guarantees the kernel's bounds.
        let started = unsafe {
            queue::enqueue_nd_range_kernel(
                self.0,
                kernel.0,
                3,
                offset.as_ptr(),
                items.as_ptr(),
                group.as_ptr(),
                count,
                events,
            )
        };
        check("launch a kernel", started).map(Event)
    }

    /// Maps a host buffer, and returns an address that is valid until `unmap`.
    pub fn map(&self, buffer: &Memory, bytes: usize) -> Result<*mut u8> {
        let (mut address, flags) = (ptr::null_mut(), memory::CL_MAP_READ | memory::CL_MAP_WRITE);
        // SAFETY: the call blocks, and the driver checks the range.
        let mapped = unsafe {
            queue::enqueue_map_buffer(
                self.0,
                buffer.0,
                CL_TRUE,
                flags,
                0,
                bytes,
                &mut address,
                0,
                ptr::null(),
            )
        };
        check("pin host memory", mapped).map(Event).map(|_| address.cast())
    }

    /// # Safety
    /// `address` must come from `map` on this buffer, and must not be used again.
    pub unsafe fn unmap(&self, buffer: &Memory, address: *mut u8) -> Result<()> {
        // SAFETY: the caller guarantees that `address` is this buffer's mapping, and no longer
        // used.
        let started = unsafe {
            queue::enqueue_unmap_mem_object(self.0, buffer.0, address.cast(), 0, ptr::null())
        };
        check("unpin host memory", started).map(Event)?.wait()
    }

    /// Makes the driver allocate a buffer now. It would otherwise wait until the first use.
    pub fn reserve(&self, memory: &Memory) -> Result<()> {
        let flags = memory::CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
        // SAFETY: the list holds one live handle.
        let started = unsafe {
            queue::enqueue_migrate_mem_object(self.0, 1, &memory.0, flags, 0, ptr::null())
        };
        check("reserve memory", started).map(Event)?.wait()
    }

    pub fn flush(&self) -> Result<()> {
        check("start queued work", queue::flush(self.0))
    }

    pub fn finish(&self) -> Result<()> {
        check("finish queued work", queue::finish(self.0))
    }
}

/// The times that the device records for a command.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Moment {
    Queued = event::CL_PROFILING_COMMAND_QUEUED,
    Start = event::CL_PROFILING_COMMAND_START,
    End = event::CL_PROFILING_COMMAND_END,
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        check("complete its work", event::wait_for_events(&[self.0]))
    }

    /// The time of a moment, in nanoseconds on the device's clock. It fails unless the command has
    /// succeeded.
    pub fn time(&self, moment: Moment) -> Result<u64> {
        check("confirm its work", event::get_event_profiling_info(self.0, moment as u32))
            .map(u64::from)
    }
}
