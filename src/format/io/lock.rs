//! A lock that keeps several processes from writing one output at the same time.
//!
//! The lock is on a hidden file beside the output, since the output itself may be missing or be
//! replaced. The last holder removes that file.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use same_file::Handle;

use super::{
    location::resolved,
    parallel,
    temporary::{HIDDEN_PREFIX, delay_exit},
};
use crate::error::{Error, Result};

/// How long a run waits for the lock, since the holder may be just about to end.
const PATIENCE: Duration = Duration::from_secs(2);

/// The locks that this process holds. They are released on a signal.
static HELD: Mutex<Vec<Arc<LockFile>>> = Mutex::new(Vec::new());

struct LockFile {
    file: File,
    path: PathBuf,
}

impl LockFile {
    fn open(path: &Path) -> io::Result<Self> {
        // NFS locks only what is open for writing, but another user's file may be read-only.
        let open = |is_new| File::options().read(true).write(true).create_new(is_new).open(path);
        let file = match open(true) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                match open(false).or_else(|_| File::open(path)) {
                    Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                        return Self::open(path);
                    }
                    opened => opened,
                }
            }
            created => created,
        };
        Ok(Self { file: file?, path: path.to_owned() })
    }

    /// Whether the open file is still the one at `path`. The last holder may have removed it since
    /// it was opened.
    fn has_its_name(&self) -> bool {
        let own = self.file.try_clone().and_then(Handle::from_file);
        own.is_ok_and(|own| Handle::from_path(&self.path).is_ok_and(|named| named == own))
    }

    fn release(&self) {
        let _ = self.file.unlock();
        if !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock)) && self.has_its_name() {
            let _ = fs::remove_file(&self.path);
        }
        let _ = self.file.unlock();
    }
}

/// A lock that is held until it is dropped. It locks nothing if no file can be made beside the
/// output, or if the file system has no locks.
pub struct Lock(Option<Arc<LockFile>>);

impl Lock {
    /// Takes the lock for a single run or a merge.
    pub fn exclusive(output: &Path) -> Result<Self> {
        Self::take(output, File::try_lock, PATIENCE)
    }

    /// Takes the lock for a shard. Other shards may hold it at the same time.
    pub fn shared(output: &Path) -> Result<Self> {
        Self::take(output, File::try_lock_shared, PATIENCE)
    }

    /// Waits without a time limit. This is for short steps that shards must do one after another.
    pub fn in_turn(name: &Path) -> Result<Self> {
        Self::take(name, File::try_lock, Duration::MAX)
    }

    fn take(
        output: &Path,
        try_lock: fn(&File) -> Result<(), TryLockError>,
        patience: Duration,
    ) -> Result<Self> {
        let (path, started) = (lock_path(output), Instant::now());
        loop {
            let delay = delay_exit()?;
            let Ok(found) = LockFile::open(&path) else { return Ok(Self(None)) };
            match try_lock(&found.file) {
                Ok(()) if found.has_its_name() => {
                    let found = Arc::new(found);
                    parallel::lock(&HELD).push(found.clone());
                    return Ok(Self(Some(found)));
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(_)) => {
                    found.release();
                    return Ok(Self(None));
                }
            }
            drop((found, delay));
            if started.elapsed() > patience {
                return Err(Error::file(output, "another run is writing to it; wait for its end"));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(own) = &self.0 {
            own.release();
            parallel::lock(&HELD).retain(|held| !Arc::ptr_eq(held, own));
        }
    }
}

/// Releases all locks. The process must be about to exit, and must write no more.
pub(super) fn release_all() {
    parallel::lock(&HELD).drain(..).for_each(|held| held.release());
}

/// Returns the path of the lock file, which is the same through every link to the output.
fn lock_path(output: &Path) -> PathBuf {
    const LONGEST_NAME: usize = 200;
    let output = resolved(output);
    let output = output.canonicalize().unwrap_or(output);
    let mut name = OsString::from(HIDDEN_PREFIX);
    match output.file_name().unwrap_or_default() {
        own if own.len() <= LONGEST_NAME => name.push(own),
        own => name.push(format!("{:08x}", crc32fast::hash(own.as_encoded_bytes()))),
    }
    name.push(".lock");
    output.with_file_name(name)
}
