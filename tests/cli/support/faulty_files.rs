//! A library for `LD_PRELOAD` that numbers the calls which change files in the working folder.
//!
//! It appends each to the file `CALL_LOG`. The call numbered in `FAIL_CALL` fails, and with
//! `FAIL_ONWARDS` all later ones too. At `KILL_CALL` the process is killed. With `RIVAL`, a file of
//! that name appears just before the first rename. At `TERM_CALL` it is asked to terminate.
//! With `UNSUPPORTED`, every sync and every rename with flags fails as on a network share.
#![allow(clippy::missing_safety_doc)]

use std::{
    cell::Cell,
    env,
    ffi::{CStr, c_char, c_void},
    fs::{self, File},
    io::Write,
    sync::Mutex,
};

const EIO: i32 = 5;
const ENOTSUP: i32 = 95;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
const F_GETFL: i32 = 3;
const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn __errno_location() -> *mut i32;
    safe fn raise(signal: i32) -> i32;
    safe fn kill(process: i32, signal: i32) -> i32;
    safe fn fcntl(descriptor: i32, command: i32) -> i32;
}

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// The name of an open file, relative to the working folder if it lies there.
fn opened(descriptor: i32) -> Option<String> {
    let path = fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
    Some(path.strip_prefix(env::current_dir().ok()?).ok()?.display().to_string())
}

fn written(descriptor: i32) -> Option<String> {
    opened(descriptor).filter(|_| fcntl(descriptor, F_GETFL) & 3 != 0)
}

fn named(path: *const c_char) -> Option<String> {
    // SAFETY: the caller of the intercepted function passes a C string.
    let path = std::path::absolute(unsafe { CStr::from_ptr(path) }.to_str().ok()?).ok()?;
    Some(path.strip_prefix(env::current_dir().ok()?).ok()?.display().to_string())
}

fn fails(kind: &str, subject: impl FnOnce() -> Option<String>) -> bool {
    static CALLS: Mutex<usize> = Mutex::new(0);
    if IS_INSIDE.replace(true) {
        return false;
    }
    // A lock file holds no data.
    let fails = subject().filter(|it| !it.contains(".lock")).is_some_and(|subject| {
        let mut calls = CALLS.lock().unwrap();
        let number = |name| env::var(name).map_or(usize::MAX, |text| text.parse().unwrap());
        if let Ok(log) = env::var("CALL_LOG") {
            let mut log = File::options().append(true).create(true).open(log).unwrap();
            writeln!(log, "{kind} {subject}").unwrap();
        }
        if let (Ok(rival), "rename") = (env::var("RIVAL"), kind) {
            let _ = File::create_new(rival).and_then(|mut file| file.write_all(b"rival"));
        }
        if *calls == number("KILL_CALL") {
            raise(SIGKILL);
        }
        if *calls == number("TERM_CALL") {
            kill(std::process::id() as i32, SIGTERM);
            // So that the signal is seen while this call is under way.
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        let late = *calls > number("FAIL_CALL") && env::var("FAIL_ONWARDS").is_ok();
        *calls += 1;
        *calls - 1 == number("FAIL_CALL") || late
    });
    IS_INSIDE.set(false);
    fails
}

macro_rules! intercept {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty: $kind:literal $subject:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the real function has this signature, and gets the caller's arguments.
            unsafe {
                let is_special = matches!(stringify!($name), "fsync" | "renameat2");
                if is_special && env::var_os("UNSUPPORTED").is_some() {
                    *__errno_location() = ENOTSUP;
                    return -1;
                }
                if fails($kind, || $subject) {
                    *__errno_location() = EIO;
                    return -1;
                }
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<*mut c_void, extern "C" fn($($type),*) -> $result>(real)($($argument),*)
            }
        }
    )*};
}

type Name = *const c_char;

intercept! {
    write(file: i32, bytes: *const c_void, count: usize) -> isize: "write" written(file);
    pwrite64(file: i32, bytes: *const c_void, count: usize, at: i64) -> isize: "write" written(file);
    close(file: i32) -> i32: "close" written(file);
    fsync(file: i32) -> i32: "sync" opened(file);
    rename(from: Name, to: Name) -> i32: "rename" Some(named(from)? + " " + &named(to)?);
    renameat2(at: i32, from: Name, to_at: i32, to: Name, flags: u32) -> i32:
        "rename" Some(named(from)? + " " + &named(to)?);
    unlink(path: Name) -> i32: "unlink" named(path).filter(|name| !name.ends_with(".tmp"));
    unlinkat(at: i32, path: Name, flags: i32) -> i32:
        "unlink" opened(at).filter(|folder| folder.contains("unfinished"));
}
