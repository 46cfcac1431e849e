//! Inside this layer every failure is an `io::Error`; the file's name is added on the way out.

use std::{io, path::Path};

use crate::error::{Error, Result};

/// Returns from the function with a cause that lies in the file's content.
macro_rules! refuse {
    ($($cause:tt)*) => {
        return Err($crate::format::io::fault::refusal(format!($($cause)*)))
    };
}
pub(crate) use refuse;

pub fn refusal(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

pub trait InFile<T> {
    /// Names the file in which the failure happened.
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T> InFile<T> for io::Result<T> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Error::file(path, error.to_string()),
            io::ErrorKind::UnexpectedEof => {
                Error::file(path, "it is truncated: the data ends sooner than it should")
            }
            _ => Error::io(path, error),
        })
    }
}
