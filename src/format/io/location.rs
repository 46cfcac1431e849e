//! A path, or a standard stream.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A file, or a folder of slices. The name of an output folder ends in a separator.
    Path(PathBuf),
    /// Standard input or standard output.
    Standard,
}

impl Location {
    /// Converts an argument of a command, where `-` means the standard stream.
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

    /// Returns the name to use in messages. `standard` is the name of the standard stream.
    pub fn name(&self, standard: &str) -> String {
        self.path().map_or(standard.into(), |path| path.display().to_string())
    }

    /// Whether writing here goes to standard output, under any of its names.
    pub fn is_standard_output(&self) -> bool {
        const NAMES: [&str; 3] = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
        self.path().is_none_or(|path| NAMES.map(Path::new).contains(&path))
    }
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows links to the file that a rename must replace for `path` to change. Returns `None` for
/// what is written in place: pipes, devices and open descriptors such as `/dev/stdout`.
pub fn replaceable(path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 40;
    if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return None;
    }
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let holds_descriptors = |folder: PathBuf| {
            folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd")
        };
        if parent_of(&path).canonicalize().is_ok_and(holds_descriptors) {
            return None;
        }
        match fs::read_link(&path) {
            Ok(next) => path = parent_of(&path).join(next),
            Err(_) => return Some(path),
        }
    }
    // The links form a loop, which opening the path will report.
    None
}

/// Returns the path of an output without a final separator, and with links followed.
pub fn resolved(output: &Path) -> PathBuf {
    let bare = output.components().as_path();
    replaceable(bare).unwrap_or(bare.to_owned())
}

/// Opens a standard stream as a plain file, without the standard library's line buffer.
#[cfg(unix)]
pub fn duplicate(stream: impl std::os::fd::AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

#[cfg(windows)]
pub fn duplicate(stream: impl std::os::windows::io::AsHandle) -> io::Result<File> {
    Ok(stream.as_handle().try_clone_to_owned()?.into())
}
