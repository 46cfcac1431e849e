//! Ends the process promptly on Ctrl-C or termination, leaving no temporary file.

use super::status::INTERRUPTED;

/// A signal may find the run blocked on a pipe or in a driver, so this does not wait for it.
fn abandon_run() -> ! {
    super::terminal::clear_progress();
    volfilter::internal::remove_temporary_files();
    exit_at_once(INTERRUPTED.into())
}

/// Skips the exit handlers of OpenCL drivers, which can hang or crash while their queues are busy.
#[cfg(unix)]
fn exit_at_once(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

#[cfg(not(unix))]
use std::process::exit as exit_at_once;

/// Call this before any thread starts. The signals are blocked and awaited, as a handler would be
/// replaced by those that some OpenCL compilers install.
#[cfg(unix)]
pub fn watch() {
    use std::{mem::zeroed, ptr::null_mut};

    // SAFETY: all zeros is a valid `sigset_t`, and each call gets a pointer to that live local.
    let signals = unsafe {
        let mut signals: libc::sigset_t = zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGINT);
        libc::sigaddset(&mut signals, libc::SIGTERM);
        // `nohup` asks that a hang-up be ignored.
        if libc::signal(libc::SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            libc::sigaddset(&mut signals, libc::SIGHUP);
        }
        signals
    };
    let mask = |how, signals: &libc::sigset_t| {
        // SAFETY: the set is initialised, and the old mask may be null.
        unsafe { libc::pthread_sigmask(how, signals, null_mut()) }
    };
    let mut blocked = signals;
    // A write past `ulimit -f` then fails like any other, instead of killing the process.
    // SAFETY: the set is initialised.
    unsafe { libc::sigaddset(&mut blocked, libc::SIGXFSZ) };
    mask(libc::SIG_BLOCK, &blocked);

    let watcher = std::thread::Builder::new().name("signals".into()).spawn(move || {
        // SAFETY: the set is initialised, and the number goes to a live temporary.
        while unsafe { libc::sigwait(&signals, &mut 0) } != 0 {}
        abandon_run()
    });
    if watcher.is_err() {
        mask(libc::SIG_UNBLOCK, &signals);
    }
}

#[cfg(not(unix))]
pub fn watch() {
    // Without the handler, Ctrl-C still ends the process.
    let _ = ctrlc::set_handler(|| abandon_run());
}
