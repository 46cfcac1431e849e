//! The files that describe a run: its report, timeline and preview.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    format::{AtomicFile, CommitPolicy},
};

/// These words stand near the start of each side file, so that the next run may replace the file.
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
                let replace = policy.replace || is_missing_or_ours(path);
                AtomicFile::create(path, CommitPolicy { replace, ..policy })?
            }
        };
        Ok(Self { file, path: path.to_owned() })
    }

    /// Refuses what `create` would refuse, without making a file.
    pub fn check(path: &Path, force: bool) -> Result<()> {
        AtomicFile::check(path, force || path == Path::new("-") || is_missing_or_ours(path))
    }

    pub fn finish(self, content: &[u8]) -> Result<()> {
        self.finish_with(|file| file.write_all(content))
    }

    pub fn finish_with(
        mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        match write(&mut self.file) {
            // The reader closed the pipe early. That must not change the exit status of the run.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            Err(cause) => Err(Error::io(&self.path, cause)),
            Ok(()) => self.file.commit(),
        }
    }
}

/// Whether replacing this path loses none of the user's own work.
fn is_missing_or_ours(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || File::open(path)?.take(MARK_WITHIN).read_to_end(&mut start);
    // A missing file counts too, as another shard may write the same report before this one ends.
    !path.is_file()
        || (read().is_ok() && (start.is_empty() || String::from_utf8_lossy(&start).contains(MARK)))
}
