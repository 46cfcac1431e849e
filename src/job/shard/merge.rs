//! Joins the parts of all shards into the file that a single run would have written.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use crc32fast::Hasher;

use super::{
    Shard,
    fingerprint::fingerprint,
    part::{
        CHECKSUM_BYTES, Label, Provenance, damaged, named_in_store, output_in_name, part_path,
        shard_in_name,
    },
    receipt,
};
use crate::{
    backend::choice::Device,
    error::{Error, Result},
    format::{self, CommitPolicy, Destination, Location, Lock, Share, StoreWriter, WriteOptions},
    stream::{Resources, Runner, record::Observer},
    volume::{Extent, Sink, Z, extent_of, planes_of, voxel_count},
};

/// Enough at once for the sink to compress it on all cores.
const BYTES_AT_ONCE: usize = 16 << 20;

/// The parts of one output, found to be complete and to belong together. No other run writes
/// to the output while this lives.
pub struct Parts {
    _lock: Option<Lock>,
    output: PathBuf,
    provenance: Provenance,
    parts: Vec<PartFile>,
}

struct PartFile {
    shard: Shard,
    path: PathBuf,
    /// Where the next voxels start.
    position: u64,
    /// The size of its share of each volume.
    extent: Extent,
    checksum: Hasher,
}

impl Parts {
    /// `None` if there was only the end of a stopped merge left to do, which this does.
    pub fn find(output: &Path) -> Result<Option<Self>> {
        let _lock = Destination::lock(output, false)?;
        let has_ended_merge = format::end_merge(output)?;
        let mut first: Option<Provenance> = None;
        let mut parts: Vec<PartFile> = Vec::new();
        let in_store = Some(named_in_store(output)).filter(|it| format::parent_of(it).is_dir());
        if in_store.is_none() && has_ended_merge {
            return Ok(None);
        }
        if in_store.is_none() && format::is_store(output) {
            return Err(Error::file(output, "it is a Zarr store that has no parts to merge"));
        }
        let named = in_store.as_deref().unwrap_or(output);
        for shard in all_shards(output, named)? {
            let path = part_path(named, shard);
            let (label, position) = Label::read(&path)?;
            if label.shard != shard {
                return Err(damaged(&path, &format!("it holds shard {}", label.shard)));
            }
            let extent = label.extent();
            match first.as_ref().map(|first| first.difference(&label.provenance)) {
                None => first = Some(label.provenance),
                Some(None) => {}
                Some(Some(what)) => {
                    let first = parts[0].path.display();
                    let cause = format!("it comes from {what} than {first} does");
                    return Err(Error::file(
                        &path,
                        cause + "; run the stale shards again, with --skip-existing or --force",
                    ));
                }
            }
            parts.push(PartFile { shard, path, position, extent, checksum: Hasher::new() });
        }
        let provenance = first.ok_or_else(|| {
            Error::file(output, "there are no parts beside it; write them with --shard I/N first")
        })?;
        if provenance.is_little_endian != cfg!(target_endian = "little") {
            return Err(Error::file(
                output,
                "its parts have the other byte order; merge them where they were made",
            ));
        }
        Ok(Some(Self { _lock, output: output.to_owned(), provenance, parts }))
    }

    pub fn count(&self) -> usize {
        self.parts.len()
    }

    pub fn voxels(&self) -> u64 {
        let each: u64 = self.parts.iter().map(|part| voxel_count(part.extent) as u64).sum();
        each * self.provenance.volumes() as u64
    }

    /// Writes the output, deletes the parts unless they are to stay, and returns the notes.
    pub fn merge(
        &mut self,
        mut policy: CommitPolicy,
        keep_parts: bool,
        threads: Option<usize>,
        observer: &dyn Observer,
    ) -> Result<Vec<String>> {
        let Provenance { ref header, format, compression, .. } = self.provenance;
        if !self.output.is_dir()
            && fingerprint(std::slice::from_ref(&self.output))
                .is_ok_and(|it| it == self.provenance.input)
        {
            return Err(Error::file(
                &self.output,
                "it is the input of its parts, which is never overwritten; rename it",
            ));
        }
        let location = Location::Path(self.output.clone());
        let destination =
            Destination::resolve(&location, header.format(), Some(format), compression)?
                .at_level(self.provenance.compression_level)?;
        // The parts of a store are its chunks, which stay anyway.
        let keep_parts = keep_parts && destination.store().is_none() || destination.is_stream();
        // The parts are the only other copy.
        policy.sync |= !keep_parts;
        let options = WriteOptions { policy, ..self.provenance.write_options() };
        let runner = Runner::for_tasks(
            Resources { device: Device::Cpu, threads, ..Default::default() },
            1,
            1,
        )?;
        runner.within_thread_budget(|| {
            let notes = match destination.store() {
                Some(_) => self.finish_store(&destination, options, observer)?,
                None => {
                    let mut output =
                        format::create(&destination, &self.provenance.header, &options)?;
                    self.copy_voxels(&mut *output.sink, observer)?;
                    output.sink.finish()?;
                    for PartFile { path, .. } in self.parts.iter().filter(|_| !keep_parts) {
                        fs::remove_file(path).map_err(|cause| Error::io(path, cause))?;
                    }
                    output.notes
                }
            };
            Ok(notes.iter().map(|note| format!("{}: {note}", self.output.display())).collect())
        })
    }

    /// The voxels are in the store already. It lacks the chunks that span shares, and its metadata.
    fn finish_store(
        &self,
        destination: &Destination,
        mut options: WriteOptions,
        observer: &dyn Observer,
    ) -> Result<Vec<String>> {
        let Provenance { header, region: [.., planes], .. } = &self.provenance;
        options.share = Some(Share { all_planes: planes.clone(), job: self.provenance.checksum() });
        destination.check(header, &options)?;
        let (store, notes) = StoreWriter::new(destination, header, &options)?;
        for PartFile { path, position, extent, shard, .. } in &self.parts {
            store.take_over(receipt::open(path, *position)?, &shard.to_string())?;
            observer.written((voxel_count(*extent) * self.provenance.volumes()) as u64);
        }
        store.complete()?;
        Ok(notes)
    }

    fn copy_voxels(&mut self, sink: &mut dyn Sink, observer: &dyn Observer) -> Result<()> {
        let (sample_bytes, mut voxels) = (self.provenance.sample.bytes(), Vec::new());
        for volume in 0..self.provenance.volumes() {
            let mut z = 0;
            for part in &mut self.parts {
                let share = planes_of(part.extent, z..z + part.extent[Z]);
                z = share[Z].end;
                for piece in format::pieces_of(&share, BYTES_AT_ONCE / sample_bytes) {
                    voxels.resize(voxel_count(extent_of(&piece)) * sample_bytes, 0);
                    part.read(&mut voxels)?;
                    part.checksum.update(&voxels);
                    sink.write(volume, &piece, &voxels)?;
                    observer.written((voxels.len() / sample_bytes) as u64);
                }
            }
        }
        for part in &mut self.parts {
            let mut stored = [0; CHECKSUM_BYTES as usize];
            part.read(&mut stored)?;
            if stored != part.checksum.clone().finalize().to_le_bytes() {
                return Err(damaged(&part.path, "its voxels do not match their checksum"));
            }
        }
        Ok(())
    }
}

impl PartFile {
    /// Opens the file each time, as there may be more parts than a process may hold open.
    fn read(&mut self, into: &mut [u8]) -> Result<()> {
        let mut read = || -> io::Result<()> {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.position))?;
            file.read_exact(into)
        };
        read().map_err(|cause| Error::io(&self.path, cause))?;
        self.position += into.len() as u64;
        Ok(())
    }
}

/// The shards whose parts are `named` so, in order: all of one split, or none.
fn all_shards(output: &Path, named: &Path) -> Result<Vec<Shard>> {
    let Some(name) = named.file_name().filter(|_| !named.is_dir()) else {
        let cause =
            "is a folder: slices need no merge, and parts in it are merged output by output";
        return Err(Error::Usage(format!("{} {cause}", output.display())));
    };
    if let Some(whole) = output_in_name(name) {
        let [part, whole] =
            [output.to_owned(), output.with_file_name(whole)].map(|it| it.display().to_string());
        return Err(Error::Usage(format!(
            "{part} is a part; give its output, as in merge {whole}"
        )));
    }
    let folder = format::parent_of(named);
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
        let cause =
            format!("missing {absent} of {count} parts; run --shard {}{more}", listed.join(", "));
        return Err(Error::file(output, cause));
    }
    Ok(shards)
}
