//! Moves new slices into a folder that may hold older ones, or that other shards write too.
//!
//! No rename replaces many files at once, so a marker file is in the folder from before the first
//! slice moves until the last shard is done.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    leftovers, listing,
    marker::{self, Marker, Receipt},
    names::Name,
    naming::Naming,
    slices_in,
};
use crate::{
    error::{Error, Result},
    format::{
        entry::options::WriteOptions,
        header::Header,
        io::{
            commit::{Commit, CommitPolicy, Rename, already_exists, create_folders},
            fault::InFile,
            limits,
            location::parent_of,
            lock::Lock,
            rights,
        },
    },
    text::counted,
    volume::Z,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An output folder, and what one run writes into it.
pub struct Target<'a> {
    folder: &'a Path,
    input: &'a Header,
    options: &'a WriteOptions,
    naming: Naming<'a>,
    /// Those of all shards together.
    all_planes: Range<usize>,
    /// This run's, if it is a shard.
    receipt: Option<Receipt>,
}

impl<'a> Target<'a> {
    pub fn new(folder: &'a Path, input: &'a Header, options: &'a WriteOptions) -> Self {
        let WriteOptions { region: [.., planes], share, .. } = options;
        let all_planes = options.all_planes();
        let receipt = share.as_ref().map(|it| Receipt { job: it.job, planes: planes.clone() });
        Self { folder, input, options, naming: Naming::new(input, options), all_planes, receipt }
    }

    fn job(&self) -> Option<u32> {
        self.receipt.as_ref().map(|receipt| receipt.job)
    }

    fn names(&self, planes: &Range<usize>) -> impl Iterator<Item = OsString> {
        self.naming.names(planes.clone())
    }

    /// The files that this run writes.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.check_count()?;
        Ok(self.names(&self.options.region[Z]).map(|name| self.folder.join(name)).collect())
    }

    fn holds(&self, planes: &Range<usize>) -> bool {
        self.names(planes).all(|name| self.folder.join(name).exists())
    }

    fn marker(&self, replaces: bool) -> Marker {
        let slices = self.names(&self.all_planes).map(|name| name.to_string_lossy().into());
        // A single run starts only where it may replace all, or where there is nothing.
        let replaces = replaces || self.job().is_none() && !self.options.resumes;
        Marker { job: self.job(), replaces, slices: slices.collect(), version: VERSION.into() }
    }

    /// Whether this run may be finishing what another version began. That one numbered its jobs
    /// otherwise, so it may be another job, and its slices give way only to the same image.
    fn resumes_other_version(&self, marker: &Marker) -> bool {
        self.options.resumes
            && marker.version != VERSION
            && marker.slices == self.marker(true).slices
    }

    fn are_all_shards_done(&self) -> bool {
        let mut receipts = Receipt::all_in(self.folder);
        receipts.retain(|receipt| Some(receipt.job) == self.job());
        receipts.sort_by_key(|receipt| receipt.planes.start);
        let extend = |end: usize, Receipt { planes, .. }: &Receipt| {
            if planes.start <= end { end.max(planes.end) } else { end }
        };
        receipts.iter().fold(self.all_planes.start, extend) >= self.all_planes.end
            && self.holds(&self.all_planes)
    }

    /// Whether this run would add nothing.
    pub fn is_complete(&self) -> bool {
        match (Marker::read(self.folder), &self.receipt) {
            (None, _) => self.holds(&self.all_planes),
            // If all are done but the marker is there, the last was killed before removing it.
            (Some(marker), Some(receipt)) if marker.job == self.job() => {
                receipt.path(self.folder).exists()
                    && self.holds(&receipt.planes)
                    && !self.are_all_shards_done()
            }
            _ => false,
        }
    }

    /// `--skip-existing` inherits the `--force` of the run that it finishes.
    fn is_forced(&self, marker: Option<&Marker>) -> bool {
        let is_own = |it: &Marker| it.job == self.job() && it.slices == self.marker(true).slices;
        let was_forced = |it: &Marker| it.replaces && is_own(it);
        self.options.policy.replace || self.options.resumes && marker.is_some_and(was_forced)
    }

    /// The names of all slices are listed in memory, and in the marker.
    fn check_count(&self) -> Result<()> {
        match self.all_planes.len() {
            ..=limits::PAGES => Ok(()),
            count => Err(Error::file(
                self.folder,
                format!("it would have {count} slices, over the limit of 2^24"),
            )),
        }
    }

    /// Whether older slices may be replaced, or the error for a folder that is in the way.
    pub fn may_replace(&self) -> Result<bool> {
        self.check_count()?;
        let marker = Marker::read(self.folder);
        let is_forced = self.is_forced(marker.as_ref());
        if let Some(marker) = &marker {
            self.check_takeover(marker, is_forced)?;
        }
        let occupied = match &self.receipt {
            _ if is_forced => None,
            _ if self.options.resumes && (marker.is_some() || self.receipt.is_some()) => None,
            Some(Receipt { planes, .. }) => {
                self.names(planes).map(|name| self.folder.join(name)).find(|path| path.exists())
            }
            None => slices_in(self.folder).first().map(|_| self.folder.to_owned()),
        };
        occupied.map_or(Ok(is_forced), |path| Err(already_exists(&path)))
    }

    /// This job will remove the marker, so it must leave no slice of the unfinished one.
    fn check_takeover(&self, marker: &Marker, is_forced: bool) -> Result<()> {
        let is_of_other_job = self.job().is_some() && marker.job != self.job();
        if is_of_other_job && !is_forced && !self.resumes_other_version(marker) {
            let cause = "it holds the unfinished work of another filter, input or options; \
                         use another folder, or run every shard with --force";
            return Err(Error::file(self.folder, cause));
        }
        let own: HashSet<_> = self.marker(true).slices.into_iter().collect();
        let deleted: HashSet<_> = self.options.leftovers.iter().collect();
        let others = marker.slices.iter().filter(|name| !own.contains(*name));
        let mut others = others.map(|name| self.folder.join(name));
        match others.find(|path| path.exists() && !deleted.contains(path)) {
            Some(slice) => Err(Error::file(
                &slice,
                "it belongs to an unfinished run; finish that with --skip-existing, \
                 or use another folder",
            )),
            None => Ok(()),
        }
    }

    /// The older slices that will be deleted, and notes on them and on those that stay. It refuses
    /// to put new slices among older ones that they do not fit.
    pub fn leftovers(&self) -> Result<(Vec<PathBuf>, Vec<String>)> {
        self.check_count()?;
        let is_forced = self.is_forced(Marker::read(self.folder).as_ref());
        let names: Vec<_> = self.names(&self.all_planes).collect();
        let depth = self.options.grid.extent[Z];
        let of_input =
            self.input.slice_names.iter().filter(|_| self.naming.keeps_names()).collect();
        let whole_stacks =
            names.chunks(depth).filter(|_| is_forced && self.all_planes.len() == depth);
        let mut gone: Vec<_> =
            whole_stacks.flat_map(|it| leftovers::continuing(self.folder, it, &of_input)).collect();
        // With `--axes`, several stacks may lead on to the same file.
        let mut seen = HashSet::new();
        gone.retain(|path| seen.insert(path.clone()));
        let gone_names: Vec<_> = gone.iter().filter_map(|path| path.file_name()).collect();
        let mut notes = Vec::new();
        if let (Some(first), Some(last)) = (gone_names.first(), gone_names.last()) {
            let count = counted(gone.len() as u64, "slice");
            notes.push(format!(
                "deleting {count} of an older, deeper volume: {first:?} to {last:?}"
            ));
        }
        let pattern = Name::new(&names[0]).words;
        let known: HashSet<_> = names.iter().map(|name| &**name).chain(gone_names).collect();
        let mut staying = listing::list(self.folder).map(|it| it.into_tiffs()).unwrap_or_default();
        staying.retain(|name| !known.contains(&*name.whole));
        let (alike, others): (Vec<_>, Vec<_>) =
            staying.into_iter().partition(|name| name.words == pattern);
        let volumes = self.options.subset.count(self.input) / self.naming.stacks.len();
        let judge = |name: &Name| {
            let path = self.folder.join(&name.whole);
            leftovers::fits(&path, self.options, volumes).map(|fits| (path, fits))
        };
        // Slices may stay both before and after the new ones.
        let ends = [alike.iter().find_map(judge), alike.iter().rev().find_map(judge)];
        if let Some((slice, _)) = ends.iter().flatten().find(|(_, fits)| !fits) {
            let cause = "it would stay among new slices of another size or type; \
                         replace the whole volume, or use another folder";
            return Err(Error::file(slice, cause));
        }
        if let Some(Name { whole, .. }) = alike.first() {
            let count = counted(alike.len() as u64, "older file");
            notes.push(format!("keeping {count} named like the new slices, such as {whole:?}"));
        }
        if let Some([Name { whole, .. }, _]) =
            others.windows(2).find(|it| it[0].words == it[1].words)
        {
            notes.push(format!(
                "keeping the older sequence of {whole:?}; with two, the folder is no volume"
            ));
        }
        Ok((gone, notes))
    }

    /// Moves the slices in from the hidden folder `written`.
    pub fn commit(&self, written: &Path) -> Result<()> {
        let (folder, WriteOptions { region: [.., planes], policy, leftovers, .. }) =
            (self.folder, self.options);
        let rename = |name| Rename { from: written.join(&name), to: folder.join(&name) };
        let mut new: Vec<_> = self.names(planes).map(rename).collect();
        if self.receipt.is_none() && !folder.exists() {
            let commit = Commit::prepare(*policy, new.clone(), &[])?;
            commit.sync(written)?;
            match fs::rename(written, folder) {
                Ok(()) => return commit.sync(parent_of(folder)),
                // Another run made the folder first.
                Err(_) if folder.exists() => {}
                Err(cause) => return Err(Error::io(folder, cause)),
            }
        }
        create_folders(folder, *policy)?;
        let _turn = Lock::in_turn(&folder.join("commit"))?;
        let replace = self.may_replace()?;
        let told: HashSet<_> = leftovers.iter().collect();
        if let Some(slice) = self.leftovers()?.0.iter().find(|slice| !told.contains(slice)) {
            return Err(Error::file(slice, "it appeared during the run; run the command again"));
        }
        let found = Marker::read(folder);
        // A shard that finds its slices right leaves a finished folder finished.
        let changes_nothing = self.receipt.is_some()
            && leftovers.is_empty()
            && self.holds(&self.all_planes)
            && new.iter().all(is_same);
        if changes_nothing || !replace {
            new.retain(|slice| !changes_nothing && !is_same(slice));
        }
        // Another version may have stored the same image in other bytes.
        let is_in_the_way = |Rename { from, to }: &&Rename| {
            !replace
                && to.exists()
                && !(self.options.resumes && leftovers::hold_same_image(from, to))
        };
        if let Some(slice) = new.iter().find(is_in_the_way) {
            let cause = "it exists already, with another result; use --force to replace it";
            return Err(Error::file(&slice.to, cause));
        }
        self.pass_on_rights(&new)?;
        let policy = CommitPolicy { replace: replace || self.options.resumes, ..*policy };
        let mut commit = Commit::prepare(policy, new, leftovers)?;
        let is_marked = found.as_ref().map_or(changes_nothing, |it| it.job == self.job());
        if !is_marked || self.receipt.is_none() {
            self.mark(&commit, &written.join(marker::NAME), replace)?;
        }
        let applied = commit.apply();
        let is_whole = match (&applied, &self.receipt) {
            (Ok(()), None) => true,
            (Err(_), None) => found.is_none() && commit.changed_nothing(),
            (Ok(()), Some(receipt)) => {
                File::create(receipt.path(folder)).in_file(folder)?;
                self.are_all_shards_done()
            }
            (Err(_), Some(_)) => false,
        };
        let unmark = || {
            marker::remove(&folder.join(marker::NAME))?;
            self.remove_receipts(None)
        };
        applied.and(if is_whole { unmark() } else { Ok(()) })?;
        commit.sync(folder)
    }

    /// A slice has the rights of the one that it replaces. Further ones get those of the first.
    fn pass_on_rights(&self, new: &[Rename]) -> Result<()> {
        let mut all = self.names(&self.all_planes).map(|name| self.folder.join(name));
        let Some(older) = all.find(|path| path.is_file()) else { return Ok(()) };
        let mut further = new.iter().filter(|slice| !slice.to.exists());
        further.try_for_each(|slice| rights::inherit_at(&slice.from, &older).in_file(&slice.to))
    }

    /// Puts this job's marker in the folder, by way of the file `hidden`.
    fn mark(&self, commit: &Commit, hidden: &Path, replaces: bool) -> Result<()> {
        let path = self.folder.join(marker::NAME);
        self.marker(replaces).write(hidden).in_file(&path)?;
        commit.sync(hidden)?;
        self.remove_receipts(self.job())?;
        fs::rename(hidden, &path).in_file(&path)?;
        commit.sync(self.folder)
    }

    fn remove_receipts(&self, but_of_job: Option<u32>) -> Result<()> {
        let receipts = Receipt::all_in(self.folder).into_iter();
        let mut others = receipts.filter(|receipt| Some(receipt.job) != but_of_job);
        others.try_for_each(|receipt| marker::remove(&receipt.path(self.folder)))
    }
}

fn is_same(Rename { from, to }: &Rename) -> bool {
    let compare = || -> io::Result<bool> {
        let (mut new, mut older) = (File::open(from)?, File::open(to)?);
        let (mut ours, mut theirs) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let count = new.read(&mut ours)?;
            older.read_exact(&mut theirs[..count])?;
            if count == 0 || ours[..count] != theirs[..count] {
                return Ok(count == 0 && older.read(&mut theirs)? == 0);
            }
        }
    };
    compare().unwrap_or(false)
}
