//! The files that describe a run: its report, timeline and preview.

use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    format::{AtomicFile, CommitPolicy},
};

/// Stands near the start of each side file, so that the next run knows it may be replaced.
pub const MARK: &str = "made by volfilter";
const MARK_WITHIN: u64 = 256;

pub struct SideFile {
    file: AtomicFile,
    path: PathBuf,
}

impl SideFile {
    /// Starts the file before the run, so that a wrong name costs no work. `-` is standard output.
    pub fn create(path: &Path, policy: CommitPolicy) -> Result<Self> {
        let file = match path.to_str() {
            Some("-") => AtomicFile::standard_output(policy)?,
            _ => {
                let replace = policy.replace || holds_nothing_of_the_users(path);
                AtomicFile::create(path, CommitPolicy { replace, ..policy })?
            }
        };
        Ok(Self { file, path: path.to_owned() })
    }

    /// What `create` would refuse.
    pub fn check(path: &Path, force: bool) -> Result<()> {
        AtomicFile::check(path, force || path == Path::new("-") || holds_nothing_of_the_users(path))
    }

    pub fn finish(mut self, content: &[u8]) -> Result<()> {
        match self.file.write_all(content) {
            // The reader has taken all that it wants, which must not hide how the run went.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            Err(cause) => Err(Error::io(&self.path, cause)),
            Ok(()) => self.file.commit(),
        }
    }
}

fn holds_nothing_of_the_users(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || File::open(path)?.take(MARK_WITHIN).read_to_end(&mut start);
    // Shards that share a report may each find none, and then one another's.
    !path.is_file()
        || (read().is_ok() && (start.is_empty() || String::from_utf8_lossy(&start).contains(MARK)))
}
