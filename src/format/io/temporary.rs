//! Hidden files and folders that hold unfinished outputs, and their removal on a signal.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError, RwLock, RwLockReadGuard,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{fault::InFile, parallel::lock};
use crate::error::{Error, Result};

/// Starts the name of every hidden file that this program makes.
pub const HIDDEN_PREFIX: &str = ".volfilter-";

static TEMPORARIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static IS_EXITING: RwLock<bool> = RwLock::new(false);
static COMMITS: AtomicUsize = AtomicUsize::new(0);

fn remove(path: &Path) {
    // A slice that another thread is creating can make the first attempt on a folder fail.
    let _ = fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .or_else(|_| fs::remove_dir_all(path));
}

/// Removes every unfinished output, for a process about to exit. Any thread may call it; after it,
/// starting or finishing an output fails with [`Error::Interrupted`].
///
/// If all the `expected` outputs already have their names, this does nothing and returns false.
pub fn abandon_outputs(expected: usize) -> bool {
    let mut is_exiting = IS_EXITING.write().unwrap_or_else(PoisonError::into_inner);
    if COMMITS.load(Ordering::Relaxed) >= expected {
        return false;
    }
    *is_exiting = true;
    drop(is_exiting);
    lock(&TEMPORARIES).drain(..).for_each(|path| remove(&path));
    super::lock::release_all();
    true
}

/// Like [`delay_exit`], and counts one more output as committed.
pub fn delay_exit_for_commit() -> Result<ExitDelay> {
    let delay = delay_exit()?;
    COMMITS.fetch_add(1, Ordering::Relaxed);
    Ok(delay)
}

/// Makes [`abandon_outputs`] wait until it is dropped. A thread may hold only one.
pub type ExitDelay = RwLockReadGuard<'static, bool>;

pub fn delay_exit() -> Result<ExitDelay> {
    let is_exiting = IS_EXITING.read().unwrap_or_else(PoisonError::into_inner);
    if *is_exiting { Err(Error::Interrupted) } else { Ok(is_exiting) }
}

/// A hidden file or folder that is removed when this is dropped.
pub struct Temporary(PathBuf);

impl Temporary {
    /// Makes the file or folder inside `folder` by calling `make`, which must fail if the path
    /// exists. Errors name `output`.
    pub fn create<T>(
        folder: &Path,
        output: &Path,
        make: impl FnMut(&Path) -> io::Result<T>,
    ) -> Result<(Self, T)> {
        let _delay = delay_exit()?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(HIDDEN_PREFIX).suffix(".tmp").disable_cleanup(true);
        let (made, path) = builder.make_in(folder, make).in_file(output)?.into_parts();
        lock(&TEMPORARIES).push(path.to_path_buf());
        Ok((Self(path.to_path_buf()), made))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.0);
        lock(&TEMPORARIES).retain(|path| *path != self.0);
    }
}
