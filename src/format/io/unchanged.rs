//! Notices an input that is written to while it is read.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::error::{Error, Result};

/// A file's size, and its times of modification and of creation. The time of creation changes when
/// another file is renamed over it.
pub type Stamp = (u64, Option<SystemTime>, Option<SystemTime>);

/// Returns `None` for a pipe, a device or a folder.
pub fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some((found.len(), found.modified().ok(), found.created().ok()))
}

pub fn changed(path: &Path) -> Error {
    Error::file(path, "it changed while it was read; run again once it is fully written")
}

/// The stamp that each file had when it was first seen.
#[derive(Default)]
pub struct Watched(HashMap<PathBuf, Option<Stamp>>);

impl Watched {
    pub fn add<'a>(&mut self, paths: impl IntoIterator<Item = &'a Path>) {
        for path in paths {
            self.0.entry(path.to_owned()).or_insert_with(|| stamp(path));
        }
    }

    /// Fails if one of the files has changed since it was added.
    pub fn check(&self) -> Result<()> {
        // A file that was moved away was either read whole, or failed to open.
        let has_changed = |(path, first): &(&PathBuf, &Option<Stamp>)| {
            first.is_some() && stamp(path).is_some_and(|now| Some(now) != **first)
        };
        self.0.iter().filter(has_changed).min().map_or(Ok(()), |(path, _)| Err(changed(path)))
    }
}
