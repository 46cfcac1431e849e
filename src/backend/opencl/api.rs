//! Owned OpenCL handles and the 1.2 calls on them.
//!
//! The crate's own wrappers panic when a release fails, which is just what a lost device does.

use std::{
    ffi::{CString, c_void},
    ptr,
};

use opencl3::{
    command_queue as queue, context::context, error_codes::error_text, event, kernel, memory,
    program, types::*,
};

use crate::{
    error::{Error, Result},
    volume::Extent,
};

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
    Context: context::release_context,
    Queue: queue::release_command_queue,
    Memory: memory::release_mem_object,
    Program: program::release_program,
    Kernel: kernel::release_kernel,
    Event: event::release_event
);

pub use opencl3::device::Device as DeviceId;

fn image_format(sample_bytes: usize) -> Option<cl_image_format> {
    // Float images may alter NaNs and denormals.
    let channels = [
        (1, memory::CL_UNSIGNED_INT8),
        (2, memory::CL_UNSIGNED_INT16),
        (4, memory::CL_UNSIGNED_INT32),
    ];
    let (_, image_channel_data_type) =
        channels.into_iter().find(|(bytes, _)| *bytes == sample_bytes)?;
    Some(cl_image_format { image_channel_order: memory::CL_R, image_channel_data_type })
}

impl Context {
    pub fn new(device: DeviceId) -> Result<Self> {
        check(
            "open the device",
            context::create_context(&[device.id()], ptr::null(), None, ptr::null_mut()),
        )
        .map(Self)
    }

    /// An in-order queue that times its commands.
    pub fn queue(&self, device: DeviceId) -> Result<Queue> {
        // SAFETY: the device is this context's.
        let created = unsafe {
            queue::create_command_queue(self.0, device.id(), queue::CL_QUEUE_PROFILING_ENABLE)
        };
        check("create a queue", created).map(Queue)
    }

    fn create_buffer(
        &self,
        flags: cl_mem_flags,
        bytes: usize,
        contents: *const u8,
    ) -> Result<Memory> {
        // SAFETY: `contents` is null, or `bytes` long and only read.
        let created =
            unsafe { memory::create_buffer(self.0, flags, bytes.max(1), contents as *mut c_void) };
        check(&format!("allocate {bytes} bytes"), created).map(Memory)
    }

    pub fn buffer(&self, bytes: usize) -> Result<Memory> {
        self.create_buffer(memory::CL_MEM_READ_WRITE, bytes, ptr::null())
    }

    pub fn host_buffer(&self, bytes: usize) -> Result<Memory> {
        self.create_buffer(
            memory::CL_MEM_READ_WRITE | memory::CL_MEM_ALLOC_HOST_PTR,
            bytes,
            ptr::null(),
        )
    }

    pub fn constants(&self, words: &[u32]) -> Result<Memory> {
        let bytes: &[u8] = bytemuck::cast_slice(if words.is_empty() { &[0] } else { words });
        self.create_buffer(
            memory::CL_MEM_READ_ONLY | memory::CL_MEM_COPY_HOST_PTR,
            bytes.len(),
            bytes.as_ptr(),
        )
    }

    pub fn has_images_of(&self, sample_bytes: usize) -> bool {
        let listed = memory::get_supported_image_formats(
            self.0,
            memory::CL_MEM_READ_ONLY,
            memory::CL_MEM_OBJECT_IMAGE3D,
        );
        let key =
            |format: &cl_image_format| (format.image_channel_order, format.image_channel_data_type);
        image_format(sample_bytes)
            .is_some_and(|wanted| listed.iter().flatten().any(|format| key(format) == key(&wanted)))
    }

    pub fn image(&self, extent: Extent, sample_bytes: usize) -> Result<Memory> {
        let format = image_format(sample_bytes)
            .expect("images are used only for the formats that are listed");
        // SAFETY: the description is plain data, in which zero means "none".
        let mut description: cl_image_desc = unsafe { std::mem::zeroed() };
        description.image_type = memory::CL_MEM_OBJECT_IMAGE3D;
        [description.image_width, description.image_height, description.image_depth] = extent;
        // SAFETY: both pointers are to live values, and there is no host memory.
        let created = unsafe {
            memory::create_image(
                self.0,
                memory::CL_MEM_READ_ONLY,
                &format,
                &description,
                ptr::null_mut(),
            )
        };
        check("allocate an image", created).map(Memory)
    }

    pub fn build(&self, device: DeviceId, source: &str, options: &str) -> Result<Program> {
        let built = check("load a kernel", program::create_program_with_source(self.0, &[source]))
            .map(Program)?;
        let options = CString::new(options).expect("options are our own text");
        let result =
            program::build_program(built.0, &[device.id()], &options, None, ptr::null_mut());
        check("build a kernel", result).map_err(|error| {
            let log = program::get_program_build_info(
                built.0,
                device.id(),
                program::CL_PROGRAM_BUILD_LOG,
            );
            Error::Device(
                format!("{error}\n{}", log.map(String::from).unwrap_or_default()).trim().into(),
            )
        })?;
        Ok(built)
    }
}

impl Program {
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name).expect("names are our own text");
        check("create a kernel", kernel::create_kernel(self.0, &name)).map(Kernel)
    }
}

impl Kernel {
    /// Sets the memory arguments, and then the `int16` that follows them.
    pub fn set_arguments(&mut self, memories: &[&Memory], numbers: [i32; 16]) -> Result<()> {
        let handles = memories
            .iter()
            .map(|memory| (size_of::<cl_mem>(), ptr::from_ref(&memory.0).cast::<c_void>()));
        for (index, (size, value)) in
            handles.chain([(size_of_val(&numbers), numbers.as_ptr().cast())]).enumerate()
        {
            // SAFETY: `value` points to `size` live bytes, and the driver checks them against the kernel.
            check("set an argument", unsafe {
                kernel::set_kernel_arg(self.0, index as u32, size, value)
            })?;
        }
        Ok(())
    }
}

/// A box within a dense array. Along x, everything is in bytes.
#[derive(Clone, Copy)]
pub struct Region {
    pub origin: Extent,
    pub array: Extent,
}

impl Region {
    fn offset(self) -> usize {
        (self.origin[2] * self.array[1] + self.origin[1]) * self.array[0] + self.origin[0]
    }

    fn pitches(self) -> (usize, usize) {
        (self.array[0], self.array[0] * self.array[1])
    }

    fn end(self, extent: Extent) -> usize {
        Self { origin: std::array::from_fn(|axis| self.origin[axis] + extent[axis] - 1), ..self }
            .offset()
            + 1
    }
}

/// A box that moves between the host and a device.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub host: Region,
    pub device: Region,
    pub extent: Extent,
}

impl Transfer {
    pub fn linear(bytes: usize) -> Self {
        let region = Region { origin: [0; 3], array: [bytes, 1, 1] };
        Self { host: region, device: region, extent: region.array }
    }

    /// The length of a transfer that is one piece on both sides, which drivers move fastest.
    fn contiguous_bytes(self) -> Option<usize> {
        let is_whole = |region: Region| region.array[..2] == self.extent[..2];
        (is_whole(self.host) && is_whole(self.device)).then(|| self.extent.iter().product())
    }
}

fn wait_list(after: Option<&Event>) -> (cl_uint, *const cl_event) {
    after.map_or((0, ptr::null()), |event| (1, &event.0))
}

impl Queue {
    /// Starts a copy to a buffer.
    ///
    /// # Safety
    /// `host` must stay alive and unchanged until the copy is over.
    pub unsafe fn upload(&self, host: &[u8], buffer: &Memory, transfer: Transfer) -> Result<Event> {
        let Transfer { host: from, device: to, extent } = transfer;
        let start = host[from.offset()..from.end(extent)].as_ptr().cast();
        let ((row, plane), (host_row, host_plane)) = (to.pitches(), from.pitches());
        // SAFETY: the box lies within `host`, which the caller keeps; the driver checks its own side.
        let started = unsafe {
            match transfer.contiguous_bytes() {
                Some(bytes) => queue::enqueue_write_buffer(
                    self.0,
                    buffer.0,
                    CL_FALSE,
                    to.offset(),
                    bytes,
                    start,
                    0,
                    ptr::null(),
                ),
                None => queue::enqueue_write_buffer_rect(
                    self.0,
                    buffer.0,
                    CL_FALSE,
                    to.origin.as_ptr(),
                    [0; 3].as_ptr(),
                    extent.as_ptr(),
                    row,
                    plane,
                    host_row,
                    host_plane,
                    start,
                    0,
                    ptr::null(),
                ),
            }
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
        let start = host[from.offset()..from.end(extent)].as_ptr() as *mut c_void;
        let ([origin, extent], (row, plane)) =
            ([to.origin, extent].map(|[x, y, z]| [x / sample_bytes, y, z]), from.pitches());
        // SAFETY: as in `upload`.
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
        let Transfer { host: to, device: from, extent } = transfer;
        let start = host[to.offset()..to.end(extent)].as_mut_ptr().cast();
        let ((row, plane), (host_row, host_plane)) = (from.pitches(), to.pitches());
        // SAFETY: as in `upload`.
        let started = unsafe {
            match transfer.contiguous_bytes() {
                Some(bytes) => queue::enqueue_read_buffer(
                    self.0,
                    buffer.0,
                    CL_FALSE,
                    from.offset(),
                    bytes,
                    start,
                    1,
                    &after.0,
                ),
                None => queue::enqueue_read_buffer_rect(
                    self.0,
                    buffer.0,
                    CL_FALSE,
                    from.origin.as_ptr(),
                    [0; 3].as_ptr(),
                    extent.as_ptr(),
                    row,
                    plane,
                    host_row,
                    host_plane,
                    start,
                    1,
                    &after.0,
                ),
            }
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
        // SAFETY: the three arrays have three dimensions, and the caller vouches for the kernel.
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

    /// The address of a host buffer, until `unmap`.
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
        // SAFETY: the caller's promise.
        let started = unsafe {
            queue::enqueue_unmap_mem_object(self.0, buffer.0, address.cast(), 0, ptr::null())
        };
        check("unpin host memory", started).map(Event)?.wait()
    }

    /// Makes the driver find room for a buffer now, which it would put off until the first use.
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

    /// Nanoseconds on the device's clock. It is an error unless the command has succeeded.
    pub fn time(&self, moment: Moment) -> Result<u64> {
        check("confirm its work", event::get_event_profiling_info(self.0, moment as u32))
            .map(u64::from)
    }
}
