//! A file that appears under its name only when it is whole.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use positioned_io::WriteAt;

use super::{
    commit::{Commit, CommitPolicy, Rename, already_exists, sync_file},
    fault::InFile,
    location::{duplicate, parent_of, replaceable},
    rights,
    temporary::Temporary,
};
use crate::error::{Error, Result};

/// If a file will be synced, the system is asked to write it out after every so many bytes. The
/// final sync is then short.
const WRITE_BACK_BYTES: usize = 8 << 20;

/// A file that is being written. If it is dropped before `commit`, nothing of it remains, and an
/// older file of that name stays as it was.
pub struct AtomicFile {
    file: File,
    /// The name of the file in messages.
    name: PathBuf,
    can_seek: bool,
    policy: CommitPolicy,
    /// The hidden file and its final name. This is `None` if the output is written in place.
    hidden: Option<(Temporary, PathBuf)>,
    /// The bytes written since write-back was last started, if the file will be synced.
    unflushed: Option<usize>,
}

impl AtomicFile {
    /// Makes those checks of `create` that need no writing.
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
    pub fn create(path: &Path, policy: CommitPolicy) -> Result<Self> {
        let Some(to) = replaceable(path) else {
            let file = File::options().append(true).open(path).in_file(path)?;
            return Ok(Self::stream(file, path.to_owned(), policy));
        };
        Self::check(path, policy.replace)?;
        let (hidden, file) = Temporary::create(parent_of(&to), path, |it| File::create_new(it))?;
        Ok(Self { hidden: Some((hidden, to)), ..Self::successor(file, path.to_owned(), policy)? })
    }

    /// Opens standard output without a buffer.
    pub fn standard_output(policy: CommitPolicy) -> Result<Self> {
        let name = PathBuf::from("standard output");
        Ok(Self::stream(duplicate(io::stdout()).in_file(&name)?, name, policy))
    }

    fn stream(file: File, name: PathBuf, policy: CommitPolicy) -> Self {
        Self { can_seek: false, policy, ..Self::scratch(file, name) }
    }

    /// Wraps a scratch file, which `commit` only closes.
    pub fn scratch(file: File, name: PathBuf) -> Self {
        let policy = CommitPolicy::default();
        Self { file, name, can_seek: true, policy, hidden: None, unflushed: None }
    }

    /// Wraps a new file that the caller will rename to `name`. If an older file has that name, the
    /// new one takes its permissions.
    pub fn successor(file: File, name: PathBuf, policy: CommitPolicy) -> Result<Self> {
        let unflushed = (policy.sync || name.is_file()).then_some(0);
        let file = Self { policy, unflushed, ..Self::scratch(file, name) };
        file.take_rights_of(&file.name).map(|()| file)
    }

    /// Takes the owner, mode and access list of `older`, if that is a file.
    pub fn take_rights_of(&self, older: &Path) -> Result<()> {
        let applies = self.can_seek && older.is_file();
        if applies { rights::inherit(&self.file, older).in_file(&self.name) } else { Ok(()) }
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn can_seek(&self) -> bool {
        self.can_seek
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Allocates the file's blocks in one go. On ext4 (2 cores of an AMD EPYC) writing 256 MiB then
    /// takes a quarter less processor time.
    #[cfg(target_os = "linux")]
    pub fn reserve(&self, bytes: u64) {
        const EXT4: u64 = 0xef53;
        const WORTHWHILE: u64 = 1 << 20;
        let pays = |disk: rustix::fs::StatFs| {
            // The size may come from a wrong header in a pipe, so it must not fill the disk.
            disk.f_type as u64 == EXT4 && bytes / (disk.f_bsize as u64).max(1) < disk.f_bavail / 2
        };
        if self.can_seek && bytes >= WORTHWHILE && rustix::fs::fstatfs(&self.file).is_ok_and(pays) {
            // If this fails, the writes will say why.
            let _ =
                rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes);
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn reserve(&self, _bytes: u64) {}

    pub fn put_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(offset, bytes)?;
        self.count_written(bytes.len());
        Ok(())
    }

    fn count_written(&mut self, bytes: usize) {
        self.unflushed = self.unflushed.map(|unflushed| unflushed + bytes);
        if self.unflushed >= Some(WRITE_BACK_BYTES) {
            start_write_back(&self.file);
            self.unflushed = Some(0);
        }
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        Self::commit_together([self])
    }

    /// Gives the files their names in this order. Either all are renamed or none is. They must
    /// share one policy.
    pub fn commit_together<const N: usize>(files: [Self; N]) -> Result<()> {
        let policy = files[0].policy;
        let (mut renames, mut temporaries) = (Vec::new(), Vec::new());
        for Self { file, name, can_seek, hidden, unflushed, .. } in files {
            if unflushed.is_some() {
                start_write_back(&file);
            }
            // Standard output may be redirected to a file.
            if policy.sync && !can_seek && file.metadata().is_ok_and(|found| found.is_file()) {
                sync_file(&file).in_file(&name)?;
            }
            close(file).in_file(&name)?;
            if let Some((temporary, to)) = hidden {
                renames.push(Rename { from: temporary.path().to_owned(), to });
                temporaries.push(temporary);
            }
        }
        if renames.is_empty() { Ok(()) } else { Commit::files(policy, renames) }
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&count| self.count_written(count))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Asks the system to write the file out, without waiting. The sync that follows reports any
/// failure.
fn start_write_back(_file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call takes no pointer.
    unsafe {
        use std::os::fd::AsRawFd;
        libc::sync_file_range(_file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
}

/// Closes a file and returns any error, which dropping it would ignore. NFS reports a full quota
/// only at this point.
#[cfg(unix)]
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is owned, and is not used again.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(unix))]
pub fn close(file: File) -> io::Result<()> {
    drop(file);
    Ok(())
}
