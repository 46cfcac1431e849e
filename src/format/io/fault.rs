//! Inside this layer every failure is an `io::Error`; the file's name is added on the way out.

use std::{io, path::Path};

use crate::{
    error::{Error, Result},
    message::Message,
};

/// Returns from the function with a cause that lies in the file's content. It takes the arguments
/// of `format!`, or one `message!` if the cause mentions an option.
macro_rules! refuse {
    (message!$parts:tt $(,)?) => {
        return Err($crate::format::io::fault::refusal($crate::message::message!$parts))
    };
    ($($cause:tt)*) => {
        return Err($crate::format::io::fault::refusal(format!($($cause)*)))
    };
}
pub(crate) use refuse;

pub fn refusal(cause: impl Into<Message>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// Returns the message of a refusal, or the text of any other error.
pub fn cause_of(error: &io::Error) -> Message {
    let refusal = error.get_ref().and_then(|inner| inner.downcast_ref::<Message>());
    refusal.cloned().unwrap_or_else(|| error.to_string().into())
}

pub trait InFile<T> {
    /// Names the file in which the failure happened.
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T> InFile<T> for io::Result<T> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Error::file(path, cause_of(&error)),
            io::ErrorKind::UnexpectedEof => {
                Error::file(path, "it is truncated: the data ends sooner than it should")
            }
            _ => Error::io(path, error),
        })
    }
}
