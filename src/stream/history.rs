//! What earlier jobs tell `auto`. Starting a GPU and building a kernel do not pay for one job, but
//! they do for a job that comes again.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::backend::opencl::DeviceInfo;

/// A folder with more marks than this is emptied.
const MOST_MARKS: usize = 1000;

pub struct History {
    /// The seconds that a ready GPU would have saved this process, by the costs of the methods.
    pub forgone_seconds: f64,
    /// The kernels that this process has marked.
    marked: Vec<u64>,
}

impl History {
    pub fn of_process() -> MutexGuard<'static, Self> {
        static HISTORY: Mutex<History> =
            Mutex::new(History { forgone_seconds: 0.0, marked: Vec::new() });
        HISTORY.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether an earlier process had use for a kernel. The driver then has it in its cache, or it
    /// is worth building now.
    pub fn was_wanted(&self, kernel: u64) -> bool {
        !self.marked.contains(&kernel) && folder().is_some_and(|it| mark_in(&it, kernel).exists())
    }

    /// Tells later processes that a kernel was wanted. If that fails, they only choose as this one.
    pub fn mark(&mut self, kernel: u64) {
        if !self.marked.contains(&kernel) && !self.was_wanted(kernel) {
            self.marked.push(kernel);
            let _ = folder().map(|folder| write_mark(&folder, kernel));
        }
    }
}

/// A number that stands for a kernel's source on one kind of device, with its driver.
pub fn kernel_number(device: &DeviceInfo, source: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&device.name, &device.driver, source).hash(&mut hasher);
    hasher.finish()
}

fn folder() -> Option<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("volfilter/kernels"))
}

/// A mark is an empty file, so there is nothing in it to damage.
fn mark_in(folder: &Path, kernel: u64) -> PathBuf {
    folder.join(format!("{kernel:016x}.wanted"))
}

fn write_mark(folder: &Path, kernel: u64) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let marks = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "wanted")));
    if marks.len() >= MOST_MARKS {
        marks.iter().for_each(|mark| drop(fs::remove_file(mark)));
    }
    fs::File::create_new(mark_in(folder, kernel)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_are_private_and_bounded() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("volfilter/kernels");
        write_mark(&folder, 0).unwrap();
        fs::write(folder.join("notes.txt"), "kept").unwrap();
        (1..MOST_MARKS as u64 + 2).for_each(|kernel| write_mark(&folder, kernel).unwrap());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
        assert!(folder.join("notes.txt").exists());
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&folder.metadata().unwrap()) & 0o77, 0);
    }
}
