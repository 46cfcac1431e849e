//! Notices an input that is written to while it is read.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    error::{Error, Result},
    volume::{ReadPlan, Region, Source},
};

/// The size, and the times of modification and of creation. A rename into place changes the last.
pub type Stamp = (u64, Option<SystemTime>, Option<SystemTime>);

/// Pipes, devices and folders have none.
pub fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some((found.len(), found.modified().ok(), found.created().ok()))
}

pub fn changed(path: &Path) -> Error {
    Error::file(path, "it changed while it was read; run again once it is fully written")
}

/// Files as they were first seen.
#[derive(Default)]
pub struct Watched(HashMap<PathBuf, Option<Stamp>>);

impl Watched {
    pub fn add<'a>(&mut self, paths: impl IntoIterator<Item = &'a Path>) {
        for path in paths {
            self.0.entry(path.to_owned()).or_insert_with(|| stamp(path));
        }
    }

    /// A source whose `finish` fails if one of the files has changed.
    pub fn guard(self, source: impl Source + 'static) -> Box<dyn Source> {
        Box::new(Guarded { source, watched: self })
    }
}

struct Guarded<S> {
    source: S,
    watched: Watched,
}

impl<S: Source> Source for Guarded<S> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        self.source.prepare(plan);
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()?;
        // A file that was moved away was either read whole, or failed to open.
        let has_changed = |(path, first): &(&PathBuf, &Option<Stamp>)| {
            first.is_some() && stamp(path).is_some_and(|now| Some(now) != **first)
        };
        match self.watched.0.iter().filter(has_changed).min() {
            Some((path, _)) => Err(changed(path)),
            None => Ok(()),
        }
    }
}
