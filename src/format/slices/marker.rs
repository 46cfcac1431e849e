//! The file that marks a folder as unfinished, and the files that mark shards as done.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    format::io::{atomic_file::close, temporary::HIDDEN_PREFIX},
    message::{JobOption, message},
};

/// The marker is named like a slice but is no TIFF, so other programs that read `*.tif` fail too.
pub const NAME: &str = "volfilter-unfinished.tif";
const FIRST_LINE: &[u8] = b"volfilter has not finished this folder\n";

pub fn is_marker(start: &[u8]) -> bool {
    start.starts_with(FIRST_LINE)
}

/// What the unfinished job is writing.
#[derive(Default, Serialize, Deserialize)]
pub struct Marker {
    /// The job's number, if shards do the job.
    pub job: Option<u32>,
    /// Whether the job may replace older slices that have the names of its `slices`.
    pub replaces: bool,
    pub slices: Vec<String>,
    /// The version of volfilter. The first releases left it out.
    #[serde(default)]
    pub version: String,
}

impl Marker {
    /// A marker that a power cut has emptied still marks the folder, and reads as the default.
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
    let advice =
        message!("run that again with ", JobOption::SkipExisting, ", which removes {NAME}");
    Err(Error::file(folder, message!("it is unfinished: {cause}; ", advice)))
}

/// An empty hidden file, whose name says that these planes of this job are in the folder.
pub struct DoneShard {
    pub job: u32,
    pub planes: Range<usize>,
}

impl DoneShard {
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
