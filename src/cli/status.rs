//! The exit status of each kind of failure.

use std::io::ErrorKind;

use volfilter::Error;

pub const DONE: u8 = 0;
pub const FILE_OR_DATA: u8 = 1;
pub const USAGE: u8 = 2;
pub const DEVICE: u8 = 3;
pub const INTERRUPTED: u8 = 130;

pub fn of(error: &anyhow::Error) -> u8 {
    let io_error = match error.downcast_ref() {
        Some(Error::Usage(_)) => return USAGE,
        Some(Error::Device(_)) => return DEVICE,
        Some(Error::Interrupted) => return INTERRUPTED,
        Some(Error::Io { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<std::io::Error>(),
    };
    // A reader such as `head` has taken all that it wants.
    if io_error.is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) { DONE } else { FILE_OR_DATA }
}
