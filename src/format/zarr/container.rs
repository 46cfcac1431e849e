//! A Zarr store as a container. Its shards write their chunks straight into the store, so a part
//! holds only the checksums of those chunks, and the pieces of chunks that span several shards.

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use flate2::CrcWriter;

use super::{
    codecs,
    companions::Carried,
    find::is_image_store,
    node::is_document,
    pyramid::{Pyramid, whole_patch},
    read, store,
    write::StoreWriter,
};
use crate::{
    error::{Error, Result},
    format::{
        Destination, Format,
        container::{Container, Coverage, Role},
        entry::{
            Decoding,
            options::{ReadOptions, ShardedJob},
        },
        io::{
            atomic_file::AtomicFile,
            fault::InFile,
            location::{Location, parent_of},
        },
        part::{CHECKSUM_BYTES, NewPart, PartBody, damaged_part},
    },
    message::{JobOption, Message, usage},
    volume::{Sink, X, Y, Z},
};

pub struct ZarrStore;

impl Container for ZarrStore {
    fn open(
        &self,
        location: &Location,
        options: &ReadOptions,
    ) -> Result<Option<(Format, Decoding)>> {
        match location.path() {
            Some(path) if store::is_store(path) => {
                Ok(Some((Format::Zarr, read::open(path, options)?)))
            }
            Some(path) if is_document(path) => {
                Err(Error::file(path, "it describes a Zarr store; name the folder that holds it"))
            }
            path if options.dataset.is_some() && path.is_none_or(Path::exists) => {
                let name = location.name("standard input");
                let option = JobOption::Dataset;
                Err(usage!("{name}: it is no Zarr store, so ", option, " names nothing"))
            }
            _ => Ok(None),
        }
    }

    fn role(&self, path: &Path) -> Option<Role> {
        let role = || if is_image_store(path) { Role::Volume } else { Role::Collection };
        store::is_store(path).then(role)
    }

    fn is_written(&self, path: &Path) -> bool {
        store::is_finished(path)
    }

    fn protect_from(&self, output: &Destination) -> Result<()> {
        output.path().map_or(Ok(()), store::refuse_level)
    }

    fn coverage(&self) -> Coverage {
        Coverage::Tree
    }

    fn check(&self, output: &Destination) -> Result<()> {
        let (path, Destination { input, options, .. }) = (output.name(), output);
        codecs::check_support().in_file(path)?;
        let pyramid = Pyramid::new(path, input, options)?;
        let carried = Carried::new(path, &whole_patch(input, options), &pyramid);
        store::check(path, options, &carried.labels)
    }

    fn check_access(&self, output: &Destination, part: Option<&Path>) -> Result<()> {
        parent_of(output.name()).metadata().in_file(output.name())?;
        let part = part.filter(|part| parent_of(part).exists());
        part.map_or(Ok(()), |part| AtomicFile::check(part, output.options.policy.replace))
    }

    fn create(&self, output: &Destination, notes: &mut Vec<Message>) -> Result<Box<dyn Sink>> {
        let (writer, own_notes) = StoreWriter::new(output)?;
        notes.extend(own_notes);
        Ok(Box::new(writer))
    }

    /// Each chunk of the finest level must have one writer.
    fn share_depth(&self, output: &Destination) -> Result<usize> {
        Ok(Pyramid::new(output.name(), &output.input, &output.options)?.levels[0].cell[Z])
    }

    fn part_stem(&self, output: &Path) -> Option<PathBuf> {
        Some(stem_in_store(output))
    }

    fn parts_hold_voxels(&self) -> bool {
        false
    }

    fn create_part(&self, output: &Destination, part: &NewPart) -> Result<Box<dyn Sink>> {
        // A shard that resumes may clear the store, so the store must not be another job's.
        let mut output = output.clone();
        output.options.resumes = output.options.resumes && (part.are_parts_own)();
        let (mut writer, _) = StoreWriter::new(&output)?;
        writer.part = Some(part.start(&output)?);
        Ok(Box::new(writer))
    }

    /// The store lacks only the chunks that span several shards, and its metadata.
    fn merge(
        &self,
        mut output: Destination,
        parts: &[PartBody],
        written: &dyn Fn(u64),
    ) -> Result<Vec<Message>> {
        // The merge writes in the folder of the shards, as one of them. A store has no job number.
        output.options.share = Some(ShardedJob { all_planes: output.options.all_planes(), job: 0 });
        output.check()?;
        let Destination { input, options, .. } = &output;
        let (writer, notes) = StoreWriter::new(&output)?;
        let area = options.region[X].len() * options.region[Y].len() * options.subset.count(input);
        for part in parts {
            if !matches_checksum(part).in_file(&part.path)? {
                return Err(damaged_part(&part.path, "it does not match its checksum"));
            }
            writer.take_over(BufReader::new(part.open_at(0).in_file(&part.path)?), &part.shard)?;
            written((area * part.depth) as u64);
        }
        writer.complete().map(|()| notes)
    }
}

/// The parts lie within the store, so that they go when the store is deleted.
fn stem_in_store(output: &Path) -> PathBuf {
    store::parts_folder(output).join("store")
}

/// Returns the path that the parts of any output are named after. It first ends a merge that was
/// stopped, and returns `None` if nothing more is left to merge. The caller holds the output's
/// lock.
pub fn stem_of_parts(output: &Path) -> Result<Option<PathBuf>> {
    let has_ended_merge = store::end_merge(output)?;
    match stem_in_store(output) {
        stem if parent_of(&stem).is_dir() => Ok(Some(stem)),
        _ if has_ended_merge => Ok(None),
        _ if store::is_store(output) => {
            Err(Error::file(output, "it is a Zarr store that has no parts to merge"))
        }
        _ => Ok(Some(output.to_owned())),
    }
}

fn matches_checksum(part: &PartBody) -> io::Result<bool> {
    let mut file = part.open_at(0)?;
    let length = file.metadata()?.len().saturating_sub(part.start + CHECKSUM_BYTES);
    let (mut summed, mut stored) = (CrcWriter::new(io::sink()), Vec::new());
    io::copy(&mut (&file).take(length), &mut summed)?;
    file.read_to_end(&mut stored)?;
    Ok(stored == summed.crc().sum().to_le_bytes())
}
