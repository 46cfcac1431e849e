//! Writes the strips and directories of a little-endian file.
//!
//! Uncompressed planes lie in one piece after the first directory, which is what ImageJ assumes,
//! and all offsets are known beforehand, so the file can go to a pipe. Compressed strips come
//! first, and all directories after them.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    mem,
    path::PathBuf,
};

use super::{
    compose::Composition,
    compression,
    tag::{self, Tag, Variant},
};
use crate::{
    error::Result,
    format::{
        entry::{Encoding, header_patch::HeaderPatch},
        header::{Compression, axes},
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
    let sample_bytes = patch.output.sample.bytes();
    let frame_bytes = page_format.frame_samples() * sample_bytes;
    let row_bytes = frame_bytes / page_format.height;
    let rows = match compression {
        Compression::None => page_format.height,
        _ => (STRIP_BYTES / row_bytes).clamp(1, page_format.height),
    };
    every_page.extend([
        Tag::short(tag::COMPRESSION, compression::code(compression)),
        Tag::long(tag::ROWS_PER_STRIP, rows),
    ]);
    let directories = Directories {
        every_page,
        first_page,
        pages: (axes::element_count(&axes) / axes::element_count(&page_format.axes())) as usize,
        strips_per_page: page_format.frames() * page_format.height.div_ceil(rows),
        variant: Variant::Classic,
    };
    let encoder: Box<dyn Encoder> = match compression {
        Compression::None => {
            let encoder =
                Contiguous::new(file, directories, frame_bytes, sample_bytes, is_from_imagej)?;
            if encoder.directories.variant == Variant::Big {
                notes.push("over 4 GiB it is a BigTIFF, which plain ImageJ cannot open".into());
            }
            Box::new(encoder)
        }
        _ => Box::new(Compressed::new(
            file,
            directories,
            packing,
            [frame_bytes, rows * row_bytes, sample_bytes],
        )?),
    };
    Ok(Encoding { encoder, axes, notes })
}

#[derive(Clone, Copy, Default)]
struct Strip {
    offset: u64,
    length: u64,
}

struct Directories {
    every_page: Vec<Tag>,
    first_page: Vec<Tag>,
    pages: usize,
    strips_per_page: usize,
    variant: Variant,
}

impl Directories {
    fn check_count(&self) -> io::Result<()> {
        if self.pages > limits::PAGES {
            refuse!("it would have {} pages, over the limit of 2^24", self.pages);
        }
        Ok(())
    }

    /// `strip` places each strip of the file; `next` is as for `Variant::directory`.
    fn page(
        &self,
        page: usize,
        at: u64,
        strip: impl Fn(usize) -> Strip,
        next: impl FnOnce(u64) -> u64,
    ) -> Vec<u8> {
        let strips =
            || (page * self.strips_per_page..(page + 1) * self.strips_per_page).map(&strip);
        let offsets = self.variant.offsets(tag::STRIP_OFFSETS, strips().map(|strip| strip.offset));
        let lengths =
            self.variant.offsets(tag::STRIP_BYTE_COUNTS, strips().map(|strip| strip.length));
        let first_page = self.first_page.iter().filter(|_| page == 0);
        let tags = self.every_page.iter().chain(first_page).chain([&offsets, &lengths]);
        self.variant.directory(tags.collect(), at, next)
    }

    /// The same for every page but the first.
    fn size_of(&self, page: usize) -> u64 {
        self.page(page, 0, |_| Strip::default(), |_| 0).len() as u64
    }

    fn total_size(&self) -> u64 {
        self.size_of(0) + (self.pages as u64 - 1) * self.size_of(1)
    }

    /// Writes those from page `first` on, from the first even offset at or after `end`.
    fn write(
        &self,
        to: impl Write,
        first: usize,
        end: u64,
        strip: impl Fn(usize) -> Strip,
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
    frame_bytes: u64,
}

impl Contiguous {
    fn new(
        file: AtomicFile,
        mut directories: Directories,
        frame_bytes: usize,
        sample_bytes: usize,
        is_from_imagej: bool,
    ) -> Result<Self> {
        let frame_bytes = frame_bytes as u64;
        let page_bytes = directories.strips_per_page as u64 * frame_bytes;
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
        Ok(Self {
            planes: ContiguousEncoder::new(file, None, &preamble, placement)?,
            directories,
            placement,
            frame_bytes,
        })
    }

    fn strips(placement: Placement, length: u64) -> impl Fn(usize) -> Strip {
        move |index| Strip { offset: placement.start + index as u64 * length, length }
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
        let Self { planes, directories, placement, frame_bytes } = *self;
        let mut file = planes.into_file()?;
        let strips = Self::strips(placement, frame_bytes);
        directories
            .write(&mut file, 1, placement.start + placement.length, strips)
            .in_file(file.name())?;
        file.commit()
    }
}

struct Compressed {
    file: AtomicFile,
    /// The pipe that gets a copy of `file`, which is then a scratch file: the start of a TIFF
    /// points at its end.
    pipe: Option<AtomicFile>,
    directories: Directories,
    packing: Packing,
    frame_bytes: usize,
    strip_bytes: usize,
    sample_bytes: usize,
    strips: Vec<Strip>,
    /// The start of a strip whose end has not come yet.
    pending: Vec<u8>,
    end: u64,
}

impl Compressed {
    fn new(
        file: AtomicFile,
        directories: Directories,
        packing: Packing,
        [frame_bytes, strip_bytes, sample_bytes]: [usize; 3],
    ) -> Result<Self> {
        directories.check_count().in_file(file.name())?;
        let (file, pipe) = if file.can_seek() {
            (file, None)
        } else {
            let folder: PathBuf = std::env::temp_dir();
            (AtomicFile::scratch(scratch_file(&folder)?, folder), Some(file))
        };
        let (strips, end) = (Vec::new(), Variant::START_BYTES as u64);
        Ok(Self {
            file,
            pipe,
            directories,
            packing,
            frame_bytes,
            strip_bytes,
            sample_bytes,
            strips,
            pending: Vec::new(),
            end,
        })
    }

    /// Takes whole strips with their numbers.
    fn append(&mut self, strips: Vec<(usize, Cow<[u8]>)>) -> io::Result<()> {
        let Self { packing, sample_bytes, .. } = *self;
        let compress = |(index, mut strip): (usize, Cow<[u8]>)| {
            if ByteOrder::NATIVE != ByteOrder::Little {
                ByteOrder::NATIVE.convert(ByteOrder::Little, strip.to_mut(), sample_bytes);
            }
            Ok((compression::compress(packing, &strip)?, index))
        };
        let allowance =
            (&parallel::COMPRESSING, compression::working_bytes(packing, self.strip_bytes));
        parallel::in_order(strips.into_iter(), allowance, compress, |data, index| {
            self.file.put_at(self.end, &data)?;
            self.strips.resize(self.strips.len().max(index + 1), Strip::default());
            self.strips[index] = Strip { offset: self.end, length: data.len() as u64 };
            self.end += data.len() as u64;
            Ok(())
        })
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
        self.frame_bytes
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let Self { frame_bytes, strip_bytes, .. } = *self;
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
