//! The one rule by which every output gets its name.
//!
//! New files are written under hidden names and closed. If anything older is to be replaced or
//! deleted, they are synced first. Then they are renamed, and a failure undoes the renames.
//! A Zarr store is a folder that is treated as one file.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{
    fault::InFile,
    location::parent_of,
    parallel,
    temporary::{ExitDelay, HIDDEN_PREFIX, delay_exit_for_commit},
};
use crate::{
    error::{self, Error, Result},
    message::{JobOption, message},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CommitPolicy {
    /// An older output may be replaced.
    pub replace: bool,
    /// The output is synced to the disk even if it replaces nothing.
    pub sync: bool,
}

#[derive(Clone)]
pub struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
}

pub fn already_exists(path: &Path) -> Error {
    Error::exists(path, message!("it exists already; use ", JobOption::Force, " to replace it"))
}

/// New files that are ready to be renamed. A signal does not end the process while this exists.
pub struct Commit {
    new: Vec<Rename>,
    /// The older files that are replaced or deleted.
    older: Vec<PathBuf>,
    is_durable: bool,
    /// The renames that were done and not undone.
    done: Vec<Rename>,
    _delay: ExitDelay,
}

impl Commit {
    /// Commits files that need no further steps.
    pub fn files(policy: CommitPolicy, new: Vec<Rename>) -> Result<()> {
        let first_attempt = Self::prepare(policy, new.clone(), &[])?.apply();
        match first_attempt {
            // Another process took the name since it was found free.
            Err(error) if policy.replace && matches!(error.kind(), error::ErrorKind::Exists(_)) => {
                Self::prepare(policy, new, &[])?.apply()
            }
            result => result,
        }
    }

    /// Checks the names, and syncs the closed files of `new` if the rule asks for it. `obsolete`
    /// lists older files that the commit deletes without replacing them.
    pub fn prepare(policy: CommitPolicy, new: Vec<Rename>, obsolete: &[PathBuf]) -> Result<Self> {
        let (mut older, is_store) = (Vec::new(), new.iter().any(|it| it.from.is_dir()));
        for path in new.iter().map(|file| &file.to).chain(obsolete) {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() && !is_store => {
                    return Err(Error::file(path, "it is a folder"));
                }
                Ok(_) if !policy.replace => return Err(already_exists(path)),
                Ok(_) => older.push(path.clone()),
                Err(_) => {}
            }
        }
        let is_durable = policy.sync || !older.is_empty();
        if is_durable {
            new.iter().try_for_each(|file| sync_all_in(&file.from, &file.to))?;
        }
        Ok(Self { new, older, is_durable, done: Vec::new(), _delay: delay_exit_for_commit()? })
    }

    /// Syncs a further file or folder, if the new files were synced.
    pub fn sync(&self, path: &Path) -> Result<()> {
        if self.is_durable { sync(path).in_file(path) } else { Ok(()) }
    }

    /// Whether every name still has its older content.
    pub fn changed_nothing(&self) -> bool {
        self.done.is_empty()
    }

    /// Renames the new files in their order. If there are several older files, they are first
    /// moved away in the opposite order, so that old and new files never stand side by side.
    pub fn apply(&mut self) -> Result<()> {
        if let ([new], [older]) = (&self.new[..], &self.older[..])
            && new.to == *older
            && replace_at_once(&new.from, older).in_file(older)?
        {
            self.done.push(new.clone());
            return self.sync(parent_of(older));
        }
        let mut backups = HashMap::new();
        let result = self.exchange(&mut backups);
        if let Err(error) = &result {
            while let Some(Rename { from, to }) = self.done.last() {
                if fs::rename(to, from).is_err() {
                    let kept = backups.values().map(|it| format!("; older files are in {it:?}"));
                    return Err(Error::data(message!(error.message(), String::from_iter(kept))));
                }
                self.done.pop();
            }
        }
        // A failure to remove a backup is ignored: the output is whole, and the backup is hidden.
        backups.values().for_each(|folder| drop(fs::remove_dir_all(folder)));
        result
    }

    /// Moves the older files into hidden backup folders, and renames the new files. `backups` maps
    /// each folder that held older files to the backup folder in it.
    fn exchange(&mut self, backups: &mut HashMap<PathBuf, PathBuf>) -> Result<()> {
        for older in self.older.iter().rev() {
            let backup = match backups.entry(parent_of(older).to_owned()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut builder = tempfile::Builder::new();
                    let made = builder.prefix(HIDDEN_PREFIX).suffix(".old").tempdir_in(entry.key());
                    entry.insert(made.in_file(older)?.keep())
                }
            };
            let to = backup.join(older.file_name().unwrap_or_default());
            match fs::rename(older, &to) {
                Ok(()) => self.done.push(Rename { from: older.clone(), to }),
                // Another shard removed it first.
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => return Err(Error::io(older, cause)),
            }
        }
        backups.keys().try_for_each(|folder| self.sync(folder))?;
        for new in &self.new {
            rename_unless_taken(&new.from, &new.to).map_err(|cause| match cause.kind() {
                ErrorKind::AlreadyExists => already_exists(&new.to),
                _ => Error::io(&new.to, cause),
            })?;
            self.done.push(new.clone());
        }
        let folders: BTreeSet<_> = self.new.iter().map(|new| parent_of(&new.to)).collect();
        folders.into_iter().try_for_each(|folder| self.sync(folder))
    }
}

/// Replaces `to` in one step, or returns false if the system cannot. A folder swaps names with the
/// older output, which the caller then removes.
fn replace_at_once(from: &Path, to: &Path) -> io::Result<bool> {
    if !from.is_dir() {
        return fs::rename(from, to).map(|()| true);
    }
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        Ok(renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE).is_ok())
    }
    #[cfg(not(target_os = "linux"))]
    Ok(false)
}

/// Renames unless `to` exists. Both happen in one step, so only one of two processes gets the name.
fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let mut file = tempfile::TempPath::try_from_path(from)?;
    file.disable_cleanup(true);
    match file.persist_noclobber(to).map_err(|failure| failure.error) {
        // Some network and FUSE file systems have neither that rename nor hard links.
        Err(cause) if is_unsupported(&cause) || cause.kind() == ErrorKind::PermissionDenied => {
            if to.exists() { Err(ErrorKind::AlreadyExists.into()) } else { fs::rename(from, to) }
        }
        result => result,
    }
}

/// Makes a folder and those above it, so that a synced output in it can be found after a crash.
pub fn create_folders(folder: &Path, policy: CommitPolicy) -> Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists());
    let missing: Vec<_> = missing.filter(|_| policy.sync).collect();
    fs::create_dir_all(folder).in_file(folder)?;
    missing.into_iter().try_for_each(|made| sync(parent_of(made)).in_file(made))
}

/// Syncs a file, or a folder with all that it holds. Errors name `output`.
pub fn sync_all_in(path: &Path, output: &Path) -> Result<()> {
    let entries = walkdir::WalkDir::new(path).into_iter();
    parallel::for_each(usize::MAX, entries, |entry| {
        entry.map_err(io::Error::from).and_then(|entry| sync(entry.path())).in_file(output)
    })
}

fn sync(path: &Path) -> io::Result<()> {
    let opened = File::options().read(true).write(cfg!(windows)).open(path);
    match opened.and_then(|file| sync_file(&file)) {
        // Windows cannot sync a folder, and a folder without read permission cannot be opened.
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied && path.is_dir() => Ok(()),
        result => result,
    }
}

/// Syncs as far as the file system can. On macOS a network share has `fsync`, but no full sync.
pub fn sync_file(file: &File) -> io::Result<()> {
    let result = file.sync_all();
    #[cfg(unix)]
    let result = result.or_else(|cause| {
        if !is_unsupported(&cause) {
            return Err(cause);
        }
        // SAFETY: the descriptor is open, and the call takes no pointer.
        match unsafe { libc::fsync(std::os::fd::AsRawFd::as_raw_fd(file)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    });
    result.or_else(|cause| if is_unsupported(&cause) { Ok(()) } else { Err(cause) })
}

/// Whether the file system lacks the call. On macOS, `ENOTSUP` has no kind of its own.
fn is_unsupported(cause: &io::Error) -> bool {
    #[cfg(unix)]
    if matches!(cause.raw_os_error(), Some(libc::ENOTSUP | libc::ENOTTY)) {
        return true;
    }
    matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
}
