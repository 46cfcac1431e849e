//! Joins the parts of all shards into the output that a single run would have written.

use std::{
    fs, io,
    path::{Path, PathBuf},
    slice,
};

use super::{
    Shard,
    fingerprint::fingerprint,
    part::{Label, Provenance, output_in_name, part_path, shard_in_name},
};
use crate::{
    backend::choice::Device,
    error::{Error, Result},
    format::{
        self, CommitPolicy, Destination, Location, Lock, OutputChoice, PartBody, WriteOptions,
        damaged_part,
    },
    message::{JobOption, Message, message, usage},
    stream::{Resources, Runner, record::Observer},
    volume::Z,
};

/// The parts of one output, found to be complete and to belong together. No other run writes
/// to the output while this lives.
pub struct Parts {
    _lock: Option<Lock>,
    output: PathBuf,
    provenance: Provenance,
    bodies: Vec<PartBody>,
}

impl Parts {
    /// Finds and checks the parts. If a merge was stopped when it had only to clean up, this
    /// cleans up and returns `None`.
    pub fn find(output: &Path) -> Result<Option<Self>> {
        let _lock = Destination::lock(output, false)?;
        let Some(stem) = format::stem_of_parts(output)? else { return Ok(None) };
        let (mut first, mut bodies) = (None::<Provenance>, Vec::<PartBody>::new());
        for shard in all_shards(output, &stem)? {
            let path = part_path(&stem, shard);
            let (label, start) = Label::read(&path)?;
            if label.shard != shard {
                return Err(damaged_part(&path, &format!("it holds shard {}", label.shard)));
            }
            if let Some(what) = first.as_ref().and_then(|it| it.difference(&label.provenance)) {
                let first = bodies[0].path.display();
                let cause = message!("it comes from ", what, " than {first} does");
                let options = message!(JobOption::SkipExisting, " or ", JobOption::Force);
                let cause = message!(cause, "; run the stale shards again, with ", options);
                return Err(Error::file(&path, cause));
            }
            bodies.push(PartBody { path, start, depth: label.depth(), shard: shard.to_string() });
            first.get_or_insert(label.provenance);
        }
        let Some(provenance) = first else {
            let advice = message!("write them with ", JobOption::Shard.set_to("I/N"), " first");
            return Err(Error::file(output, message!("there are no parts beside it; ", advice)));
        };
        if provenance.is_little_endian != cfg!(target_endian = "little") {
            let cause = "its parts have the other byte order; merge them where they were made";
            return Err(Error::file(output, cause));
        }
        Ok(Some(Self { _lock, output: output.to_owned(), provenance, bodies }))
    }

    pub fn count(&self) -> usize {
        self.bodies.len()
    }

    pub fn voxels(&self) -> u64 {
        self.provenance.voxels_in(self.provenance.whole.region[Z].len())
    }

    /// Writes the output, deletes the parts unless they are to stay, and returns the notes.
    pub fn merge(
        &self,
        policy: CommitPolicy,
        keep_parts: bool,
        threads: Option<usize>,
        observer: &dyn Observer,
    ) -> Result<Vec<Message>> {
        let Self { output, provenance, bodies, .. } = self;
        if output.is_file()
            && fingerprint(slice::from_ref(output)).is_ok_and(|it| it == provenance.input)
        {
            let cause = "it is the input of its parts, which is never overwritten; rename it";
            return Err(Error::file(output, cause));
        }
        let choice = OutputChoice {
            format: Some(provenance.format),
            compression: provenance.compression,
            level: provenance.compression_level,
            is_batch: false,
            is_merge: true,
        };
        let location = Location::Path(output.clone());
        let mut to = Destination::new(&location, None, &provenance.header, choice)?;
        to.options = WriteOptions { policy, ..provenance.whole.clone() };
        let resources = Resources { device: Device::Cpu, threads, ..Default::default() };
        let notes = Runner::for_tasks(resources, 1, 1)?.within_thread_budget(|| {
            to.merge(bodies, keep_parts, &|voxels| observer.written(voxels))
        })?;
        Ok(notes.into_iter().map(|note| note.about(output.display())).collect())
    }
}

/// Returns the shards whose parts have this `stem`, in order. Refuses an incomplete or mixed set.
fn all_shards(output: &Path, stem: &Path) -> Result<Vec<Shard>> {
    let Some(name) = stem.file_name().filter(|_| !stem.is_dir()) else {
        let cause =
            "is a folder: slices need no merge, and parts in it are merged output by output";
        return Err(Error::usage(format!("{} {cause}", output.display())));
    };
    if let Some(whole) = output_in_name(name) {
        let [part, whole] =
            [output.to_owned(), output.with_file_name(whole)].map(|it| it.display().to_string());
        return Err(usage!("{part} is a part; give its output, as in merge {whole}"));
    }
    let folder = format::parent_of(stem);
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|cause| Error::io(folder, cause))?;
    let mut shards: Vec<_> =
        entries.iter().filter_map(|entry| shard_in_name(&entry.file_name(), name)).collect();
    shards.sort_by_key(|shard| (shard.count, shard.index));
    shards.dedup();
    let (Some(first), Some(last)) = (shards.first(), shards.last()) else { return Ok(shards) };
    let count = first.count;
    if count != last.count {
        let cause = format!("there are parts of {count} and of {} shards", last.count);
        return Err(Error::file(output, cause + "; delete those of the older run"));
    }
    if shards.len() < count {
        const LISTED: usize = 20;
        let is_missing = |index: &usize| shards.binary_search_by_key(index, |it| it.index).is_err();
        let missing = (0..count).filter(is_missing).take(LISTED);
        let listed: Vec<_> = missing.map(|index| Shard { index, count }.to_string()).collect();
        let absent = count - shards.len();
        let more = if absent > LISTED { ", ..." } else { "" };
        let shards = JobOption::Shard.set_to(listed.join(", "));
        let cause = message!("missing {absent} of {count} parts; run ", shards, more);
        return Err(Error::file(output, cause));
    }
    Ok(shards)
}
