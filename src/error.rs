//! The library's one error type. Each kind maps to one exit status of the command.

use std::path::{Path, PathBuf};

use crate::message::Message;

/// Why a job was not done.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file, as the caller named it.
        path: PathBuf,
        /// The system's answer.
        cause: std::io::Error,
    },
    /// A file is damaged, or of a kind that cannot be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file, as the caller named it.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The voxels do not suit the job, such as a NaN where none is allowed.
    #[error("{0}")]
    Data(String),
    /// The filter or the options are wrong.
    #[error("{0}")]
    Usage(String),
    /// A compute device is missing or failed.
    #[error("{0}")]
    Device(String),
    /// The caller asked for the job to stop.
    #[error("interrupted")]
    Interrupted,
    /// The library's own form of the errors above, before a front end has worded it. The Rust API
    /// never returns it.
    #[doc(hidden)]
    #[error("{}", self.message())]
    Unworded(ErrorKind, Message),
}

/// What went wrong, apart from the words for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The system refused to read or write this file, or its content is damaged or unsupported.
    File(PathBuf),
    /// This output is there already, and may not be replaced.
    Exists(PathBuf),
    Data,
    Usage,
    Device,
    Interrupted,
}

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn file(path: &Path, cause: impl Into<Message>) -> Self {
        Self::Unworded(ErrorKind::File(path.to_owned()), cause.into())
    }

    pub(crate) fn exists(path: &Path, cause: impl Into<Message>) -> Self {
        Self::Unworded(ErrorKind::Exists(path.to_owned()), cause.into())
    }

    pub(crate) fn data(cause: impl Into<Message>) -> Self {
        Self::Unworded(ErrorKind::Data, cause.into())
    }

    pub(crate) fn usage(cause: impl Into<Message>) -> Self {
        Self::Unworded(ErrorKind::Usage, cause.into())
    }

    pub(crate) fn device(cause: impl Into<Message>) -> Self {
        Self::Unworded(ErrorKind::Device, cause.into())
    }

    #[doc(hidden)]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { path, .. } | Self::File { path, .. } => ErrorKind::File(path.clone()),
            Self::Data(_) => ErrorKind::Data,
            Self::Usage(_) => ErrorKind::Usage,
            Self::Device(_) => ErrorKind::Device,
            Self::Interrupted => ErrorKind::Interrupted,
            Self::Unworded(kind, _) => kind.clone(),
        }
    }

    /// Returns what went wrong, without the name of the file.
    #[doc(hidden)]
    pub fn cause(&self) -> Message {
        match self {
            Self::Io { cause, .. } => cause.to_string().into(),
            Self::File { cause, .. } => cause.as_str().into(),
            Self::Unworded(_, cause) => cause.clone(),
            _ => self.to_string().into(),
        }
    }

    /// Returns the cause, after the name of the file if there is one.
    #[doc(hidden)]
    pub fn message(&self) -> Message {
        match self.kind() {
            ErrorKind::File(path) | ErrorKind::Exists(path) => {
                crate::message::message!(format!("{}: ", path.display()), self.cause())
            }
            _ => self.cause(),
        }
    }
}
