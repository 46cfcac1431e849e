//! Creates a context, and its queues, memory, programs and kernels.

use std::{
    ffi::{CString, c_void},
    ptr,
};

use opencl3::{
    command_queue as queue,
    context::context,
    kernel,
    memory::{self, *},
    program::{self, CL_PROGRAM_BUILD_LOG},
};

use super::{Context, DeviceId, Kernel, Memory, Program, Queue, check};
use crate::{
    error::{Error, Result},
    volume::Extent,
};

fn image_format(sample_bytes: usize) -> Option<cl_image_format> {
    // Images hold integers, because float images may alter NaNs and denormals.
    let channels = [(1, CL_UNSIGNED_INT8), (2, CL_UNSIGNED_INT16), (4, CL_UNSIGNED_INT32)];
    let (_, image_channel_data_type) =
        channels.into_iter().find(|(bytes, _)| *bytes == sample_bytes)?;
    Some(cl_image_format { image_channel_order: CL_R, image_channel_data_type })
}

/// The first errors of a compiler's log, or else its first lines. Each is tidied so that they fit a
/// message of one line.
fn gist(log: &str) -> impl Iterator<Item = String> {
    const MOST_LINES: usize = 3;
    let is_error = |line: &str| line.to_lowercase().contains("error");
    let has_errors = is_error(log);
    log.lines()
        .filter(move |line| is_error(line) == has_errors)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .filter(|line| !line.is_empty())
        .take(MOST_LINES)
}

impl Context {
    pub fn new(device: DeviceId) -> Result<Self> {
        let created = context::create_context(&[device.id()], ptr::null(), None, ptr::null_mut());
        check("open the device", created).map(Self)
    }

    /// An in-order queue that times its commands.
    pub fn queue(&self, device: DeviceId) -> Result<Queue> {
        // SAFETY: the device is this context's.
        let created = unsafe {
            queue::create_command_queue(self.0, device.id(), queue::CL_QUEUE_PROFILING_ENABLE)
        };
        check("create a queue", created).map(Queue)
    }

    fn create_buffer(&self, flags: cl_mem_flags, bytes: usize, from: *const u8) -> Result<Memory> {
        // SAFETY: `from` is null, or `bytes` long and only read.
        let created =
            unsafe { memory::create_buffer(self.0, flags, bytes.max(1), from as *mut c_void) };
        check(&format!("allocate {bytes} bytes"), created).map(Memory)
    }

    pub fn buffer(&self, bytes: usize) -> Result<Memory> {
        self.create_buffer(CL_MEM_READ_WRITE, bytes, ptr::null())
    }

    pub fn host_buffer(&self, bytes: usize) -> Result<Memory> {
        self.create_buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, ptr::null())
    }

    pub fn constants(&self, words: &[u32]) -> Result<Memory> {
        let bytes: &[u8] = bytemuck::cast_slice(if words.is_empty() { &[0] } else { words });
        self.create_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, bytes.len(), bytes.as_ptr())
    }

    pub fn has_images_of(&self, sample_bytes: usize) -> bool {
        let listed =
            memory::get_supported_image_formats(self.0, CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE3D);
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
        description.image_type = CL_MEM_OBJECT_IMAGE3D;
        [description.image_width, description.image_height, description.image_depth] = extent;
        // SAFETY: both pointers are to live values, and there is no host memory.
        let created = unsafe {
            memory::create_image(self.0, CL_MEM_READ_ONLY, &format, &description, ptr::null_mut())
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
            let log = program::get_program_build_info(built.0, device.id(), CL_PROGRAM_BUILD_LOG);
            let mut message = error.cause();
            gist(&log.map(String::from).unwrap_or_default())
                .for_each(|line| message.push(format!("; {line}")));
            Error::device(message)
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
    /// The most work items in a group of this kernel, and the bytes of local memory that the kernel
    /// takes.
    pub fn limits(&self, device: DeviceId) -> Result<(usize, usize)> {
        let ask = |name| {
            let answer = kernel::get_kernel_work_group_info(self.0, device.id(), name);
            check("ask for a kernel's limits", answer)
        };
        let items = ask(kernel::CL_KERNEL_WORK_GROUP_SIZE)?.into();
        Ok((items, u64::from(ask(kernel::CL_KERNEL_LOCAL_MEM_SIZE)?) as usize))
    }

    /// Sets the memory arguments, and then the `int16` that follows them.
    pub fn set_arguments(&mut self, memories: &[&Memory], numbers: [i32; 16]) -> Result<()> {
        let handles = memories.iter().map(|it| (size_of::<cl_mem>(), ptr::from_ref(&it.0).cast()));
        let arguments = handles.chain([(size_of_val(&numbers), numbers.as_ptr().cast::<c_void>())]);
        for (index, (size, value)) in arguments.enumerate() {
            // SAFETY: `value` points to `size` live bytes, and the driver checks them against the
            // kernel.
            check("set an argument", unsafe {
                kernel::set_kernel_arg(self.0, index as u32, size, value)
            })?;
        }
        Ok(())
    }
}
