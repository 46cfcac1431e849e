//! An output: where it goes, in which format, and what it will hold.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    CONTAINERS, FORMATS, Format,
    container::{Container, Coverage},
    entry::{
        Encoding, Property, ending::has_ending, header_patch::HeaderPatch, options::WriteOptions,
    },
    files_named,
    header::{Compression, Header, axes},
    io::{
        atomic_file::AtomicFile,
        commit::create_folders,
        fault::InFile,
        location::{Location, parent_of, replaceable, resolved},
        lock::Lock,
        reorder::ReorderedSink,
    },
    output_name::{choose_format, is_stream, misuse},
    packing::Packing,
    part::{NewPart, PartBody},
};
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, message, usage},
    text::listed,
    volume::{SampleType, Sink, Z},
};

/// What the user asks of an output's format.
#[derive(Clone, Copy, Default)]
pub struct OutputChoice {
    pub format: Option<Format>,
    pub compression: Compression,
    pub level: Option<i32>,
    /// A batch may mix formats, so it drops the options that an output's format lacks. It also
    /// makes the folders that its outputs need.
    pub is_batch: bool,
    /// A merge keeps the format of its parts under an ending that other programs use too, such as
    /// `.map`. The shards of releases allowed any format there.
    pub is_merge: bool,
}

/// An output whose name, format and compression agree. Its bytes depend only on these fields and
/// on the voxels.
#[derive(Clone)]
pub struct Destination {
    pub location: Location,
    pub input: Header,
    pub options: WriteOptions,
    pub(crate) packing: Packing,
    format: Format,
    container: &'static dyn Container,
    is_batch: bool,
}

impl Destination {
    /// Chooses the format and the compression, and writes nothing. `from` is the location of the
    /// input, which an array does not have.
    pub fn new(
        to: &Location,
        from: Option<&Location>,
        input: &Header,
        choice: OutputChoice,
    ) -> Result<Self> {
        let OutputChoice { format: asked, compression, level, is_batch, is_merge } = choice;
        // An array has no format to keep, and bare voxels under a name such as `a.npy` would
        // mislead.
        let kept = if from.is_some() { input.format } else { Format::Tiff };
        let fallback = match asked {
            // The outputs of a batch have the names of their inputs, with whatever ending.
            None if is_batch => Some(input.format),
            // The user may have meant the format of the piped input.
            Some(format) if format == input.format && from == Some(&Location::Standard) => None,
            _ => asked,
        };
        let (format, container) = choose_format(to, kept, asked, is_merge)
            .or_else(|error| choose_format(to, kept, fallback, is_merge).or(Err(error)))?;
        let is_dropped = is_batch && !format.profile().takes_compression();
        let compression = if is_dropped { Compression::None } else { compression };
        let compression = choose_compression(format, compression).map_err(|it| misuse(to, it))?;
        let mut packing =
            Packing::new(compression, to.path().is_some_and(|it| has_ending(it, ".gz")));
        if let Some(level) = level.filter(|_| !is_batch || packing.has_levels()) {
            packing = packing.at_level(level).map_err(|cause| misuse(to, cause))?;
        }
        let (location, options) = (to.clone(), WriteOptions::like(input));
        Ok(Self { location, input: input.clone(), options, packing, format, container, is_batch })
    }

    /// Sets what the output will hold, and refuses a name that would be untrue of that. A merge
    /// sets `options` itself, since its parts are computed and named already.
    pub fn plan(&mut self, input: &Header, options: WriteOptions) -> Result<()> {
        (self.input, self.options) = (input.clone(), options);
        if self.is_batch && !self.format.profile().is_chunked {
            self.options.zarr = Default::default();
        }
        let patch = HeaderPatch::new(&self.input, &self.options);
        self.file_name().map_or(Ok(()), |path| self.format.entry().check_name(path, &patch))
    }

    /// Whether a finished file, pair of files or store is at the path.
    pub fn is_written(path: &Path) -> bool {
        CONTAINERS.iter().any(|container| container.is_written(path))
    }

    /// Keeps other writers away from the output. Shards of one output do not exclude each other.
    pub(crate) fn lock(output: &Path, is_shard: bool) -> Result<Option<Lock>> {
        let take = if is_shard { Lock::shared } else { Lock::exclusive };
        // Both names of a pair stand for one output.
        let first = resolved(&files_named(output).swap_remove(0));
        replaceable(output).map(|_| take(&first)).transpose()
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.location.path()
    }

    /// Returns the path, or `-` for standard output.
    pub(super) fn name(&self) -> &Path {
        self.path().unwrap_or(Path::new("-"))
    }

    /// Returns the name whose ending may ask for a flavour. A folder of slices has no such name.
    fn file_name(&self) -> Option<&Path> {
        self.path().filter(|_| self.coverage() != Coverage::Folder)
    }

    pub fn is_stream(&self) -> bool {
        is_stream(&self.location)
    }

    pub(crate) fn coverage(&self) -> Coverage {
        self.container.coverage()
    }

    /// Returns the nearest folder that exists and will hold the output. A stream has none.
    pub(crate) fn nearest_folder(&self) -> Option<PathBuf> {
        let output = std::path::absolute(self.path().filter(|_| !self.is_stream())?).ok()?;
        let output = output.canonicalize().unwrap_or(output);
        // The folder of a store is replaced, whereas a folder of slices stays.
        let mut above = output.ancestors().skip(usize::from(self.coverage() != Coverage::Folder));
        above.find(|folder| folder.is_dir())?.canonicalize().ok()
    }

    pub(super) fn holds(&self, property: Property) -> bool {
        self.format.entry().holds(property, &self.input, self.file_name())
    }

    /// Whether the input's scale can be written with the stored values. If not, it must be applied.
    pub fn holds_scale(&self) -> bool {
        self.holds(Property::Scale)
    }

    /// Whether the input's spacing is restated in the terms of another format.
    pub(crate) fn converts_spacing(&self) -> bool {
        ![self.input.format, Format::Raw].contains(&self.format)
    }

    /// Returns the paths that writing makes.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.container.files(self)
    }

    /// Whether an earlier run finished this output, or this shard's slices of it.
    pub fn is_complete(&self) -> bool {
        self.container.is_complete(self)
    }

    /// Refuses a type or options that the format lacks, and an output whose place is taken.
    pub(super) fn check(&self) -> Result<()> {
        let (profile, sample) = (self.format.profile(), self.options.sample);
        let holds = |sample: &SampleType| self.format.entry().holds_type(*sample);
        if !holds(&sample) {
            let held = SampleType::ALL.into_iter().filter(holds).map(|it| it.to_string());
            let advice = JobOption::Type.set_to(listed(&Vec::from_iter(held), "or"));
            return Err(usage!(profile.title, " cannot hold {sample}; give ", advice));
        }
        CONTAINERS.iter().try_for_each(|container| container.protect_from(self))?;
        if !profile.is_chunked && self.options.zarr != Default::default() {
            use JobOption::{Chunks, Levels, ZarrVersion};
            let options = message!(Chunks, ", ", Levels, " and ", ZarrVersion);
            let name = self.location.name("standard output");
            let cause = message!("{name}: ", options, " are for Zarr; end the name in .zarr");
            return Err(Error::usage(cause));
        }
        self.container.check(self)
    }

    /// Refuses, before any work, an output that cannot be written. Settles which older files the
    /// run will delete, and returns notes on them. `part` is the path of a shard's part.
    pub(crate) fn claim(&mut self, part: Option<&Path>) -> Result<Vec<Message>> {
        let mut notes = Vec::new();
        self.options.leftovers = self.container.leftovers(self, &mut notes)?;
        // A resumed run gets here only if its part, or an empty file, was found to be stale.
        let is_empty = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let is_stale = part.is_some() || self.path().is_some_and(is_empty);
        self.options.policy.replace |= self.options.resumes && is_stale;
        self.check()?;
        // Nothing is in the way in a folder that a batch has yet to make.
        if self.path().is_some_and(|path| !self.is_batch || parent_of(path).exists()) {
            self.container.check_access(self, part)?;
        }
        Ok(notes)
    }

    /// Makes the folder that an output of a batch lies in.
    pub(crate) fn make_folders(&self) -> Result<()> {
        let folder = self.path().and_then(Path::parent).filter(|_| self.is_batch);
        folder.map_or(Ok(()), |folder| create_folders(folder, self.options.policy))
    }

    /// Starts the output. Adds notes on what is lost or changed, which do not name the output.
    pub fn create(&self, notes: &mut Vec<Message>) -> Result<Box<dyn Sink>> {
        let WriteOptions { region, grid, scale, .. } = &self.options;
        if grid.extent[Z] > 1 && self.input.axes.iter().all(|it| it.axis.spatial() != Some(Z)) {
            return Err(Error::usage("the input has no z axis, so it cannot gain slices"));
        }
        for ((range, size), axis) in region.iter().zip(grid.extent).zip(['x', 'y', 'z']) {
            if range.is_empty() || range.end > size {
                let (start, end) = (range.start, range.end);
                let cause = format!("{start}:{end} is not within 0:{size} along {axis}");
                return Err(Error::usage(cause));
            }
        }
        if scale.is_some() && !self.holds_scale() {
            return Err(Error::usage("the output's format cannot hold the input's scale"));
        }
        self.check()?;
        self.container.create(self, notes)
    }

    /// Wraps a format's encoder, which takes the voxels in their stored order, in a sink.
    pub(super) fn sink_for(
        &self,
        encoding: Encoding,
        notes: &mut Vec<Message>,
    ) -> Result<Box<dyn Sink>> {
        let patch = HeaderPatch::new(&self.input, &self.options);
        notes.extend(self.note_on_losses(&patch).into_iter().chain(encoding.notes));
        // Beside the output there is room for a volume, which the system's temporary folder may
        // lack.
        let scratch_folder = self.nearest_folder().unwrap_or_else(std::env::temp_dir);
        let layout = axes::layout(&patch.output.axes, &encoding.axes, self.options.sample.bytes());
        Ok(Box::new(ReorderedSink::new(encoding.encoder, layout, scratch_folder)?))
    }

    /// Opens the output's file for a format's encoder.
    pub(super) fn start(&self) -> Result<AtomicFile> {
        self.start_at(&self.location)
    }

    /// Opens one file of a pair.
    pub(super) fn start_at(&self, location: &Location) -> Result<AtomicFile> {
        let file = match location {
            Location::Path(path) => AtomicFile::create(path, self.options.policy)?,
            Location::Standard => AtomicFile::standard_output(self.options.policy)?,
        };
        if file.is_terminal() {
            let cause = "binary data is not written to a terminal; redirect it, or name a file";
            return Err(Error::usage(cause));
        }
        Ok(file)
    }
}

/// The protocol for shards, whose steps the module `container` explains.
impl Destination {
    pub(crate) fn share_depth(&self) -> Result<usize> {
        self.container.share_depth(self)
    }

    pub(crate) fn has_parts(&self) -> bool {
        self.container.part_stem(self.name()).is_some()
    }

    /// Returns the path that the parts are named after. It may change when a merge ends.
    pub(crate) fn part_stem(&self) -> PathBuf {
        self.container.part_stem(self.name()).unwrap_or_default()
    }

    pub(crate) fn create_part(&self, part: &NewPart) -> Result<Box<dyn Sink>> {
        // A merge may have ended since `claim`.
        self.check()?;
        self.container.create_part(self, part)
    }

    /// Finishes the output from all its parts, and returns the notes.
    pub(crate) fn merge(
        mut self,
        parts: &[PartBody],
        keep_parts: bool,
        written: &dyn Fn(u64),
    ) -> Result<Vec<Message>> {
        let container = self.container;
        let keeps_copy = keep_parts && container.parts_hold_voxels() || self.is_stream();
        // Once the parts are gone, the output is the only copy.
        self.options.policy.sync |= !keeps_copy;
        let notes = container.merge(self, parts, written)?;
        // Parts without voxels lie in the output, which removes them when it is finished.
        if container.parts_hold_voxels() && !keeps_copy {
            parts.iter().try_for_each(|part| fs::remove_file(&part.path).in_file(&part.path))?;
        }
        Ok(notes)
    }
}

/// Resolves `Auto`, and refuses a compression that the format lacks.
fn choose_compression(format: Format, asked: Compression) -> Result<Compression, Message> {
    let (title, known) = (format.profile().title, format.profile().compressions);
    match asked {
        Compression::Auto => Ok(known.first().copied().unwrap_or(Compression::None)),
        _ if asked == Compression::None || known.contains(&asked) => Ok(asked),
        _ if known.is_empty() => {
            let takers = FORMATS.iter().map(|it| it.profile()).filter(|it| it.takes_compression());
            let takers = listed(&takers.map(|it| it.title).collect::<Vec<_>>(), "and");
            Err(message!(JobOption::Compress, " is for {takers}; for gzip, end the name in .gz"))
        }
        _ => {
            let known = listed(&known.iter().map(Compression::to_string).collect::<Vec<_>>(), "or");
            let asked = asked.to_string().to_uppercase();
            Err(message!("{title} has no {asked}; give ", JobOption::Compress.set_to(known)))
        }
    }
}
