//! An OpenCL library that passes every call to the real one, but fails the call numbered in
//! `FAIL_CALL`, and with `FAIL_ONWARDS` all later ones too. It passes every device off as a large
//! GPU, and appends the name of each call to the file `CALL_LOG`.
//!
//! The tests compile it on its own, and name it in `OPENCL_DYLIB_PATH`.
#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::{
    env,
    ffi::{c_char, c_void},
    fs::File,
    io::Write,
    sync::atomic::{AtomicUsize, Ordering},
};

const OUT_OF_RESOURCES: i32 = -5;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// The real function, unless this call is to fail.
fn real(name: &str) -> Option<*mut c_void> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let number = CALLS.fetch_add(1, Ordering::SeqCst);
    if let Ok(log) = env::var("CALL_LOG") {
        let mut log = File::options().append(true).create(true).open(log).unwrap();
        log.write_all(format!("{name}\n").as_bytes()).unwrap();
    }
    let failing = env::var("FAIL_CALL").map_or(usize::MAX, |text| text.parse().unwrap());
    // A lost device has no work left running. This one has, so it must still be waited for.
    let stays_lost = env::var("FAIL_ONWARDS").is_ok() && name != "clFinish";
    // SAFETY: both names end in a zero byte.
    let find = || unsafe {
        dlsym(dlopen(c"libOpenCL.so.1".as_ptr(), 2), format!("{name}\0").as_ptr().cast())
    };
    (number != failing && !(number > failing && stays_lost)).then(find)
}

/// Every argument of these calls is an integer or a pointer, and so fits a `usize`.
macro_rules! forward {
    ($($name:ident($($argument:ident)*) $(-> $error:ident)? $($then:block)?;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: usize,)* $($error: *mut i32)?) -> isize {
            // SAFETY: the real function has this signature, and the caller's pointers are valid.
            unsafe {
                let Some(function) = real(stringify!($name)) else { return forward!(@fail $($error)?) };
                let function: extern "C" fn($($argument: usize,)* $($error: *mut i32)?) -> isize = std::mem::transmute(function);
                let result = function($($argument,)* $($error)?);
                $($then)?
                result
            }
        }
    )*};
    (@fail) => { OUT_OF_RESOURCES as isize };
    (@fail $error:ident) => {{ *$error = OUT_OF_RESOURCES; 0 }};
}

forward! {
    clGetPlatformIDs(a b c);
    clGetPlatformInfo(a b c d e);
    clGetDeviceIDs(a b c d e);
    clGetDeviceInfo(device what size value returned) {
        match what as u32 {
            _ if value == 0 => {}
            0x1000 => *(value as *mut u64) = 4, // The type is GPU.
            0x1002 => *(value as *mut u32) = 100, // The compute units.
            0x1035 => *(value as *mut u32) = 0, // Its memory is its own.
            _ => {}
        }
    };
    clCreateContext(a b c d e) -> error;
    clCreateCommandQueue(a b c) -> error;
    clCreateBuffer(a b c d) -> error;
    clCreateImage(a b c d e) -> error;
    clGetSupportedImageFormats(a b c d e f);
    clCreateProgramWithSource(a b c d) -> error;
    clBuildProgram(a b c d e f);
    clGetProgramBuildInfo(a b c d e f);
    clCreateKernel(a b) -> error;
    clSetKernelArg(a b c d);
    clEnqueueWriteBuffer(a b c d e f g h i);
    clEnqueueReadBuffer(a b c d e f g h i);
    clEnqueueWriteBufferRect(a b c d e f g h i j k l m n);
    clEnqueueReadBufferRect(a b c d e f g h i j k l m n);
    clEnqueueWriteImage(a b c d e f g h i j k);
    clEnqueueMapBuffer(a b c d e f g h i) -> error;
    clEnqueueUnmapMemObject(a b c d e f);
    clEnqueueNDRangeKernel(a b c d e f g h i);
    clEnqueueMigrateMemObjects(a b c d e f g);
    clFlush(a);
    clFinish(a);
    clWaitForEvents(a b);
    clGetEventProfilingInfo(a b c d e);
    clReleaseEvent(a);
    clReleaseKernel(a);
    clReleaseProgram(a);
    clReleaseMemObject(a);
    clReleaseCommandQueue(a);
    clReleaseContext(a);
}
