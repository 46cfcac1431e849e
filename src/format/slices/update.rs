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
    marker::{self, DoneShard, Marker},
    names::Name,
    naming::Naming,
    slices_in,
};
use crate::{
    error::{Error, Result},
    format::{
        Destination,
        container::remove,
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
    message::{JobOption, Message, message},
    text::counted,
    volume::Z,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The change that one run makes to an output folder.
pub struct Update<'a> {
    folder: &'a Path,
    input: &'a Header,
    options: &'a WriteOptions,
    naming: Naming<'a>,
    /// The planes of all shards together.
    all_planes: Range<usize>,
    /// What this run records when it ends, if it is a shard.
    shard: Option<DoneShard>,
}

impl<'a> Update<'a> {
    /// Refuses too many slices, since all their names are listed in memory and in the marker.
    pub fn of(output: &'a Destination) -> Result<Self> {
        let (folder, Destination { input, options, .. }) = (output.name(), output);
        let (all_planes, planes) = (options.all_planes(), options.region[Z].clone());
        if all_planes.len() > limits::PAGES {
            let cause =
                format!("it would have {} slices, over the limit of 2^24", all_planes.len());
            return Err(Error::file(folder, cause));
        }
        let shard = options.share.as_ref().map(|it| DoneShard { job: it.job, planes });
        Ok(Self { folder, input, options, naming: Naming::new(input, options), all_planes, shard })
    }

    fn job(&self) -> Option<u32> {
        self.shard.as_ref().map(|shard| shard.job)
    }

    fn names(&self, planes: &Range<usize>) -> impl Iterator<Item = OsString> {
        self.naming.names(planes.clone())
    }

    pub fn paths(&self, planes: &Range<usize>) -> impl Iterator<Item = PathBuf> {
        self.names(planes).map(|name| self.folder.join(name))
    }

    fn holds(&self, planes: &Range<usize>) -> bool {
        self.paths(planes).all(|path| path.exists())
    }

    /// Returns the names of all shards' slices, as the marker lists them.
    fn listed_slices(&self) -> Vec<String> {
        self.names(&self.all_planes).map(|name| name.to_string_lossy().into()).collect()
    }

    /// Whether this run may be finishing what another version began. Job numbers differ between
    /// versions, so the job may be another, and `commit` replaces a slice only by the same image.
    fn resumes_other_version(&self, marker: &Marker) -> bool {
        self.options.resumes && marker.version != VERSION && marker.slices == self.listed_slices()
    }

    fn are_all_shards_done(&self) -> bool {
        let mut done_shards = DoneShard::all_in(self.folder);
        done_shards.retain(|shard| Some(shard.job) == self.job());
        done_shards.sort_by_key(|shard| shard.planes.start);
        let extend = |end: usize, DoneShard { planes, .. }: &DoneShard| {
            if planes.start <= end { end.max(planes.end) } else { end }
        };
        done_shards.iter().fold(self.all_planes.start, extend) >= self.all_planes.end
            && self.holds(&self.all_planes)
    }

    /// Whether this run would add nothing.
    pub fn is_complete(&self) -> bool {
        match (Marker::read(self.folder), &self.shard) {
            (None, _) => self.holds(&self.all_planes),
            // If all shards are done, the last was killed before it removed the marker.
            (Some(marker), Some(shard)) if marker.job == self.job() => {
                shard.path(self.folder).exists()
                    && self.holds(&shard.planes)
                    && !self.are_all_shards_done()
            }
            _ => false,
        }
    }

    /// A run that resumes a forced run is forced too.
    fn is_forced(&self, marker: Option<&Marker>) -> bool {
        let is_own = |it: &Marker| it.job == self.job() && it.slices == self.listed_slices();
        let was_forced = |it: &Marker| it.replaces && is_own(it);
        self.options.policy.replace || self.options.resumes && marker.is_some_and(was_forced)
    }

    /// Returns whether older slices may be replaced, and refuses a folder that is in the way.
    pub fn may_replace(&self) -> Result<bool> {
        let marker = Marker::read(self.folder);
        let is_forced = self.is_forced(marker.as_ref());
        if let Some(marker) = &marker {
            self.check_takeover(marker, is_forced)?;
        }
        let occupied = match &self.shard {
            _ if is_forced => None,
            _ if self.options.resumes && (marker.is_some() || self.shard.is_some()) => None,
            Some(shard) => self.paths(&shard.planes).find(|path| path.exists()),
            None => slices_in(self.folder).first().map(|_| self.folder.to_owned()),
        };
        occupied.map_or(Ok(is_forced), |path| Err(already_exists(&path)))
    }

    /// This job will remove the marker, so it must not leave any slice of the unfinished job
    /// behind.
    fn check_takeover(&self, marker: &Marker, is_forced: bool) -> Result<()> {
        let is_of_other_job = self.job().is_some() && marker.job != self.job();
        if is_of_other_job && !is_forced && !self.resumes_other_version(marker) {
            let cause = message!(
                "it holds the unfinished work of another filter, input or options; use another \
                 folder, or run every shard with ",
                JobOption::Force
            );
            return Err(Error::file(self.folder, cause));
        }
        let own: HashSet<_> = self.listed_slices().into_iter().collect();
        let deleted: HashSet<_> = self.options.leftovers.iter().collect();
        let others = marker.slices.iter().filter(|name| !own.contains(*name));
        let mut others = others.map(|name| self.folder.join(name));
        match others.find(|path| path.exists() && !deleted.contains(path)) {
            Some(slice) => Err(Error::file(
                &slice,
                message!(
                    "it belongs to an unfinished run; finish that with ",
                    JobOption::SkipExisting,
                    ", or use another folder"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Returns the older slices that will be deleted, and adds notes on them and on those that
    /// stay. It refuses to put new slices among older ones of another size or type.
    pub fn leftovers(&self, notes: &mut Vec<Message>) -> Result<Vec<PathBuf>> {
        let is_forced = self.is_forced(Marker::read(self.folder).as_ref());
        let names: Vec<_> = self.names(&self.all_planes).collect();
        let depth = self.options.grid.extent[Z];
        let of_input =
            self.input.slice_names.iter().filter(|_| self.naming.keeps_names()).collect();
        let whole_stacks =
            names.chunks(depth).filter(|_| is_forced && self.all_planes.len() == depth);
        let mut gone: Vec<_> =
            whole_stacks.flat_map(|it| leftovers::continuing(self.folder, it, &of_input)).collect();
        // If the planes were regrouped, several stacks may lead on to the same file.
        let mut seen = HashSet::new();
        gone.retain(|path| seen.insert(path.clone()));
        let gone_names: Vec<_> = gone.iter().filter_map(|path| path.file_name()).collect();
        if let (Some(first), Some(last)) = (gone_names.first(), gone_names.last()) {
            let count = counted(gone.len() as u64, "slice");
            notes.push(message!(
                "deleting {count} of an older, deeper volume: {first:?} to {last:?}"
            ));
        }
        let pattern = Name::new(&names[0]).words;
        let known: HashSet<_> = names.iter().map(|name| &**name).chain(gone_names).collect();
        let mut staying = listing::tiffs_in(self.folder);
        staying.retain(|name| !known.contains(&*name.whole));
        let (alike, others): (Vec<_>, Vec<_>) =
            staying.into_iter().partition(|name| name.words == pattern);
        let volumes = self.options.subset.count(self.input) / self.naming.stacks.len();
        let judge = |name: &Name| {
            let path = self.folder.join(&name.whole);
            leftovers::fits(&path, self.options, volumes).map(|fits| (path, fits))
        };
        // Slices may stay both before and after the new ones.
        let outermost = [alike.iter().find_map(judge), alike.iter().rev().find_map(judge)];
        if let Some((slice, _)) = outermost.iter().flatten().find(|(_, fits)| !fits) {
            let cause = "it would stay among new slices of another size or type; \
                         replace the whole volume, or use another folder";
            return Err(Error::file(slice, cause));
        }
        if let Some(Name { whole, .. }) = alike.first() {
            let count = counted(alike.len() as u64, "older file");
            notes.push(message!("keeping {count} named like the new slices, such as {whole:?}"));
        }
        if let Some([Name { whole, .. }, _]) =
            others.windows(2).find(|it| it[0].words == it[1].words)
        {
            notes.push(message!(
                "keeping the older sequence of {whole:?}; with two, the folder is no volume"
            ));
        }
        Ok(gone)
    }

    /// Moves the slices in from the hidden folder `written`.
    pub fn commit(&self, written: &Path) -> Result<()> {
        let (folder, WriteOptions { region: [.., planes], policy, leftovers, .. }) =
            (self.folder, self.options);
        let rename = |name| Rename { from: written.join(&name), to: folder.join(&name) };
        let mut new: Vec<_> = self.names(planes).map(rename).collect();
        if self.shard.is_none() && !folder.exists() {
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
        if let Some(slice) =
            self.leftovers(&mut Vec::new())?.iter().find(|slice| !told.contains(slice))
        {
            return Err(Error::file(slice, "it appeared during the run; run the command again"));
        }
        let found = Marker::read(folder);
        // A shard whose slices are all there already must not mark a finished folder as unfinished.
        let changes_nothing = self.shard.is_some()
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
            let cause = message!(
                "it exists already, with another result; use ",
                JobOption::Force,
                " to replace it"
            );
            return Err(Error::exists(&slice.to, cause));
        }
        self.pass_on_rights(&new)?;
        let policy = CommitPolicy { replace: replace || self.options.resumes, ..*policy };
        let mut commit = Commit::prepare(policy, new, leftovers)?;
        let is_marked = found.as_ref().map_or(changes_nothing, |it| it.job == self.job());
        if !is_marked || self.shard.is_none() {
            self.mark(&commit, &written.join(marker::NAME), replace)?;
        }
        let applied = commit.apply();
        let is_whole = match (&applied, &self.shard) {
            (Ok(()), None) => true,
            (Err(_), None) => found.is_none() && commit.changed_nothing(),
            (Ok(()), Some(shard)) => {
                File::create(shard.path(folder)).in_file(folder)?;
                self.are_all_shards_done()
            }
            (Err(_), Some(_)) => false,
        };
        let unmark = || {
            remove(&folder.join(marker::NAME))?;
            self.forget_shards(None)
        };
        applied.and(if is_whole { unmark() } else { Ok(()) })?;
        commit.sync(folder)
    }

    /// Gives slices that replace nothing the rights of the first older slice.
    fn pass_on_rights(&self, new: &[Rename]) -> Result<()> {
        let Some(older) = self.paths(&self.all_planes).find(|path| path.is_file()) else {
            return Ok(());
        };
        let mut further = new.iter().filter(|slice| !slice.to.exists());
        further.try_for_each(|slice| rights::inherit_at(&slice.from, &older).in_file(&slice.to))
    }

    /// Puts this job's marker in the folder, by way of the file `hidden`.
    fn mark(&self, commit: &Commit, hidden: &Path, replaces: bool) -> Result<()> {
        let path = self.folder.join(marker::NAME);
        // A single run starts only where it may replace every slice, or where there are none.
        let replaces = replaces || self.job().is_none() && !self.options.resumes;
        let (slices, version) = (self.listed_slices(), VERSION.into());
        Marker { job: self.job(), replaces, slices, version }.write(hidden).in_file(&path)?;
        commit.sync(hidden)?;
        self.forget_shards(self.job())?;
        fs::rename(hidden, &path).in_file(&path)?;
        commit.sync(self.folder)
    }

    /// Removes the files that mark shards as done, except those of one job.
    fn forget_shards(&self, but_of_job: Option<u32>) -> Result<()> {
        let done_shards = DoneShard::all_in(self.folder).into_iter();
        let mut others = done_shards.filter(|shard| Some(shard.job) != but_of_job);
        others.try_for_each(|shard| remove(&shard.path(self.folder)))
    }
}

/// Whether the new slice has the same bytes as the older one.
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
