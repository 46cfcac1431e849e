//! Where an output goes and in which format, worked out without writing anything.

use std::path::{Path, PathBuf, is_separator};

use super::{
    ending::{has_ending, named_format},
    header::{Compression, Format, Header},
    io::{
        commit::already_exists,
        location::{Location, replaceable},
    },
    nifti,
    options::WriteOptions,
    slices, tiff,
};
use crate::{
    error::{Error, Result},
    volume::Z,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Container {
    Tiff,
    /// A TIFF whose name asks for OME metadata.
    OmeTiff,
    Slices(PathBuf),
    Nifti,
    NiftiPair {
        header: PathBuf,
        image: PathBuf,
    },
    Raw,
}

/// An output whose name, format and compression agree.
#[derive(Clone, Debug)]
pub struct Destination {
    pub(super) location: Location,
    pub(super) container: Container,
    pub(super) compression: Compression,
    pub(super) is_gzip: bool,
}

impl Destination {
    /// The format follows from the name; where that says nothing, from `format`, or else the input.
    pub fn resolve(
        location: &Location,
        input: &Header,
        format: Option<Format>,
        compression: Compression,
    ) -> Result<Self> {
        let path = location.path().unwrap_or(Path::new("-"));
        let wrong = |cause: String| Err(Error::Usage(format!("{}: {cause}", path.display())));
        let is_gzip = has_ending(path, ".gz");
        let named = container_from_name(path);
        if location.path().is_some_and(Path::is_dir) && !matches!(named, Some(Container::Slices(_)))
        {
            let cause = "it is a folder; end the name with / to write slices, or use --out-dir";
            return Err(Error::file(path, cause));
        }
        let is_unknown_kind = path.extension().is_some()
            && replaceable(path).is_some()
            && !(input.format == Format::Raw && named.is_none());
        let container = match (named, format.unwrap_or(input.format)) {
            (Some(container), _) => container,
            (None, _) if format.is_none() && is_unknown_kind => {
                return wrong(
                    "the name tells no format; end it in .tif, .nii, .nii.gz, .hdr, .raw or /, \
                     or give --format"
                        .into(),
                );
            }
            (None, Format::Tiff) => Container::Tiff,
            (None, Format::Nifti) => Container::Nifti,
            (None, Format::Raw) => Container::Raw,
        };
        let destination = Self { location: location.clone(), container, compression, is_gzip };
        match (destination.format(), format) {
            (named, Some(asked)) if named != asked => {
                wrong(format!("the name means {named}, but --format says {asked}"))
            }
            (Format::Tiff, _) if is_gzip => wrong("TIFF is compressed with --compress".into()),
            (Format::Nifti | Format::Raw, _) if compression != Compression::None => {
                wrong("--compress is for TIFF; for gzip, end the name in .gz".into())
            }
            _ => Ok(destination),
        }
    }

    /// Whether a file, or both of a pair, is there. A power cut can leave a new file empty.
    pub fn is_written(path: &Path) -> bool {
        let holds_data = |path: &Path| {
            path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
                && replaceable(path).is_some()
        };
        match nifti::pair_names(path) {
            Some((header, image)) => holds_data(&header) && holds_data(&image),
            None => holds_data(path),
        }
    }

    pub fn format(&self) -> Format {
        match self.container {
            Container::Tiff | Container::OmeTiff | Container::Slices(_) => Format::Tiff,
            Container::Nifti | Container::NiftiPair { .. } => Format::Nifti,
            Container::Raw => Format::Raw,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.container, Container::Slices(_))
    }

    /// Whether it is standard output, a pipe or a device: written to, and never in the way.
    pub fn is_stream(&self) -> bool {
        self.location.path().is_none_or(|path| replaceable(path).is_none())
    }

    /// Whether the input's scale can be written with the stored values. If not, it must be applied.
    pub fn holds_scale(&self, input: &Header) -> bool {
        match self.container {
            Container::Nifti | Container::NiftiPair { .. } => true,
            Container::Tiff | Container::Slices(_) => tiff::holds_scale(input),
            Container::OmeTiff | Container::Raw => false,
        }
    }

    /// The files that writing makes.
    pub fn files(&self, input: &Header, options: &WriteOptions) -> Vec<PathBuf> {
        match &self.container {
            Container::Slices(path) => {
                let names =
                    options.region[Z].clone().map(|z| slices::slice_name(input, options, z));
                names.map(|name| path.join(name)).collect()
            }
            Container::NiftiPair { header, image } => vec![header.clone(), image.clone()],
            _ => self.location.path().map(Path::to_owned).into_iter().collect(),
        }
    }

    /// Whether an earlier run finished this output, or this shard's share of a folder.
    pub fn is_complete(&self, input: &Header, options: &WriteOptions) -> bool {
        match &self.container {
            Container::Slices(path) => slices::Target::new(path, input, options).is_complete(),
            _ => self.location.path().is_some_and(Self::is_written),
        }
    }

    /// The error for an output that is in the way.
    pub fn check_vacant(&self, input: &Header, options: &WriteOptions) -> Result<()> {
        if let Container::Slices(path) = &self.container {
            return slices::Target::new(path, input, options).may_replace().map(drop);
        }
        let files = self.files(input, options);
        match files.into_iter().find(|file| file.exists()) {
            Some(file) if !options.policy.replace && !self.is_stream() => {
                Err(already_exists(&file))
            }
            _ => Ok(()),
        }
    }

    /// The older files that writing will delete, and notes on those and on any that stay.
    pub fn leftovers(&self, input: &Header, options: &WriteOptions) -> (Vec<PathBuf>, Vec<String>) {
        match &self.container {
            Container::Slices(path) => slices::Target::new(path, input, options).leftovers(),
            _ => Default::default(),
        }
    }
}

fn container_from_name(path: &Path) -> Option<Container> {
    let last = path.as_os_str().as_encoded_bytes().last();
    if last.is_some_and(|&byte| is_separator(char::from(byte))) {
        return Some(Container::Slices(path.to_owned()));
    }
    if let Some((header, image)) = nifti::pair_names(path) {
        return Some(Container::NiftiPair { header, image });
    }
    let (format, stem) = named_format(path);
    format.map(|format| match format {
        Format::Tiff if has_ending(&stem, ".ome") => Container::OmeTiff,
        Format::Tiff => Container::Tiff,
        Format::Nifti => Container::Nifti,
        Format::Raw => Container::Raw,
    })
}
