//! One page's strips or tiles, together called chunks: where they are, and their samples.

use std::io;

use rayon::prelude::*;

use super::{
    compression::{
        Codec, JpegShape, {self},
    },
    directory::{Directory, TiffFile},
    form::Form,
    samples::{Predictor, Rows},
    tag::{
        photometric, {self},
    },
};
use crate::format::io::{codec::Positioned, contiguous, fault::refuse, limits};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Chunk {
    offset: u64,
    length: u64,
}

impl Chunk {
    /// A chunk that was never written, and reads as zeros.
    const SPARSE: Self = Self { offset: 0, length: 0 };
}

pub struct Page {
    file: TiffFile,
    form: Form,
    pub codec: Codec,
    rows: Rows,
    is_tiled: bool,
    /// The width, height and depth of a whole chunk.
    size: [usize; 3],
    chunks: Vec<Chunk>,
    has_reversed_bits: bool,
    pub is_ycbcr: bool,
    jpeg_tables: Vec<u8>,
}

impl Page {
    /// Checks all that can be checked without decoding. `form` must be within the limits.
    pub fn load(directory: &Directory, form: Form) -> io::Result<Self> {
        let is_tiled = directory.count(tag::TILE_WIDTH).is_some();
        let size = chunk_size(directory, &form, is_tiled)?;
        let codec = Codec::from_code(directory.number(tag::COMPRESSION, 1)?)?;
        let rows = Rows {
            samples: size[0] * form.samples_per_pixel(),
            samples_per_pixel: form.samples_per_pixel(),
            bits: form.bits.into(),
            is_half_float: form.is_float() && form.bits == 16,
            order: directory.file.order,
            predictor: predictor(directory, &form, codec)?,
        };
        let is_ycbcr = directory.number(tag::PHOTOMETRIC, 1)? == photometric::YCBCR;
        let is_jpeg = codec == Codec::Jpeg;
        if is_ycbcr
            && form.samples > 1
            && (!is_jpeg || form.is_planar)
            && directory.numbers(tag::YCBCR_SUBSAMPLING, 2)? != [1, 1]
        {
            refuse!("subsampled YCbCr is supported only in JPEG");
        }
        if is_jpeg && (form.bits != 8 || !matches!(rows.samples_per_pixel, 1 | 3)) {
            refuse!("JPEG is supported only for 8-bit grey and RGB");
        }
        let tables = if is_jpeg { directory.tag(tag::JPEG_TABLES)? } else { None };
        let mut page = Self {
            file: directory.file.clone(),
            form,
            codec,
            rows,
            is_tiled,
            size,
            chunks: Vec::new(),
            has_reversed_bits: !is_jpeg && directory.number(tag::FILL_ORDER, 1)? == 2,
            is_ycbcr,
            jpeg_tables: tables.map(|tag| tag.bytes).unwrap_or_default(),
        };
        page.chunks = page.locate_chunks(directory)?;
        page.check_overlap()?;
        Ok(page)
    }

    /// How many chunks there are along x, y and z.
    fn grid(&self) -> [usize; 3] {
        let extent = [self.form.width, self.form.height, self.form.depth];
        [0, 1, 2].map(|axis| extent[axis].div_ceil(self.size[axis]))
    }

    /// The rows of a chunk up to the last one that lies in the image.
    fn rows_needed(&self, index: usize) -> usize {
        let ([across, down, deep], [_, height, depth]) = (self.grid(), self.size);
        let rows = height.min(self.form.height - index / across % down * height);
        let planes = depth.min(self.form.depth - index / (across * down) % deep * depth);
        (planes - 1) * height + rows
    }

    fn whole_chunk_bytes(&self) -> usize {
        self.rows.stored_bytes() * self.size[1] * self.size[2]
    }

    fn locate_chunks(&self, directory: &Directory) -> io::Result<Vec<Chunk>> {
        let count = self.grid().iter().product::<usize>() * (self.form.frames() / self.form.depth);
        // Some writers list tiles under the tags of strips.
        let (offsets, lengths) = match directory.count(tag::TILE_OFFSETS) {
            Some(_) => (tag::TILE_OFFSETS, tag::TILE_BYTE_COUNTS),
            None => (tag::STRIP_OFFSETS, tag::STRIP_BYTE_COUNTS),
        };
        let offsets = directory.numbers(offsets, count as u64)?;
        let lengths = directory.numbers(lengths, count as u64)?;
        let is_plain = self.codec == Codec::None;
        let what = if self.is_tiled { "tile" } else { "strip" };
        if offsets.len() < count || lengths.len() < count && !(is_plain && lengths.is_empty()) {
            let listed = offsets.len().min(lengths.len());
            refuse!("a page of {} needs {count} {what}s, but lists {listed}", self.form);
        }
        let locate = |(index, offset): (usize, u64)| {
            let needed = (self.rows_needed(index) * self.rows.stored_bytes()) as u64;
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

    /// Equal tiles may share their bytes; nothing else may.
    fn check_overlap(&self) -> io::Result<()> {
        let mut sorted = self.chunks.clone();
        sorted.sort_unstable();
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
        let follows = |(index, pair): (usize, &[Chunk])| {
            pair[0].offset + (self.rows_needed(index) * self.rows.stored_bytes()) as u64
                == pair[1].offset
        };
        let is_plain =
            self.is_stored_in_full() && !self.rows.needs_widening() && !self.has_reversed_bits;
        (is_plain && self.chunks.windows(2).enumerate().all(follows)).then(|| self.chunks[0].offset)
    }

    /// The frames that are decoded together with `frame`: several if the tiles are deep.
    pub fn layer_of(&self, frame: usize) -> std::ops::Range<usize> {
        let z = frame % self.form.depth;
        let first = frame - z % self.size[2];
        first..(first + self.size[2]).min(frame - z + self.form.depth)
    }

    /// Decodes the layer that begins with `frame`.
    pub fn decode_layer(&self, frame: usize, into: &mut [u8]) -> io::Result<()> {
        let [across, down, deep] = self.grid();
        let layer = frame / self.form.depth * deep + frame % self.form.depth / self.size[2];
        let first_chunk = layer * across * down;
        if self.is_tiled {
            return self.decode_tiles(first_chunk, into);
        }
        if let Some(start) = self.contiguous_start().filter(|_| self.form.depth == 1) {
            let start = start + (frame * into.len()) as u64;
            return into.par_chunks_mut(contiguous::PIECE).enumerate().try_for_each(
                |(index, piece)| {
                    self.file.file.fill_at(start + (index * contiguous::PIECE) as u64, piece)?;
                    self.rows.restore(piece);
                    Ok(())
                },
            );
        }
        let strips = into.par_chunks_mut(self.rows.decoded_bytes() * self.size[1]).enumerate();
        strips.try_for_each(|(strip, into)| self.decode_chunk(first_chunk + strip, into))
    }

    fn decode_tiles(&self, first_chunk: usize, into: &mut [u8]) -> io::Result<()> {
        let ([across, down, _], [width, height, _]) = (self.grid(), self.size);
        let tile_row = self.rows.decoded_bytes();
        let image_row = tile_row / width * self.form.width;
        // Each band is one row of tiles, in every plane of the layer.
        let mut bands: Vec<Vec<&mut [u8]>> = (0..down).map(|_| Vec::new()).collect();
        for plane in into.chunks_mut(image_row * self.form.height) {
            plane
                .chunks_mut(image_row * height)
                .zip(&mut bands)
                .for_each(|(rows, band)| band.push(rows));
        }
        bands.into_par_iter().enumerate().try_for_each(|(row, mut band)| {
            let mut tile = Vec::new();
            for column in 0..across {
                let index = first_chunk + row * across + column;
                tile.resize(self.rows_needed(index) * tile_row, 0);
                self.decode_chunk(index, &mut tile)?;
                let left = column * tile_row;
                let length = tile_row.min(image_row - left);
                for (to, from) in band.iter_mut().zip(tile.chunks(tile_row * height)) {
                    for (to, from) in to.chunks_mut(image_row).zip(from.chunks(tile_row)) {
                        to[left..left + length].copy_from_slice(&from[..length]);
                    }
                }
            }
            Ok(())
        })
    }

    /// `into` takes the needed rows at the chunk's full width.
    fn decode_chunk(&self, index: usize, into: &mut [u8]) -> io::Result<()> {
        let chunk = self.chunks[index];
        if chunk == Chunk::SPARSE {
            into.fill(0);
        } else if self.rows.needs_widening() {
            let mut stored = vec![0; self.rows_needed(index) * self.rows.stored_bytes()];
            self.decompress(chunk, &mut stored)?;
            self.rows.restore(&mut stored);
            self.rows.widen(&stored, into);
        } else {
            self.decompress(chunk, into)?;
            self.rows.restore(into);
        }
        Ok(())
    }

    fn decompress(&self, Chunk { offset, length }: Chunk, into: &mut [u8]) -> io::Result<()> {
        let whole = self.whole_chunk_bytes();
        // No codec doubles its input; this keeps a false length from costing memory.
        let length = length.min(2 * whole as u64 + (1 << 20));
        let mut data = self.file.bytes(offset, length)?;
        if self.has_reversed_bits {
            data.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        if self.codec == Codec::Jpeg {
            let shape = JpegShape {
                tables: &self.jpeg_tables,
                width: self.size[0],
                most_rows: self.size[1] * self.size[2],
                samples: self.rows.samples_per_pixel,
                is_ycbcr: self.is_ycbcr,
            };
            data = compression::decode_jpeg(&data, &shape)?;
        }
        let mut made = self.codec.decompress(&data, into)?;
        if made.is_none() && whole > into.len() {
            // A chunk at the edge may be padded to the full size.
            let mut padded = vec![0; whole];
            made = self.codec.decompress(&data, &mut padded)?;
            into.copy_from_slice(&padded[..into.len()]);
        }
        match made {
            Some(made) if made >= into.len() => Ok(()),
            Some(made) => {
                refuse!("it is damaged: a strip or tile holds {made} of {} bytes", into.len())
            }
            None => {
                refuse!("it is damaged: a strip or tile expands to more than its {whole} bytes")
            }
        }
    }
}

fn chunk_size(directory: &Directory, form: &Form, is_tiled: bool) -> io::Result<[usize; 3]> {
    let pixel_bytes = (form.samples_per_pixel() * form.sample_type()?.bytes()) as u64;
    let most = limits::TILE_BYTES.min(limits::decoded_tiff_bytes(directory.file.size));
    if !is_tiled {
        // A strip may be padded beyond the image, but "all rows" is often written as 2^32 - 1.
        let (height, row_bytes) = (form.height as u64, form.width as u64 * pixel_bytes);
        let most_rows = (most / row_bytes.max(1)).clamp(height, height + 4096);
        let rows = Some(directory.number(tag::ROWS_PER_STRIP, 0)?)
            .filter(|rows| (1..=most_rows).contains(rows));
        return Ok([form.width, rows.map_or(form.height, |rows| rows as usize), 1]);
    }
    let size = [
        directory.number(tag::TILE_WIDTH, 0)?,
        directory.number(tag::TILE_HEIGHT, 0)?,
        directory.number(tag::TILE_DEPTH, 1)?,
    ];
    let tile_bytes = size.iter().fold(pixel_bytes, |bytes, &side| bytes.saturating_mul(side));
    let layer_planes = size[2].min(form.depth as u64);
    let layer_bytes = (form.width * form.height) as u64 * pixel_bytes * layer_planes;
    let held = tile_bytes.max(if layer_planes > 1 { layer_bytes } else { 0 });
    if tile_bytes == 0 || held > most {
        let [width, height, depth] = size;
        refuse!(
            "its tiles of {width}x{height}x{depth} are empty or over the limit of {most} bytes"
        );
    }
    Ok(size.map(|side| side as usize))
}

fn predictor(directory: &Directory, form: &Form, codec: Codec) -> io::Result<Predictor> {
    let has_whole_bytes = form.bits.is_multiple_of(8);
    match directory.number(tag::PREDICTOR, 1)? {
        0 | 1 => Ok(Predictor::None),
        // Readers disagree on whether it applies there.
        _ if matches!(codec, Codec::None | Codec::Jpeg) => {
            refuse!("a predictor with compression \"{}\" is not supported", codec.name())
        }
        2 if has_whole_bytes => Ok(Predictor::Horizontal),
        3 if form.is_float() => Ok(Predictor::FloatingPoint),
        other => {
            refuse!("predictor {other} on {}-bit samples of this type is not supported", form.bits)
        }
    }
}
