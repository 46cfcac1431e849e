//! Where an output goes and in which format, worked out without writing anything.

use std::path::{Path, PathBuf, is_separator};

use super::{
    FORMATS, Format,
    entry::{
        Property,
        ending::{has_ending, stem_before},
        header_patch::HeaderPatch,
        options::{ReadOptions, WriteOptions},
    },
    files_named,
    foreign::Foreign,
    header::{Compression, Header},
    io::{
        commit::already_exists,
        location::{Location, replaceable, resolved},
        lock::Lock,
    },
    mrc,
    packing::Packing,
    slices, tiff, zarr,
};
use crate::{
    error::{Error, Result},
    text::listed,
    volume::SampleType,
};

/// An output whose name, format and compression agree.
#[derive(Clone, Debug)]
pub struct Destination {
    pub(super) location: Location,
    format: Format,
    is_folder: bool,
    pub(crate) packing: Packing,
}

impl Destination {
    /// The format follows from the name; where that says nothing, from `asked`, or else the input.
    pub fn resolve(
        location: &Location,
        input: Format,
        asked: Option<Format>,
        compression: Compression,
    ) -> Result<Self> {
        let path = location.path().unwrap_or(Path::new("-"));
        let wrong = |cause: String| Err(Error::Usage(format!("{}: {cause}", path.display())));
        let last = path.as_os_str().as_encoded_bytes().last();
        // A shell completes the name of a store with a separator too.
        let is_store = asked == Some(Format::Zarr)
            || asked.is_none() && Format::named_by(path).is_some_and(|it| it.0 == Format::Zarr);
        let is_folder = !is_store && last.is_some_and(|&byte| is_separator(char::from(byte)));
        let is_stream = location.path().is_none_or(|path| replaceable(path).is_none());
        let may_be_store = is_store || input == Format::Zarr && zarr::is_store(path);
        if location.path().is_some_and(Path::is_dir) && !is_folder && !may_be_store {
            let cause = "it is a folder; end the name with / to write slices, or use --out-dir";
            return Err(Error::file(path, cause));
        }
        if is_store && is_stream {
            return wrong(zarr::NO_STREAM.into());
        }
        // `--format` overrides such a name, and so does a batch, which has it from an input.
        if let Some(foreign) = Foreign::named_by(path).filter(|_| asked.is_none()) {
            return wrong(foreign.not_written());
        }
        // Raw files go by such endings too, and stay raw.
        let is_open = asked.is_none() && input != Format::Raw;
        let is_binding = |named: &Format| {
            is_open || stem_before(path, named.profile().ambiguous_endings).is_none()
        };
        let named = match is_folder {
            true => Some(Format::Tiff),
            false => Format::named_by(path).map(|(named, _)| named).filter(is_binding),
        };
        // Raw files have any ending.
        let has_unknown_ending = path.extension().is_some() && !is_stream && input != Format::Raw;
        let format = match (named, asked) {
            (Some(named), Some(asked)) if named != asked => {
                return wrong(format!("the name means {named}, but --format says {asked}"));
            }
            (None, None) if has_unknown_ending => {
                let endings: Vec<_> = FORMATS.iter().map(|it| it.profile().endings[0]).collect();
                let endings = endings.join(", ");
                return wrong(format!(
                    "the name tells no format; end it in {endings} or /, or give --format"
                ));
            }
            (None, None) if is_stream && input == Format::Zarr => Format::Tiff,
            _ => named.or(asked).unwrap_or(input),
        };
        let (profile, is_gzip) = (format.profile(), has_ending(path, ".gz"));
        if profile.takes_compression && is_gzip {
            return wrong(format!("{} is compressed with --compress", profile.title));
        }
        if !profile.takes_compression && compression != Compression::None {
            let takers = FORMATS.iter().map(|it| it.profile()).filter(|it| it.takes_compression);
            let takers = listed(&takers.map(|it| it.title).collect::<Vec<_>>(), "and");
            return wrong(format!("--compress is for {takers}; for gzip, end the name in .gz"));
        }
        if format == Format::Zarr && compression == Compression::Lzw {
            return wrong("Zarr has no LZW; give --compress zstd, deflate or none".into());
        }
        let packing = Packing::new(compression, is_gzip);
        Ok(Self { location: location.clone(), format, is_folder, packing })
    }

    /// Refuses a level that the output's compression does not have.
    pub(crate) fn at_level(self, level: Option<i32>) -> Result<Self> {
        let path = self.location.path().unwrap_or(Path::new("-")).display();
        let packing = level.map_or(Ok(self.packing), |level| self.packing.at_level(level));
        let packing = packing.map_err(|cause| Error::Usage(format!("{path}: {cause}")))?;
        Ok(Self { packing, ..self })
    }

    /// Whether a file, both of a pair, or a store is there. A power cut can leave a new file empty.
    pub fn is_written(path: &Path) -> bool {
        let is_there = |path: &PathBuf| {
            path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
                && replaceable(path).is_some()
        };
        files_named(path).iter().all(is_there) || zarr::is_finished(path)
    }

    /// Keeps other writers from the output, but for other shards if `is_shard`.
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

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.location.path().filter(|_| self.is_folder)
    }

    /// The folder of a Zarr output.
    pub(crate) fn store(&self) -> Option<&Path> {
        self.location.path().filter(|_| self.format == Format::Zarr)
    }

    /// Shards share the planes in steps of this many.
    pub(crate) fn share_depth(&self, input: &Header, options: &WriteOptions) -> Result<usize> {
        self.store().map_or(Ok(1), |store| zarr::share_depth(store, input, options))
    }

    /// Whether it is standard output, a pipe or a device: written to, and never in the way.
    pub fn is_stream(&self) -> bool {
        self.location.path().is_none_or(|path| replaceable(path).is_none())
    }

    pub(super) fn holds(&self, property: Property, input: &Header) -> bool {
        self.format.entry().holds(property, input, self.location.path().filter(|_| !self.is_folder))
    }

    /// Whether the input's scale can be written with the stored values. If not, it must be applied.
    pub fn holds_scale(&self, input: &Header) -> bool {
        self.holds(Property::Scale, input)
    }

    /// The files that writing makes.
    pub fn files(&self, input: &Header, options: &WriteOptions) -> Result<Vec<PathBuf>> {
        let Some(folder) = self.folder() else {
            return Ok(self.location.path().map(files_named).unwrap_or_default());
        };
        slices::Target::new(folder, input, options).files()
    }

    /// Whether an earlier run finished this output, or this shard's share of a folder.
    pub fn is_complete(&self, input: &Header, options: &WriteOptions) -> bool {
        match self.folder() {
            Some(folder) => slices::Target::new(folder, input, options).is_complete(),
            None => self.location.path().is_some_and(Self::is_written),
        }
    }

    /// Refuses a name that would be untrue of the output. A job asks before it starts. A merge does
    /// not, since its parts are computed and named already.
    pub(crate) fn check_name(&self, input: &Header, options: &WriteOptions) -> Result<()> {
        let Some(path) = self.location.path().filter(|_| !self.is_folder) else { return Ok(()) };
        match self.format {
            Format::Tiff => tiff::check_name(path, &HeaderPatch::new(input, options)),
            Format::Mrc => mrc::check_name(path, &HeaderPatch::new(input, options)),
            _ => Ok(()),
        }
    }

    /// Refuses a type that the format lacks, and an output that is in the way.
    pub fn check(&self, input: &Header, options: &WriteOptions) -> Result<()> {
        let holds = |sample: &SampleType| self.format.entry().holds_type(*sample);
        if !holds(&options.sample) {
            let held = SampleType::ALL.into_iter().filter(holds).map(|it| it.to_string());
            let (title, held) = (self.format.profile().title, listed(&Vec::from_iter(held), "or"));
            let cause = format!("{title} cannot hold {}; give --type {held}", options.sample);
            return Err(Error::Usage(cause));
        }
        self.location.path().map_or(Ok(()), zarr::refuse_level)?;
        if options.policy.replace {
            self.refuse_other_than_one_image()?;
        }
        if let Some(store) = self.store() {
            return zarr::check(store, input, options);
        }
        if !options.zarr.is_default() {
            let name = self.location.name("standard output");
            let cause = "--chunks, --levels and --zarr-version are for Zarr; end the name in .zarr";
            return Err(Error::Usage(format!("{name}: {cause}")));
        }
        if let Some(folder) = self.folder() {
            return slices::Target::new(folder, input, options).may_replace().map(drop);
        }
        let files = self.files(input, options)?;
        let in_the_way = |file: &&PathBuf| file.exists() && !options.policy.replace;
        let Some(file) = files.iter().find(in_the_way).filter(|_| !self.is_stream()) else {
            return Ok(());
        };
        // Half of a pair may as well be someone's raw scan, so `--skip-existing` leaves it alone.
        Err(match files.iter().find(|file| !file.exists()) {
            Some(other) => Error::file(
                file,
                format!(
                    "it exists already, but {} does not, as after a killed run; \
                     use --force to replace it",
                    other.display()
                ),
            ),
            None => already_exists(file),
        })
    }

    /// `--force` replaces one whole image. A TIFF may hold several, or only a part of one.
    fn refuse_other_than_one_image(&self) -> Result<()> {
        let Some(file) = self.location.path().filter(|it| it.is_file() && !self.is_stream()) else {
            return Ok(());
        };
        let options = ReadOptions { is_header_only: true, ..ReadOptions::default() };
        let Ok(older) = slices::open_file(file, &options) else { return Ok(()) };
        // Its `files` are the others that its metadata names.
        let what = match (older.header.series_count, older.files.len()) {
            (series @ 2.., _) => format!("it holds {series} series"),
            (_, others @ 1..) => format!("it is one of the {} files of an image", others + 1),
            _ => return Ok(()),
        };
        let advice = "delete it, or choose another name";
        Err(Error::file(file, format!("{what}, and so is never replaced; {advice}")))
    }

    /// The older files that writing will delete, and notes on those and on any that stay.
    pub fn leftovers(
        &self,
        input: &Header,
        options: &WriteOptions,
    ) -> Result<(Vec<PathBuf>, Vec<String>)> {
        let of = |folder| slices::Target::new(folder, input, options).leftovers();
        self.folder().map_or(Ok(Default::default()), of)
    }
}
