//! An OpenCL library that passes every call to the real one, but fails the call numbered in
//! `FAIL_CALL`, and with `FAIL_ONWARDS` all later ones too. It passes every device off as a large
//! GPU, and appends the name of each call to the file `CALL_LOG`.
//!
//! | variable | the device |
//! | --- | --- |
//! | `IMAGE_SIZE` | has 3D images of this size along each axis |
//! | `ITEM_SIZES` | allows this many work items along each axis, as in `1024 1 1` |
//! | `KERNEL_GROUP` | builds kernels that allow this many work items |
//! | `LOCAL_OVERHEAD` | adds this many bytes of local memory to each kernel, and has 32 KiB |
//! | `GPUS` | has this vendor, compute units and clock; three numbers for each device |
//! | `VERSION` | has this OpenCL version |
//! | `BUILD_OPTION` | builds with this option too |
//! | `MISCOMPILE` | reads `old=>new` as a replacement to make in each source |
//!
//! The tests compile it on its own, and name it in `OPENCL_DYLIB_PATH`.
#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::{
    env,
    ffi::{CStr, CString, c_char, c_void},
    fs::File,
    io::Write,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

const OUT_OF_RESOURCES: i32 = -5;
const INVALID_WORK_GROUP_SIZE: isize = -54;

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

fn numbers(variable: &str) -> Option<Vec<usize>> {
    Some(env::var(variable).ok()?.split(' ').map(|word| word.parse().unwrap()).collect())
}

/// Devices are numbered as they are first asked about.
fn number_of(device: usize) -> usize {
    static SEEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let mut seen = SEEN.lock().unwrap();
    if !seen.contains(&device) {
        seen.push(device);
    }
    seen.iter().position(|&known| known == device).unwrap()
}

unsafe fn disguise(device: usize, what: u32, value: *mut u8) {
    // SAFETY: the real library has just written an answer of this size there.
    let put = |bytes: &[u8]| unsafe { value.copy_from(bytes.as_ptr(), bytes.len()) };
    let gpu =
        numbers("GPUS").map_or(vec![0x10de, 100, 1000], |all| all[3 * number_of(device)..].into());
    let put_sizes = |variable| {
        let sizes = numbers(variable).unwrap_or_default();
        put(&sizes.iter().flat_map(|size| size.to_ne_bytes()).collect::<Vec<_>>());
    };
    match what {
        0x1000 => put(&4u64.to_ne_bytes()), // The type is GPU.
        0x1001 => put(&(gpu[0] as u32).to_ne_bytes()),
        0x1002 => put(&(gpu[1] as u32).to_ne_bytes()),
        0x100c => put(&(gpu[2] as u32).to_ne_bytes()),
        0x1005 => put_sizes("ITEM_SIZES"),
        0x1013..=0x1015 => put_sizes("IMAGE_SIZE"),
        0x1023 if numbers("LOCAL_OVERHEAD").is_some() => put(&(32u64 << 10).to_ne_bytes()),
        0x102f => {
            put(env::var("VERSION").map_or(String::new(), |it| format!("OpenCL {it}")).as_bytes())
        }
        0x1035 => put(&0u32.to_ne_bytes()), // Its memory is its own.
        _ => {}
    }
}

fn allows(group: [usize; 3]) -> bool {
    numbers("KERNEL_GROUP").is_none_or(|most| group.iter().product::<usize>() <= most[0])
        && numbers("ITEM_SIZES").is_none_or(|most| (0..3).all(|axis| group[axis] <= most[axis]))
}

fn miscompiled(source: &[u8]) -> CString {
    let source = String::from_utf8_lossy(source);
    let fault = env::var("MISCOMPILE").unwrap_or("=>".into());
    let (old, new) = fault.split_once("=>").unwrap();
    CString::new(source.replace(old, new)).unwrap()
}

/// Every argument of these calls is an integer or a pointer, and so fits a `usize`.
/// Statements in brackets run before the call, and a block after it.
macro_rules! forward {
    ($($name:ident($($argument:ident)*) $(-> $error:ident)? $([$($first:tt)*])? $($then:block)?;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: usize,)* $($error: *mut i32)?) -> isize {
            // SAFETY: the real function has this signature, and the caller's pointers are valid.
            unsafe {
                let Some(function) = real(stringify!($name)) else { return forward!(@fail $($error)?) };
                let function: extern "C" fn($($argument: usize,)* $($error: *mut i32)?) -> isize = std::mem::transmute(function);
                $($($first)*)?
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
        if value != 0 { disguise(device, what as u32, value as *mut u8) }
    };
    clCreateContext(a b c d e) -> error;
    clCreateCommandQueue(a b c) -> error;
    clCreateBuffer(a b c d) -> error;
    clCreateImage(a b c d e) -> error;
    clGetSupportedImageFormats(a b c d e f);
    clCreateProgramWithSource(a b texts lengths) -> error [
        let source = miscompiled(std::slice::from_raw_parts(*(texts as *const *const u8), *(lengths as *const usize)));
        let list = [source.as_ptr()];
        let (texts, lengths) = (list.as_ptr() as usize, 0);
    ];
    clBuildProgram(a b c options e f) [
        let given = CStr::from_ptr(options as *const c_char).to_string_lossy();
        let all = CString::new(format!("{given} {}", env::var("BUILD_OPTION").unwrap_or_default())).unwrap();
        let options = all.as_ptr() as usize;
    ];
    clGetKernelWorkGroupInfo(a b what d value f) {
        match (what as u32, numbers("KERNEL_GROUP"), numbers("LOCAL_OVERHEAD")) {
            (0x11b0, Some(most), _) => *(value as *mut usize) = most[0],
            (0x11b2, _, Some(more)) => *(value as *mut usize) += more[0],
            _ => {}
        }
    };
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
    clEnqueueNDRangeKernel(a b c d e group g h i) [
        if !allows(*(group as *const [usize; 3])) { return INVALID_WORK_GROUP_SIZE }
    ];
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
