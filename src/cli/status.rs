//! The exit status of each kind of failure.

use std::io::ErrorKind;

use volfilter::Error;

pub const DONE: u8 = 0;
pub const FILE_OR_DATA: u8 = 1;
pub const USAGE: u8 = 2;
pub const DEVICE: u8 = 3;
pub const INTERRUPTED: u8 = 130;

pub fn of(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Error::Usage(_)) => USAGE,
        Some(Error::Device(_)) => DEVICE,
        Some(Error::Interrupted) => INTERRUPTED,
        // A reader such as `head` has taken all that it wants.
        Some(Error::Io { cause, .. }) if cause.kind() == ErrorKind::BrokenPipe => DONE,
        _ => FILE_OR_DATA,
    }
}
