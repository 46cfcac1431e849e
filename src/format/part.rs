//! The file that one shard writes: the job's preamble, a body, and the checksum of the body.
//!
//! The job labels, names and finds the parts. The output's container decides what the body holds.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use crc32fast::Hasher;
use positioned_io::ReadAt;

use super::{
    Destination, Format,
    io::{
        atomic_file::AtomicFile,
        fault::InFile,
        reorder::{Layout, pieces_of},
    },
};
use crate::{
    error::{Error, Result},
    message::{JobOption, message},
    volume::{Region, Sink, Z, extent_of, planes_of, voxel_count},
};

pub(super) const CHECKSUM_BYTES: u64 = 4;
/// A merge copies this much at once, so that the sink can compress it on all cores.
const BYTES_AT_ONCE: usize = 16 << 20;

/// A part that is about to be written.
pub struct NewPart<'a> {
    /// The path is asked for late, because it changes when a stopped merge is ended.
    pub path: &'a dyn Fn() -> PathBuf,
    pub preamble: &'a [u8],
    /// Whether all parts that are there already belong to this job.
    pub are_parts_own: &'a dyn Fn() -> bool,
}

impl NewPart<'_> {
    /// Creates the file, and writes the preamble.
    pub(super) fn start(&self, output: &Destination) -> Result<AtomicFile> {
        let path = (self.path)();
        let mut file = AtomicFile::create(&path, output.options.policy)?;
        file.take_rights_of(output.name())?;
        file.write_all(self.preamble).in_file(&path)?;
        Ok(file)
    }
}

/// A part that a merge has found.
pub struct PartBody {
    pub path: PathBuf,
    /// The offset at which the preamble ends.
    pub start: u64,
    /// How many planes of each volume the shard has, if parts hold voxels.
    pub depth: usize,
    /// What messages call the shard, such as `3/8`.
    pub shard: String,
}

impl PartBody {
    /// Opens the file at this offset within its body.
    pub(super) fn open_at(&self, offset: u64) -> io::Result<File> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.start + offset)).map(|_| file)
    }
}

pub fn damaged_part(path: &Path, fault: &str) -> Error {
    Error::file(path, message!("{fault}; run its shard again with ", JobOption::Force))
}

impl Format {
    /// Returns how many bytes follow the preamble of a part, or `None` if that is not fixed.
    pub(crate) fn part_body_bytes(self, voxel_bytes: u64) -> Option<u64> {
        self.container().parts_hold_voxels().then_some(voxel_bytes + CHECKSUM_BYTES)
    }
}

/// Writes a part whose body is the shard's voxels, volume after volume.
pub(super) struct VoxelPart {
    file: AtomicFile,
    layout: Layout,
    /// Where the voxels start, and how many bytes they take.
    start: u64,
    length: u64,
    /// The checksum of the first `summed` bytes. Bands come out of order, so the bytes after those
    /// are read back at the end.
    checksum: Hasher,
    summed: u64,
}

impl VoxelPart {
    pub fn new(output: &Destination, part: &NewPart) -> Result<Self> {
        let Destination { input, options, .. } = output;
        let (extent, volumes) = (extent_of(&options.region), options.subset.count(input));
        let sample_bytes = options.sample.bytes();
        Ok(Self {
            file: part.start(output)?,
            layout: Layout::streamed([&extent[..], &[volumes]].concat(), sample_bytes),
            start: part.preamble.len() as u64,
            length: (voxel_count(extent) * volumes * sample_bytes) as u64,
            checksum: Hasher::new(),
            summed: 0,
        })
    }

    fn write_checksum(&mut self) -> io::Result<()> {
        let mut piece = Vec::new();
        while self.summed < self.length {
            piece.resize((self.length - self.summed).min(1 << 20) as usize, 0);
            self.file.file().read_exact_at(self.start + self.summed, &mut piece)?;
            self.checksum.update(&piece);
            self.summed += piece.len() as u64;
        }
        let checksum = self.checksum.clone().finalize().to_le_bytes();
        self.file.put_at(self.start + self.length, &checksum)
    }
}

impl Sink for VoxelPart {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        for (offset, run) in self.layout.runs_of(volume, region).split(voxels) {
            if offset == self.summed {
                self.checksum.update(run);
                self.summed += run.len() as u64;
            }
            self.file.put_at(self.start + offset, run).in_file(self.file.name())?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_checksum().in_file(self.file.name())?;
        self.file.commit()
    }
}

/// Copies the voxels of all parts into the output's sink, and checks their checksums.
pub(super) fn copy_voxels(
    output: &Destination,
    parts: &[PartBody],
    sink: &mut dyn Sink,
    written: &dyn Fn(u64),
) -> Result<()> {
    let Destination { input, options, .. } = output;
    let (extent, sample_bytes) = (extent_of(&options.region), options.sample.bytes());
    // A part is opened for each read, as there may be more parts than a process may hold open.
    let read = |part: &PartBody, offset: u64, into: &mut [u8]| {
        part.open_at(offset).and_then(|mut file| file.read_exact(into)).in_file(&part.path)
    };
    let (mut progress, mut voxels) = (vec![(0, Hasher::new()); parts.len()], Vec::new());
    for volume in 0..options.subset.count(input) {
        let mut z = 0;
        for (part, (offset, checksum)) in parts.iter().zip(&mut progress) {
            let share = planes_of(extent, z..z + part.depth);
            z = share[Z].end;
            for piece in pieces_of(&share, BYTES_AT_ONCE / sample_bytes) {
                voxels.resize(voxel_count(extent_of(&piece)) * sample_bytes, 0);
                read(part, *offset, &mut voxels)?;
                *offset += voxels.len() as u64;
                checksum.update(&voxels);
                sink.write(volume, &piece, &voxels)?;
                written((voxels.len() / sample_bytes) as u64);
            }
        }
    }
    for (part, (offset, checksum)) in parts.iter().zip(progress) {
        let mut stored = [0; CHECKSUM_BYTES as usize];
        read(part, offset, &mut stored)?;
        if stored != checksum.finalize().to_le_bytes() {
            return Err(damaged_part(&part.path, "its voxels do not match their checksum"));
        }
    }
    Ok(())
}
