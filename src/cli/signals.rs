//! Ends the process promptly on Ctrl-C or termination, leaving no temporary file.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::status::INTERRUPTED;

static OUTPUTS: AtomicUsize = AtomicUsize::new(1);

/// Sets how many outputs the command writes. The default is one.
pub fn expect_outputs(count: usize) {
    OUTPUTS.store(count, Relaxed);
}

/// Call this when a file of a batch is skipped or fails.
pub fn expect_one_less() {
    OUTPUTS.fetch_sub(1, Relaxed);
}

/// Deletes the unfinished outputs, and tells whether the process should exit now. It does not wait
/// for the job, which may be blocked on a pipe or in a driver. If all outputs are already whole,
/// the first signal lets the job write its records and exit with its own status.
fn abandon_run() -> bool {
    let abandons = volfilter::internal::abandon_outputs(OUTPUTS.swap(usize::MAX, Relaxed));
    if abandons {
        super::terminal::clear_progress();
    }
    abandons
}

/// Waits for one of the signals, and tells whether it was Ctrl-C at a terminal.
#[cfg(target_os = "linux")]
fn wait_for(signals: &libc::sigset_t) -> bool {
    // SAFETY: all zeros is a valid `siginfo_t`, and both pointers are to live values.
    unsafe {
        let mut found: libc::siginfo_t = std::mem::zeroed();
        while libc::sigwaitinfo(signals, &mut found) < 0 {}
        (found.si_signo, found.si_code) == (libc::SIGINT, libc::SI_KERNEL)
    }
}

#[cfg(all(unix, not(target_os = "linux")))]
fn wait_for(signals: &libc::sigset_t) -> bool {
    // SAFETY: the set is initialised, and the number goes to a live temporary.
    while unsafe { libc::sigwait(signals, &mut 0) } != 0 {}
    false
}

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
        let mut is_ctrl_c = wait_for(&signals);
        while !abandon_run() {
            is_ctrl_c = wait_for(&signals);
        }
        // A shell leaves its loop only if the command dies of the Ctrl-C. It shows the same status.
        if is_ctrl_c {
            // SAFETY: neither call has preconditions. The signal arrives once it is unblocked.
            unsafe { (libc::signal(libc::SIGINT, libc::SIG_DFL), libc::raise(libc::SIGINT)) };
            mask(libc::SIG_UNBLOCK, &signals);
        }
        // This skips the exit handlers of OpenCL drivers, which can hang while their queues are
        // busy.
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(INTERRUPTED.into()) }
    });
    if watcher.is_err() {
        mask(libc::SIG_UNBLOCK, &signals);
    }
}

#[cfg(not(unix))]
pub fn watch() {
    // Without the handler, Ctrl-C still ends the process.
    let _ = ctrlc::set_handler(|| {
        if abandon_run() {
            std::process::exit(INTERRUPTED.into())
        }
    });
}
