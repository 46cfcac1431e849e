//! One page's strips or tiles, together called chunks: how they are stored, and where.

use std::{borrow::Cow, io, ops::Range};

use tiff::tags::{PhotometricInterpretation::YCbCr, Predictor};

use super::{
    compression::Codec,
    directory::{Directory, TiffFile},
    fax_and_webp,
    page_format::PageFormat,
    samples::RowFormat,
    tag,
};
use crate::format::io::{fault::refuse, limits};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    pub offset: u64,
    pub length: u64,
}

impl Chunk {
    /// A chunk that was never written, and reads as zeros.
    pub const SPARSE: Self = Self { offset: 0, length: 0 };
}

/// Where a page's strips are. Some instruments break TIFF's rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strips {
    Listed,
    /// The page's strips are those in the directory's lists from this index on.
    From(u64),
    /// The strips lie within these bytes. The listed offsets have lost their high bits, a
    /// compressed strip ends where the next begins, and an uncompressed one has no predictor.
    Within {
        start: u64,
        end: u64,
    },
}

pub struct Page {
    pub file: TiffFile,
    pub page_format: PageFormat,
    pub codec: Codec,
    pub rows: RowFormat,
    is_tiled: bool,
    /// The width, height and depth of a whole chunk.
    pub size: [usize; 3],
    /// The chunks that were loaded, from the number `first_chunk` on.
    chunks: Vec<Chunk>,
    first_chunk: usize,
    pub has_reversed_bits: bool,
    pub is_ycbcr: bool,
    pub jpeg_tables: Vec<u8>,
}

impl Page {
    /// Checks all that can be checked without decoding. `page_format` must be within the limits. If
    /// `only` gives a frame and some rows, just their chunks are loaded.
    pub fn load(
        directory: &Directory,
        page_format: PageFormat,
        strips: Strips,
        only: Option<(usize, &Range<usize>)>,
    ) -> io::Result<Self> {
        let is_tiled = directory.count(tag::TileWidth).is_some();
        let size = chunk_size(directory, &page_format, is_tiled)?;
        let codec = Codec::from_code(directory.number(tag::Compression, 1)?)?;
        let rows = RowFormat {
            samples: size[0] * page_format.samples_per_pixel(),
            samples_per_pixel: page_format.samples_per_pixel(),
            bits: page_format.bits.into(),
            is_half_float: page_format.is_float() && page_format.bits == 16,
            order: directory.file.order,
            predictor: match (strips, codec) {
                (Strips::Within { .. }, Codec::None) => Predictor::None,
                _ => predictor(directory, &page_format, codec)?,
            },
        };
        let is_ycbcr = directory.number(tag::PhotometricInterpretation, 1)? == YCbCr as u64;
        let is_jpeg = codec == Codec::Jpeg;
        if is_ycbcr
            && page_format.samples > 1
            && (!is_jpeg || page_format.is_planar)
            && directory.numbers(tag::ChromaSubsampling, 2)? != [1, 1]
        {
            refuse!("subsampled YCbCr is supported only in JPEG");
        }
        if is_jpeg && (page_format.bits != 8 || !matches!(rows.samples_per_pixel, 1 | 3)) {
            refuse!("JPEG is supported only for 8-bit grey and RGB");
        }
        fax_and_webp::check(codec, &rows)?;
        let tables = if is_jpeg { directory.tag(tag::JPEGTables)? } else { None };
        let mut page = Self {
            file: directory.file.clone(),
            page_format,
            codec,
            rows,
            is_tiled,
            size,
            chunks: Vec::new(),
            first_chunk: 0,
            has_reversed_bits: !is_jpeg && directory.number(tag::FillOrder, 1)? == 2,
            is_ycbcr,
            jpeg_tables: tables.map(|tag| tag.bytes).unwrap_or_default(),
        };
        let count =
            page.grid().iter().product::<usize>() * (page_format.frames() / page_format.depth);
        let wanted = only.map_or(0..count, |(frame, rows)| page.chunks_of(frame, rows));
        page.first_chunk = wanted.start;
        page.chunks = page.locate_chunks(directory, strips, wanted)?;
        page.check_overlap()?;
        Ok(page)
    }

    /// How many strips one page of this format needs.
    pub fn strip_count(directory: &Directory, page_format: &PageFormat) -> io::Result<u64> {
        let [_, rows, _] = chunk_size(directory, page_format, false)?;
        Ok((page_format.height.div_ceil(rows.max(1)) as u64)
            .saturating_mul(page_format.frames() as u64))
    }

    /// How many chunks there are along x, y and z.
    pub fn grid(&self) -> [usize; 3] {
        let extent = [self.page_format.width, self.page_format.height, self.page_format.depth];
        [0, 1, 2].map(|axis| extent[axis].div_ceil(self.size[axis]))
    }

    /// The numbers of the chunks that hold these rows of a frame.
    pub fn chunks_of(&self, frame: usize, rows: &Range<usize>) -> Range<usize> {
        let ([across, down, deep], [_, height, depth]) = (self.grid(), self.size);
        let layer = frame / self.page_format.depth * deep + frame % self.page_format.depth / depth;
        let first_in = |row_of_chunks: usize| (layer * down + row_of_chunks) * across;
        first_in(rows.start / height)..first_in(rows.end.div_ceil(height))
    }

    pub fn chunk(&self, index: usize) -> Chunk {
        self.chunks[index - self.first_chunk]
    }

    /// The size of a chunk without what lies past the edges of the image.
    pub fn size_in_image(&self, index: usize) -> [usize; 3] {
        let [across, down, deep] = self.grid();
        let place = [index % across, index / across % down, index / (across * down) % deep];
        let extent = [self.page_format.width, self.page_format.height, self.page_format.depth];
        [0, 1, 2].map(|axis| self.size[axis].min(extent[axis] - place[axis] * self.size[axis]))
    }

    /// The rows of a chunk up to the last one that lies in the image.
    pub fn rows_needed(&self, index: usize) -> usize {
        let [_, rows, planes] = self.size_in_image(index);
        (planes - 1) * self.size[1] + rows
    }

    pub fn whole_chunk_bytes(&self) -> usize {
        self.rows.stored_bytes() * self.size[1] * self.size[2]
    }

    /// Returns the offsets and the lengths of these chunks, as far as the directory lists them.
    fn list_chunks(
        &self,
        directory: &Directory,
        strips: Strips,
        wanted: Range<usize>,
    ) -> io::Result<[Vec<u64>; 2]> {
        // Some writers list tiles under the tags of strips.
        let (offsets, lengths) = match directory.count(tag::TileOffsets) {
            Some(_) => (tag::TileOffsets, tag::TileByteCounts),
            None => (tag::StripOffsets, tag::StripByteCounts),
        };
        let skipped = if let Strips::From(index) = strips { index } else { 0 };
        let range = skipped + wanted.start as u64..skipped + wanted.end as u64;
        let lengths = directory.numbers_in(lengths, range.clone())?;
        let Strips::Within { start, end } = strips else {
            return Ok([directory.numbers_in(offsets, range)?, lengths]);
        };
        let unwrapped = |low: u64| start + u64::from((low as u32).wrapping_sub(start as u32));
        let offsets = directory.numbers_in(offsets, range.start..range.end + 1)?;
        let mut offsets: Vec<_> = offsets.into_iter().map(unwrapped).collect();
        let next_offsets = offsets.iter().skip(1).chain([&end]);
        let gaps = offsets
            .iter()
            .zip(next_offsets)
            .map(|(&offset, end)| end.saturating_sub(offset))
            .collect();
        let lengths = if self.codec == Codec::None { lengths } else { gaps };
        offsets.truncate(wanted.len());
        Ok([offsets, lengths])
    }

    fn locate_chunks(
        &self,
        directory: &Directory,
        strips: Strips,
        wanted: Range<usize>,
    ) -> io::Result<Vec<Chunk>> {
        let (first, count) = (wanted.start, wanted.len());
        let [offsets, lengths] = self.list_chunks(directory, strips, wanted)?;
        let is_plain = self.codec == Codec::None;
        let what = if self.is_tiled { "tile" } else { "strip" };
        if offsets.len() < count || lengths.len() < count && !(is_plain && lengths.is_empty()) {
            let listed = offsets.len().min(lengths.len());
            refuse!("a page of {} needs {count} {what}s, but lists {listed}", self.page_format);
        }
        let locate = |(index, offset): (usize, u64)| {
            let needed = (self.rows_needed(first + index) * self.rows.stored_bytes()) as u64;
            let length = match lengths.get(index).copied() {
                Some(0) if offset == 0 || self.is_tiled => return Ok(Chunk::SPARSE),
                Some(_) if offset == 0 && self.is_tiled => return Ok(Chunk::SPARSE),
                // Old writers leave out the length where it is obvious, or pad the last strip's.
                None | Some(0) if is_plain => needed,
                Some(length) if is_plain && length <= self.whole_chunk_bytes() as u64 => {
                    length.min(needed)
                }
                length => length.unwrap_or(0),
            };
            if offset < 8 || !self.file.holds(offset, length) {
                refuse!(
                    "it is truncated or damaged: a {what} of {length} bytes at offset {offset} \
                     lies outside its {} bytes of data",
                    self.file.size
                );
            }
            if length.saturating_mul(self.codec.greatest_ratio()) < needed {
                refuse!("a {what} of {length} bytes cannot hold the {needed} that the page claims");
            }
            Ok(Chunk { offset, length })
        };
        offsets.into_iter().enumerate().map(locate).collect()
    }

    /// Refuses chunks that overlap. Only identical tiles may share their bytes.
    fn check_overlap(&self) -> io::Result<()> {
        let mut sorted = Cow::from(&self.chunks);
        if !sorted.is_sorted() {
            sorted.to_mut().sort_unstable();
        }
        let overlap = |pair: &[Chunk]| {
            pair[0].offset + pair[0].length > pair[1].offset
                && !(self.is_tiled && pair[0] == pair[1])
        };
        if sorted.windows(2).any(overlap) {
            refuse!("it is damaged: strips or tiles of one page overlap");
        }
        Ok(())
    }

    /// Whether the file holds at least a byte for each byte of samples.
    pub fn is_stored_in_full(&self) -> bool {
        self.codec == Codec::None && !self.is_tiled && !self.chunks.contains(&Chunk::SPARSE)
    }

    /// Where the samples begin, if they lie in one piece and need at most their bytes swapped.
    pub fn contiguous_start(&self) -> Option<u64> {
        self.start_in_one_piece(self.first_chunk..self.first_chunk + self.chunks.len())
    }

    /// Returns where these chunks begin, under the same conditions.
    pub fn start_in_one_piece(&self, mut chunks: Range<usize>) -> Option<u64> {
        let is_plain = self.codec == Codec::None
            && !(self.is_tiled || self.rows.needs_widening() || self.has_reversed_bits);
        let start = is_plain.then(|| self.chunk(chunks.start).offset)?;
        let end = chunks.try_fold(start, |end, index| {
            let (chunk, length) =
                (self.chunk(index), self.rows_needed(index) * self.rows.stored_bytes());
            (chunk != Chunk::SPARSE && chunk.offset == end).then_some(end + length as u64)
        });
        end.map(|_| start)
    }
}

fn chunk_size(
    directory: &Directory,
    page_format: &PageFormat,
    is_tiled: bool,
) -> io::Result<[usize; 3]> {
    let pixel_bytes = (page_format.samples_per_pixel() * page_format.sample_type()?.bytes()) as u64;
    let most = limits::TILE_BYTES.min(limits::decoded_tiff_bytes(directory.file.size));
    if !is_tiled {
        // A strip may be padded beyond the image, but "all rows" is often written as 2^32 - 1.
        let (height, row_bytes) =
            (page_format.height as u64, page_format.width as u64 * pixel_bytes);
        let most_rows = (most / row_bytes.max(1)).clamp(height, height + 4096);
        let rows = Some(directory.number(tag::RowsPerStrip, 0)?)
            .filter(|rows| (1..=most_rows).contains(rows));
        return Ok([page_format.width, rows.map_or(page_format.height, |rows| rows as usize), 1]);
    }
    let size = [
        directory.number(tag::TileWidth, 0)?,
        directory.number(tag::TileLength, 0)?,
        directory.number(tag::TILE_DEPTH, 1)?,
    ];
    let tile_bytes = size.iter().fold(pixel_bytes, |bytes, &side| bytes.saturating_mul(side));
    if tile_bytes == 0 || tile_bytes > most {
        let [width, height, depth] = size;
        refuse!(
            "its tiles of {width}x{height}x{depth} are empty or over the limit of {most} bytes"
        );
    }
    Ok(size.map(|side| side as usize))
}

fn predictor(
    directory: &Directory,
    page_format: &PageFormat,
    codec: Codec,
) -> io::Result<Predictor> {
    let (code, bits) = (directory.number(tag::Predictor, 1)?, page_format.bits);
    match u16::try_from(code).ok().and_then(Predictor::from_u16) {
        _ if code <= 1 => Ok(Predictor::None),
        // Readers disagree on whether a predictor applies to these codecs.
        _ if codec == Codec::None || codec.is_for_images() => {
            refuse!("a predictor with compression \"{}\" is not supported", codec)
        }
        Some(predictor @ Predictor::Horizontal) if bits.is_multiple_of(8) => Ok(predictor),
        Some(predictor @ Predictor::FloatingPoint) if page_format.is_float() => Ok(predictor),
        _ => refuse!("predictor {code} on {bits}-bit samples of this type is not supported"),
    }
}
