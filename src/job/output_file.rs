//! The file, folder or shard's part that a job writes, and what may stand in its way.

use std::path::{Path, PathBuf};

use super::{
    overwrites::{Inputs, check_distinct, true_name},
    request::Request,
    shard::part::{Part, Provenance},
};
use crate::{
    error::{Error, Result},
    format::{
        self, AtomicFile, Compression, Destination, Format, Header, Location, Lock, OpenInput,
        Share, StoreWriter, WriteOptions,
    },
    volume::{Region, Sink, Z},
};

/// The format and the container that an output's name and the options ask for.
pub fn destination(
    request: &Request,
    from: Option<&Location>,
    to: &Location,
    input: &Header,
) -> Result<Destination> {
    let format = request.options.format;
    // A batch may mix formats, and its outputs have their inputs' names, with whatever ending.
    let fallback = match format {
        None if request.is_batch => Some(input.format()),
        // --format spoke of the `-` that is the input.
        Some(format) if format == input.format() && from == Some(&Location::Standard) => None,
        _ => format,
    };
    let is_spared =
        request.is_batch && !format.unwrap_or(input.format()).profile().takes_compression;
    // An array has no format to keep, and bare voxels under a name such as `a.npy` would mislead.
    let kept = if from.is_some() { input.format() } else { Format::Tiff };
    let resolve = |format, compression| Destination::resolve(to, kept, format, compression);
    let found = resolve(format, Compression::None)
        .or_else(|error| resolve(fallback, Compression::None).or(Err(error)))?;
    let destination = match is_spared {
        true => found,
        false => resolve(Some(found.format()), request.compression(found.format()))?,
    };
    let takes_level = !request.is_batch || destination.packing.has_levels();
    destination.at_level(request.options.compression_level.filter(|_| takes_level))
}

pub struct JobFile {
    destination: Destination,
    /// What this job writes: the output, or a part of it.
    pub location: Location,
    pub write: WriteOptions,
    part: Option<Part>,
    /// The output's folder is made if it is missing.
    makes_folders: bool,
}

impl JobFile {
    /// `write` describes the whole output, of which a shard takes its share. It is refused if it
    /// is one of the files that the job reads. The first of `inputs` is the main one.
    pub fn new(
        request: &Request,
        inputs: &[OpenInput],
        (to, destination): (&Location, Destination),
        mut write: WriteOptions,
    ) -> Result<Self> {
        let Request { shard, also_written, is_batch, .. } = request;
        let input = &inputs[0];
        if *is_batch && destination.store().is_none() {
            write.zarr = Default::default();
        }
        destination.check_name(&input.header, &write)?;
        let mut part = None;
        if let Some(shard) = *shard {
            if destination.is_stream() {
                return Err(Error::Usage("--shard needs a file or a folder as its output".into()));
            }
            let asked = (&request.filter, &request.options);
            let provenance = Provenance::new(asked, (inputs, &destination), &write)?;
            let all_planes = write.region[Z].clone();
            let depth = destination.share_depth(&input.header, &write)?;
            write.region[Z] = shard.share_in_steps(&all_planes, depth);
            write.share = Some(Share { all_planes, job: provenance.checksum() });
            let file = to.path().filter(|_| !destination.is_folder());
            part = file.map(|file| Part::new(file, shard, provenance));
        }

        let inputs = Inputs::of_job(request, inputs);
        let mut outputs = destination.files(&input.header, &write)?;
        outputs.extend(part.as_ref().map(Part::path));
        match to.path() {
            Some(folder) if destination.is_folder() => inputs.protect_from_folder(folder)?,
            Some(store) if destination.store().is_some() => inputs.protect_from_store(store)?,
            None if cfg!(unix) => outputs.push("/dev/stdout".into()),
            _ => {}
        }
        outputs.iter().chain(also_written).try_for_each(|output| inputs.protect_from(output))?;
        check_distinct(also_written, &outputs)?;

        let file = part.as_ref().filter(|_| destination.store().is_none());
        let location = file.map_or(to.clone(), |part| Location::Path(part.path()));
        Ok(Self { destination, location, write, part, makes_folders: *is_batch })
    }

    /// The nearest folder that exists and holds the output. A stream or a device has none.
    pub fn folder(&self) -> Option<PathBuf> {
        let output = true_name(self.location.path().filter(|_| !self.destination.is_stream())?);
        // The folder of a store is replaced, whereas one of slices stays.
        let mut above = output.ancestors().skip(usize::from(!self.destination.is_folder()));
        above.find(|folder| folder.is_dir()).map(Path::to_owned)
    }

    /// Whether an earlier run wrote it.
    pub fn is_done(&self, input: &Header) -> bool {
        match &self.part {
            Some(part) => part.is_written(),
            None => self.destination.is_complete(input, &self.write),
        }
    }

    /// Refuses an output that is in the way. Returns notes on the files that the run will delete.
    pub fn claim(&mut self, input: &Header) -> Result<Vec<String>> {
        let Self { destination, location, write, .. } = self;
        // A part or an empty file that `is_done` did not accept is stale.
        let is_empty = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let is_stale = self.part.is_some() || location.path().is_some_and(is_empty);
        let notes;
        (write.leftovers, notes) = destination.leftovers(input, write)?;
        write.policy.replace |= write.resumes && is_stale;
        destination.check(input, write)?;
        // In a folder that is yet to be made, nothing is in the way.
        let has_folder = |file: &&Path| format::parent_of(file).exists();
        let part = self.part.as_ref().map(Part::path);
        let file = match location.path().filter(|it| !self.makes_folders || has_folder(it)) {
            Some(store) if destination.store().is_some() => {
                format::parent_of(store).metadata().map_err(|cause| Error::io(store, cause))?;
                part.as_deref().filter(has_folder)
            }
            path => path.filter(|_| !destination.is_folder()),
        };
        file.map_or(Ok(()), |file| AtomicFile::check(file, write.policy.replace))?;
        Ok(notes)
    }

    /// Adds to `notes` what the format loses. A shard with no slices of a folder has no sink.
    pub fn create(&self, input: &Header, notes: &mut Vec<String>) -> Result<Option<Box<dyn Sink>>> {
        let parent = self.location.path().and_then(Path::parent);
        if let Some(folder) = parent.filter(|_| self.makes_folders) {
            format::create_folders(folder, self.write.policy)?;
        }
        let is_shard = self.write.share.is_some();
        let output = self.destination.path();
        let _lock = output.map_or(Ok(None), |it| Destination::lock(it, is_shard))?;
        let sink = match &self.part {
            Some(part) => {
                // A merge may have ended since `claim`. For other outputs, `create` checks again.
                self.destination.check(input, &self.write)?;
                let store = self.destination.store().map(|_| {
                    // A shard that resumes may clear the store, which must not be another job's.
                    let resumes = self.write.resumes && part.is_among_its_own();
                    let write = WriteOptions { resumes, ..self.write.clone() };
                    StoreWriter::new(&self.destination, input, &write)
                });
                part.create(self.write.policy, store.transpose()?.map(|it| it.0))?
            }
            None if self.write.region[Z].is_empty() => return Ok(None),
            None => {
                let output = format::create(&self.destination, input, &self.write)?;
                notes.extend(output.notes);
                output.sink
            }
        };
        Ok(Some(Box::new(LockedSink { sink, _lock })))
    }
}

/// Holds the output's lock until the sink is finished or dropped.
struct LockedSink {
    sink: Box<dyn Sink>,
    _lock: Option<Lock>,
}

impl Sink for LockedSink {
    fn least_memory(&self) -> usize {
        self.sink.least_memory()
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.prepare(bytes)
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.sink.write(volume, region, voxels)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
