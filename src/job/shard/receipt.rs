//! The part of a shard that writes into a Zarr store: the writer's receipt, and a checksum.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::Path,
};

use flate2::CrcWriter;

use super::part::{CHECKSUM_BYTES, damaged};
use crate::{
    error::{Error, Result},
    format::{AtomicFile, StoreWriter},
    volume::{Region, Sink},
};

pub struct ReceiptSink {
    pub store: StoreWriter,
    /// Holds the label already.
    pub file: AtomicFile,
}

impl Sink for ReceiptSink {
    fn least_memory(&self) -> usize {
        self.store.least_memory()
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.store.prepare(bytes)
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.store.write(volume, region, voxels)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let (name, mut file) = (self.file.name().to_owned(), CrcWriter::new(self.file));
        self.store.hand_over(|bytes| file.write_all(bytes).map_err(|it| Error::io(&name, it)))?;
        let (checksum, mut file) = (file.crc().sum(), file.into_inner());
        file.write_all(&checksum.to_le_bytes()).map_err(|cause| Error::io(&name, cause))?;
        file.commit()
    }
}

/// The receipt that begins at `start`, once it is found to be whole.
pub fn open(path: &Path, start: u64) -> Result<BufReader<File>> {
    let open = || -> io::Result<_> {
        let mut file = BufReader::new(File::open(path)?);
        let length = file.get_ref().metadata()?.len().saturating_sub(start + CHECKSUM_BYTES);
        let (mut summed, mut stored) = (CrcWriter::new(io::sink()), Vec::new());
        file.seek(SeekFrom::Start(start))?;
        io::copy(&mut file.by_ref().take(length), &mut summed)?;
        file.read_to_end(&mut stored)?;
        file.seek(SeekFrom::Start(start))?;
        Ok((stored == summed.crc().sum().to_le_bytes()).then_some(file))
    };
    let whole = open().map_err(|cause| Error::io(path, cause))?;
    whole.ok_or_else(|| damaged(path, "it does not match its checksum"))
}
