//! A path, or a standard stream.

use std::path::{Path, PathBuf};

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A file, or a folder of slices. The name of an output folder ends in a separator.
    Path(PathBuf),
    /// Standard input or standard output.
    Standard,
}

impl Location {
    /// A word of a command line, where `-` is the standard stream.
    pub fn from_argument(word: impl Into<PathBuf>) -> Self {
        let path = word.into();
        if path.as_os_str() == "-" { Self::Standard } else { Self::Path(path) }
    }

    /// The path, unless this is the standard stream.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            Self::Standard => None,
        }
    }

    /// As an output, whether it is standard output under any of its names.
    pub fn is_standard_output(&self) -> bool {
        const NAMES: [&str; 3] = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
        self.path().is_none_or(|path| NAMES.map(Path::new).contains(&path))
    }
}
