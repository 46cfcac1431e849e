//! The container of most formats: one file, a pair of files, or a stream.

use std::path::{Path, PathBuf};

use super::{
    Destination, Format,
    container::{Container, Coverage},
    entry::{Decoding, ending::has_ending, header_patch::HeaderPatch, options::ReadOptions},
    files_named,
    io::{
        atomic_file::AtomicFile,
        commit::already_exists,
        input_stream::InputStream,
        location::{Location, replaceable},
    },
    part::{NewPart, PartBody, VoxelPart, copy_voxels},
    recognise::{format_of, header_beside},
    slices,
};
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, message},
    volume::Sink,
};

pub struct SingleFile;

impl Container for SingleFile {
    fn open(
        &self,
        location: &Location,
        options: &ReadOptions,
    ) -> Result<Option<(Format, Decoding)>> {
        let path = location.path();
        let (format, stream) = if options.raw.is_some() {
            // Voxels can begin with the bytes that mark gzip, so only the name tells.
            let is_gzip = path.is_some_and(|path| has_ending(path, ".gz"));
            let open = if is_gzip { InputStream::open_unzipped } else { InputStream::open };
            (Format::Raw, open(location)?)
        } else if let Some((format, header)) = path.and_then(header_beside) {
            (format, InputStream::open_unzipped(&Location::Path(header))?)
        } else {
            let mut stream = InputStream::open_unzipped(location)?;
            (format_of(&mut stream, path)?, stream)
        };
        Ok(Some((format, format.entry().open(stream, path, options)?)))
    }

    /// An empty file does not count, because a power cut can leave a new file empty.
    fn is_written(&self, path: &Path) -> bool {
        files_named(path).iter().all(|file| {
            file.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
                && replaceable(file).is_some()
        })
    }

    /// A forced run replaces one whole image. A TIFF may hold several, or only a part of one.
    fn protect_from(&self, output: &Destination) -> Result<()> {
        let file = output.name();
        if !output.options.policy.replace || output.is_stream() || !file.is_file() {
            return Ok(());
        }
        let options = ReadOptions { is_header_only: true, ..ReadOptions::default() };
        let Ok(older) = slices::open_file(file, &options) else { return Ok(()) };
        // `older.files` lists only the other files that the metadata names.
        let what = match (older.header.series_count, older.files.len()) {
            (series @ 2.., _) => format!("it holds {series} series"),
            (_, others @ 1..) => format!("it is one of the {} files of an image", others + 1),
            _ => return Ok(()),
        };
        let advice = "delete it, or choose another name";
        Err(Error::file(file, format!("{what}, and so is never replaced; {advice}")))
    }

    fn coverage(&self) -> Coverage {
        Coverage::Files
    }

    fn check(&self, output: &Destination) -> Result<()> {
        if output.options.policy.replace || output.is_stream() {
            return Ok(());
        }
        let (there, missing): (Vec<_>, Vec<_>) =
            output.files()?.into_iter().partition(|file| file.exists());
        match (there.first(), missing.first().map(|file| file.display())) {
            (None, _) => Ok(()),
            (Some(file), None) => Err(already_exists(file)),
            // Half of a pair may as well be someone's raw scan, so even a resumed run keeps it.
            (Some(file), Some(other)) => {
                let cause = message!(
                    "it exists already, but {other} does not, as after a killed run; use ",
                    JobOption::Force,
                    " to replace it"
                );
                Err(Error::exists(file, cause))
            }
        }
    }

    fn check_access(&self, output: &Destination, part: Option<&Path>) -> Result<()> {
        AtomicFile::check(part.unwrap_or(output.name()), output.options.policy.replace)
    }

    fn create(&self, output: &Destination, notes: &mut Vec<Message>) -> Result<Box<dyn Sink>> {
        let patch = HeaderPatch::new(&output.input, &output.options);
        output.sink_for(output.format().entry().create(output, &patch)?, notes)
    }

    fn part_stem(&self, output: &Path) -> Option<PathBuf> {
        Some(output.to_owned())
    }

    fn create_part(&self, output: &Destination, part: &NewPart) -> Result<Box<dyn Sink>> {
        Ok(Box::new(VoxelPart::new(output, part)?))
    }

    fn merge(
        &self,
        output: Destination,
        parts: &[PartBody],
        written: &dyn Fn(u64),
    ) -> Result<Vec<Message>> {
        let mut notes = Vec::new();
        let mut sink = output.create(&mut notes)?;
        copy_voxels(&output, parts, &mut *sink, written)?;
        sink.finish().map(|()| notes)
    }
}
