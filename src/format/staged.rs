//! An output that appears under its name only when it is whole.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::fault::InFile;
use crate::error::{Error, Result};

/// The temporary files and folders of this process; `None` once they were removed for an exit.
static TEMPORARIES: Mutex<Option<Vec<PathBuf>>> = Mutex::new(Some(Vec::new()));

fn temporaries() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    TEMPORARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // A slice that another thread is creating can make the first attempt on a folder fail.
    let _ = fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .or_else(|_| fs::remove_dir_all(path));
}

/// Removes every unfinished output, for a process about to exit. Any thread may call it; after it,
/// starting or finishing an output fails with [`Error::Interrupted`].
pub fn remove_temporary_files() {
    let mut temporaries = temporaries();
    temporaries.take().into_iter().flatten().for_each(|path| remove(&path));
}

/// A hidden file or folder that is removed when this is dropped.
pub(super) struct Temporary(PathBuf);

impl Temporary {
    /// Makes it in `folder` with `make`, which must fail if the path exists.
    pub fn create<T>(
        folder: &Path,
        output: &Path,
        make: impl FnMut(&Path) -> io::Result<T>,
    ) -> Result<(Self, T)> {
        let mut temporaries = temporaries();
        let paths = temporaries.as_mut().ok_or(Error::Interrupted)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(".volfilter-").suffix(".tmp").disable_cleanup(true);
        let (made, path) = builder.make_in(folder, make).in_file(output)?.into_parts();
        paths.push(path.to_path_buf());
        Ok((Self(path.to_path_buf()), made))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs the renames that publish it; an interrupt comes wholly before or after them.
    pub fn publish(self, renames: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let temporaries = temporaries();
        if temporaries.is_some() { renames(&self.0) } else { Err(Error::Interrupted) }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(paths) = temporaries().as_mut() {
            remove(&self.0);
            paths.retain(|path| *path != self.0);
        }
    }
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that a rename must replace for `path` to change; `None` for what is written in place:
/// pipes, devices and open descriptors such as `/dev/stdout`.
pub(super) fn replaceable(path: &Path) -> Option<PathBuf> {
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
    // Opening it reports the loop.
    None
}

pub(super) fn already_exists(path: &Path) -> Error {
    Error::file(path, "it exists already; use --force to replace it")
}

/// A file being written. Dropped before `commit`, it leaves nothing, and an older file whole.
pub struct Staged {
    file: File,
    name: PathBuf,
    can_seek: bool,
    rename: Option<Rename>,
}

struct Rename {
    from: Temporary,
    to: PathBuf,
    replace: bool,
}

impl Staged {
    /// The refusals of `create` that can be known without writing.
    pub fn check(path: &Path, replace: bool) -> Result<()> {
        let Some(to) = replaceable(path) else { return Ok(()) };
        if to.is_dir() {
            return Err(Error::file(path, "it is a folder"));
        }
        if !replace && to.exists() {
            return Err(already_exists(path));
        }
        parent_of(&to).metadata().map(drop).in_file(path)
    }

    /// Starts the file. Links are followed; pipes and devices are written to and never replaced.
    pub fn create(path: &Path, replace: bool) -> Result<Self> {
        let Some(to) = replaceable(path) else {
            let file = File::options().append(true).open(path).in_file(path)?;
            return Ok(Self { file, name: path.to_owned(), can_seek: false, rename: None });
        };
        Self::check(path, replace)?;
        let (from, file) = Temporary::create(parent_of(&to), path, |path| File::create_new(path))?;
        let rename = Some(Rename { from, to, replace });
        Ok(Self { file, name: path.to_owned(), can_seek: true, rename })
    }

    /// Standard output, unbuffered.
    pub fn standard_output() -> Result<Self> {
        let name = PathBuf::from("standard output");
        let file = duplicate(io::stdout()).in_file(&name)?;
        Ok(Self { file, name, can_seek: false, rename: None })
    }

    /// A new file that is staged in some other way, and is called `name` in messages.
    pub(super) fn from_file(file: File, name: PathBuf) -> Self {
        Self { file, name, can_seek: true, rename: None }
    }

    pub(super) fn name(&self) -> &Path {
        &self.name
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn can_seek(&self) -> bool {
        self.can_seek
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Allocates the file's blocks in one go, where that is known to pay. On ext4 (2 cores of an AMD
    /// EPYC) writing 256 MiB took a quarter less processor time, and the rename over an older file
    /// no longer waited for the disk.
    #[cfg(target_os = "linux")]
    pub(super) fn reserve(&self, bytes: u64) {
        const EXT4: u64 = 0xef53;
        const WORTHWHILE: u64 = 1 << 20;
        let pays = |disk: rustix::fs::StatFs| {
            // A header in a pipe may lie, and must not fill the disk.
            disk.f_type as u64 == EXT4 && bytes / (disk.f_bsize as u64).max(1) < disk.f_bavail / 2
        };
        if self.can_seek && bytes >= WORTHWHILE && rustix::fs::fstatfs(&self.file).is_ok_and(pays) {
            // If this fails, the writes will say why.
            let _ =
                rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes);
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn reserve(&self, _bytes: u64) {}

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        let Self { file, name, rename, .. } = self;
        drop(file);
        let Some(Rename { from, to, replace }) = rename else { return Ok(()) };
        from.publish(|from| {
            if !replace && to.exists() {
                return Err(already_exists(&name));
            }
            fs::rename(from, &to).in_file(&name)
        })
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A standard stream as a plain file, without the standard library's line buffer.
#[cfg(unix)]
pub(super) fn duplicate(stream: impl std::os::fd::AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

#[cfg(windows)]
pub(super) fn duplicate(stream: impl std::os::windows::io::AsHandle) -> io::Result<File> {
    Ok(stream.as_handle().try_clone_to_owned()?.into())
}
