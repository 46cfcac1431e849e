//! Writes the strips and directories of a little-endian file.
//!
//! Uncompressed planes lie in one piece after the first directory, which is what ImageJ assumes,
//! and all offsets are known beforehand, so the file can go to a pipe. Compressed strips come
//! first, and all directories after them.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    mem,
};

use super::{
    compose::Composition,
    compression, lab,
    page::Chunk,
    page_format::PageFormat,
    tag::{self, Tag, Variant},
};
use crate::{
    error::Result,
    format::{
        entry::{Encoding, header_patch::HeaderPatch},
        header::Compression,
        io::{
            atomic_file::AtomicFile,
            byte_order::ByteOrder,
            codec::Encoder,
            contiguous::{ContiguousEncoder, Placement},
            fault::{InFile, refuse},
            limits, parallel,
            runs::{Runs, cut},
            scratch::scratch_file,
        },
        packing::Packing,
    },
    volume::SampleType,
};

/// Compressed strips are about this long before compression.
const STRIP_BYTES: usize = 256 << 10;
const CLASSIC_LIMIT: u64 = u32::MAX as u64;

pub fn create(
    file: AtomicFile,
    patch: &HeaderPatch,
    packing: Packing,
    as_ome: bool,
) -> Result<Encoding> {
    let compression = packing.compression();
    let composition = Composition::new(patch, compression, as_ome).in_file(file.name())?;
    let Composition { axes, mut notes, page_format, mut every_page, first_page, is_from_imagej } =
        composition;
    let sample_bytes = usize::from(page_format.bits / 8);
    let row_bytes = page_format.row_samples() * sample_bytes;
    let frame_bytes = row_bytes * page_format.height;
    let rows = match compression {
        Compression::None => page_format.height,
        _ => (STRIP_BYTES / row_bytes).clamp(1, page_format.height),
    };
    every_page.extend([
        Tag::short(tag::Compression, compression::code(compression)),
        Tag::long(tag::RowsPerStrip, rows),
    ]);
    let directories = Directories {
        every_page,
        first_page,
        pages: page_format.pages_for(&axes) as usize,
        strips_per_page: page_format.frames() * page_format.height.div_ceil(rows),
        variant: Variant::Classic,
        frame_bytes,
        strip_bytes: rows * row_bytes,
        sample_bytes,
    };
    let encoder: Box<dyn Encoder> = if compression == Compression::None {
        let encoder = Contiguous::new(file, directories, is_from_imagej)?;
        if encoder.directories.variant == Variant::Big {
            notes.push("over 4 GiB it is a BigTIFF, which plain ImageJ cannot open".into());
        }
        Box::new(encoder)
    } else {
        Box::new(Compressed::new(file, directories, packing)?)
    };
    Ok(Encoding { encoder: lab::narrow(encoder, page_format, patch.output.sample), axes, notes })
}

/// Returns an encoder for the planes of an uncompressed file whose directories are written already.
pub fn reopen(
    file: AtomicFile,
    placement: Placement,
    page_format: PageFormat,
    sample: SampleType,
) -> Result<Box<dyn Encoder>> {
    let planes = ContiguousEncoder::new(file, None, &[], placement)?;
    Ok(lab::narrow(Box::new(planes), page_format, sample))
}

struct Directories {
    every_page: Vec<Tag>,
    first_page: Vec<Tag>,
    pages: usize,
    strips_per_page: usize,
    variant: Variant,
    frame_bytes: usize,
    /// The length of a strip before compression. The last strip of a frame may be shorter.
    strip_bytes: usize,
    sample_bytes: usize,
}

impl Directories {
    fn check_count(&self) -> io::Result<()> {
        if self.pages > limits::PAGES {
            refuse!("it would have {} pages, over the limit of 2^24", self.pages);
        }
        Ok(())
    }

    /// Encodes the directory of a page. `strip` places each strip of the file by its number, and
    /// `next` is as for `Variant::directory`.
    fn page(
        &self,
        page: usize,
        at: u64,
        strip: impl Fn(usize) -> Chunk,
        next: impl FnOnce(u64) -> u64,
    ) -> Vec<u8> {
        let strips = (page * self.strips_per_page..).take(self.strips_per_page).map(strip);
        let (offsets, lengths): (Vec<_>, Vec<_>) = strips.map(|it| (it.offset, it.length)).unzip();
        let offsets = self.variant.offsets(tag::StripOffsets, offsets);
        let lengths = self.variant.offsets(tag::StripByteCounts, lengths);
        let first_page = self.first_page.iter().filter(|_| page == 0);
        let tags = self.every_page.iter().chain(first_page).chain([&offsets, &lengths]);
        self.variant.directory(tags.collect(), at, next)
    }

    /// Returns the size of a page's directory, which is the same for all pages but the first.
    fn size_of(&self, page: usize) -> u64 {
        self.page(page, 0, |_| Chunk::SPARSE, |_| 0).len() as u64
    }

    fn total_size(&self) -> u64 {
        self.size_of(0) + (self.pages as u64 - 1) * self.size_of(1)
    }

    /// Writes the directories from page `first` on, starting at the first even offset at or after
    /// `end`.
    fn write(
        &self,
        to: impl Write,
        first: usize,
        end: u64,
        strip: impl Fn(usize) -> Chunk,
    ) -> io::Result<()> {
        let mut to = BufWriter::with_capacity((self.pages - first).min(1024) * 256, to);
        let mut at = end.next_multiple_of(2);
        to.write_all(&[0][..(at - end) as usize])?;
        for page in first..self.pages {
            let directory =
                self.page(page, at, &strip, |end| if page + 1 < self.pages { end } else { 0 });
            to.write_all(&directory)?;
            at += directory.len() as u64;
        }
        to.flush()
    }
}

struct Contiguous {
    planes: ContiguousEncoder,
    directories: Directories,
    placement: Placement,
}

impl Contiguous {
    fn new(file: AtomicFile, mut directories: Directories, is_from_imagej: bool) -> Result<Self> {
        let Directories { frame_bytes, sample_bytes, .. } = directories;
        let page_bytes = directories.strips_per_page as u64 * frame_bytes as u64;
        let length = directories.pages as u64 * page_bytes;
        // Whole pages of the system's cache are written and mapped faster.
        let alignment = if length >= 1 << 20 { 4096 } else { 16 };
        let overhead = Variant::START_BYTES as u64 + alignment;
        if overhead + directories.total_size() + length > CLASSIC_LIMIT {
            if is_from_imagej && overhead + directories.size_of(0) + page_bytes <= CLASSIC_LIMIT {
                directories.pages = 1;
            } else {
                directories.variant = Variant::Big;
            }
        }
        directories.check_count().in_file(file.name())?;
        let first = Variant::START_BYTES as u64;
        let start = (first + directories.size_of(0)).next_multiple_of(alignment);
        let placement = Placement { start, length, order: ByteOrder::Little, sample_bytes };
        let second = if directories.pages > 1 { (start + length).next_multiple_of(2) } else { 0 };
        file.reserve(start + length + directories.total_size() - directories.size_of(0));
        let mut preamble = directories.variant.start(first);
        preamble
            .extend(directories.page(0, first, Self::strips(placement, frame_bytes), |_| second));
        preamble.resize(start as usize, 0);
        let planes = ContiguousEncoder::new(file, None, &preamble, placement)?;
        Ok(Self { planes, directories, placement })
    }

    fn strips(placement: Placement, frame_bytes: usize) -> impl Fn(usize) -> Chunk {
        let length = frame_bytes as u64;
        move |index| Chunk { offset: placement.start + index as u64 * length, length }
    }
}

impl Encoder for Contiguous {
    fn granule(&self) -> usize {
        self.planes.granule()
    }

    fn can_seek(&self) -> bool {
        self.planes.can_seek()
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        self.planes.write(runs, bytes)
    }

    fn placement(&self) -> Option<Placement> {
        Some(self.placement)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { planes, directories, placement } = *self;
        let mut file = planes.into_file()?;
        let strips = Self::strips(placement, directories.frame_bytes);
        let end = placement.start + placement.length;
        directories.write(&mut file, 1, end, strips).in_file(file.name())?;
        file.commit()
    }
}

struct Compressed {
    file: AtomicFile,
    /// The pipe that gets a copy of `file` at the end. `file` is then a scratch file, since the
    /// header must point at directories that are written last.
    pipe: Option<AtomicFile>,
    directories: Directories,
    packing: Packing,
    strips: Vec<Chunk>,
    /// The start of a strip whose end has not come yet.
    pending: Vec<u8>,
    end: u64,
}

impl Compressed {
    fn new(file: AtomicFile, directories: Directories, packing: Packing) -> Result<Self> {
        directories.check_count().in_file(file.name())?;
        let (file, pipe) = if file.can_seek() {
            (file, None)
        } else {
            let folder = std::env::temp_dir();
            (AtomicFile::scratch(scratch_file(&folder)?, folder), Some(file))
        };
        let (strips, end) = (Vec::new(), Variant::START_BYTES as u64);
        Ok(Self { file, pipe, directories, packing, strips, pending: Vec::new(), end })
    }

    /// Compresses whole strips, each given with its number, and appends them to the file.
    fn append(&mut self, strips: Vec<(usize, Cow<[u8]>)>) -> io::Result<()> {
        let Self { packing, directories: Directories { strip_bytes, sample_bytes, .. }, .. } =
            *self;
        let compress = |(index, mut strip): (usize, Cow<[u8]>)| {
            if ByteOrder::NATIVE != ByteOrder::Little {
                ByteOrder::NATIVE.convert(ByteOrder::Little, strip.to_mut(), sample_bytes);
            }
            Ok((compression::compress(packing, &strip)?, index))
        };
        let bytes_each = compression::working_bytes(packing, strip_bytes);
        parallel::COMPRESSING.map_in_order(
            strips.into_iter(),
            bytes_each,
            compress,
            |data, index| {
                self.file.put_at(self.end, &data)?;
                self.strips.resize(self.strips.len().max(index + 1), Chunk::SPARSE);
                self.strips[index] = Chunk { offset: self.end, length: data.len() as u64 };
                self.end += data.len() as u64;
                Ok(())
            },
        )
    }

    fn write_directories(&mut self) -> io::Result<()> {
        if self.end + 1 + self.directories.total_size() > CLASSIC_LIMIT {
            self.directories.variant = Variant::Big;
        }
        self.file.put_at(0, &self.directories.variant.start(self.end.next_multiple_of(2)))?;
        let mut file = self.file.file();
        file.seek(SeekFrom::Start(self.end))?;
        self.directories.write(file, 0, self.end, |index| self.strips[index])?;
        file.rewind()
    }
}

impl Encoder for Compressed {
    fn granule(&self) -> usize {
        self.directories.frame_bytes
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let Directories { frame_bytes, strip_bytes, .. } = self.directories;
        let mut strips = Vec::new();
        for (offset, mut run) in runs.split(bytes) {
            let in_array = offset as usize..offset as usize + run.len();
            for (frame, in_frame) in cut(&in_array, frame_bytes) {
                for (strip, in_strip) in cut(&in_frame, strip_bytes) {
                    let index = frame * frame_bytes.div_ceil(strip_bytes) + strip;
                    let length = strip_bytes.min(frame_bytes - strip * strip_bytes);
                    let piece;
                    (piece, run) = run.split_at(in_strip.len());
                    if piece.len() == length {
                        strips.push((index, piece.into()));
                        continue;
                    }
                    self.pending.extend_from_slice(piece);
                    if in_strip.end == length {
                        strips.push((index, mem::take(&mut self.pending).into()));
                    }
                }
            }
        }
        self.append(strips).in_file(self.file.name())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_directories().in_file(self.file.name())?;
        let Some(pipe) = self.pipe else { return self.file.commit() };
        io::copy(&mut self.file.file(), &mut pipe.file()).in_file(pipe.name())?;
        pipe.commit()
    }
}
