//! What earlier jobs tell `auto`. Starting a GPU and building a kernel do not pay for one job, but
//! they do for a job that comes again.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::graph::step::Step;

/// A folder with more marks than this is emptied.
const MOST_MARKS: usize = 1000;

/// The microseconds that a ready GPU would have saved this process, by the costs of the methods.
/// It has no lock, which a forked child could inherit.
static FORGONE: AtomicU64 = AtomicU64::new(0);
/// The kernels that this process has marked. Nobody waits for it, as a forked child may have
/// inherited it locked.
static MARKED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn forgone_seconds() -> f64 {
    FORGONE.load(Relaxed) as f64 * 1e-6
}

/// Adds to the forgone seconds, or with a negative number spends them.
pub fn forgo(seconds: f64) {
    let add = |total: u64| Some(total.saturating_add_signed((seconds * 1e6) as i64));
    let _ = FORGONE.fetch_update(Relaxed, Relaxed, add);
}

/// Whether an earlier process had use for a kernel. The driver then has it in its cache, or it is
/// worth building now.
pub fn was_wanted(kernel: u64) -> bool {
    MARKED.try_lock().is_ok_and(|own| !own.contains(&kernel))
        && folder().is_some_and(|folder| mark_in(&folder, kernel).exists())
}

/// Tells later processes that a kernel was wanted. If that fails, they only choose as this one did.
pub fn mark(kernel: u64) {
    if let Ok(mut marked) = MARKED.try_lock()
        && !marked.contains(&kernel)
    {
        marked.push(kernel);
        let _ = folder().map(|folder| write_mark(&folder, kernel));
    }
}

/// A number that stands for the kernels of a step. It needs no device, so no driver is loaded for it.
pub fn number_of(step: &Step) -> u64 {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), format!("{:?}", step.alone())).hash(&mut hasher);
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
