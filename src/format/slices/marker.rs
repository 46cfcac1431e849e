//! The file that marks a folder as unfinished, and the receipts of the shards that are done.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    format::io::{atomic_file::close, fault::InFile, temporary::HIDDEN_PREFIX},
};

/// It is named like a slice and is none, so other programs that read `*.tif` fail on it too.
pub const NAME: &str = "volfilter-unfinished.tif";
const FIRST_LINE: &[u8] = b"volfilter has not finished this folder\n";

pub fn is_marker(start: &[u8]) -> bool {
    start.starts_with(FIRST_LINE)
}

/// What the unfinished job is writing.
#[derive(Default, Serialize, Deserialize)]
pub struct Marker {
    /// Set if it is done in shards.
    pub job: Option<u32>,
    /// Whether it may replace the older slices of these names.
    pub replaces: bool,
    pub slices: Vec<String>,
    /// That of volfilter. The first releases left it out.
    #[serde(default)]
    pub version: String,
}

impl Marker {
    /// One that a power cut has emptied still counts, and tells nothing.
    pub fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(NAME);
        let parse = || serde_json::from_slice(fs::read(&path).ok()?.strip_prefix(FIRST_LINE)?).ok();
        path.is_file().then(|| parse().unwrap_or_default())
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut file = File::create_new(path)?;
        file.write_all(&[FIRST_LINE, &serde_json::to_vec(self)?].concat())?;
        close(file)
    }
}

pub fn refuse_unfinished(folder: &Path) -> Result<()> {
    let cause = match Marker::read(folder) {
        None => return Ok(()),
        Some(Marker { job: None, .. }) => "the run that writes it has not ended, or was killed",
        Some(_) => "not all of the shards that write it are done",
    };
    let advice = format!("run that again with --skip-existing, which removes {NAME}");
    Err(Error::file(folder, format!("it is unfinished: {cause}; {advice}")))
}

/// An empty hidden file, whose name says that these planes of this job are in the folder.
pub struct Receipt {
    pub job: u32,
    pub planes: Range<usize>,
}

impl Receipt {
    pub fn path(&self, folder: &Path) -> PathBuf {
        let Self { job, planes: Range { start, end } } = self;
        folder.join(format!("{HIDDEN_PREFIX}done-{job}-{start}-{end}"))
    }

    pub fn all_in(folder: &Path) -> Vec<Self> {
        let parse = |name: &str| {
            let numbers = name.strip_prefix(HIDDEN_PREFIX)?.strip_prefix("done-")?;
            let (job, planes) = numbers.split_once('-')?;
            let (start, end) = planes.split_once('-')?;
            Some(Self { job: job.parse().ok()?, planes: start.parse().ok()?..end.parse().ok()? })
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| parse(entry.file_name().to_str()?)).collect()
    }
}

/// Removes a marker or a receipt, which another shard may have removed first.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        result => result.in_file(path),
    }
}
