//! Reads a rectangle of a page out of the chunks that it touches. Large chunks go through their
//! codec a few rows at a time.

use std::{
    io::{self, Read},
    ops::Range,
    sync::Mutex,
};

use positioned_io::ReadAt;

use super::{
    compression::{self, ChunkShape, Codec, Decompressor, SMALL_CHUNK, STREAMED_INPUT},
    fax_and_webp,
    page::{Chunk, Page},
};
use crate::{
    error::Result,
    format::io::{
        fault::InFile,
        parallel::{self, Permit, lock},
        runs::{PIECE, Rectangle, Runs, cut},
        scratch::ChunkCache,
    },
    volume::copy_overlap,
};

/// The cache of decoded chunks, and the number under which it knows one page.
#[derive(Clone, Copy)]
pub struct PageCache<'a> {
    pub chunks: &'a ChunkCache,
    pub page: usize,
}

/// What a read takes from one chunk, and where that goes.
struct Cutout<'a, 'b> {
    /// The part of the chunk. Its rows are counted through all the planes of the chunk.
    part: Rectangle,
    /// The rows of the result, which the chunks to the left and right fill too.
    into: &'a Mutex<&'b mut [u8]>,
    into_row_bytes: usize,
    into_left: usize,
}

impl Cutout<'_, '_> {
    fn fills_its_rows(&self) -> bool {
        self.part.bytes.len() == self.into_row_bytes
    }

    /// Copies the wanted part out of these whole rows of the chunk.
    fn take(&self, first_row: usize, rows: &[u8], row_bytes: usize) {
        let Rectangle { rows: wanted, bytes } = &self.part;
        // Both are shifted along x, so that the first wanted byte has one coordinate in each.
        let from = [
            self.into_left..self.into_left + row_bytes,
            first_row..first_row + rows.len() / row_bytes,
            0..1,
        ];
        let to = [bytes.start..bytes.start + self.into_row_bytes, wanted.clone(), 0..1];
        copy_overlap(rows, &from, &mut lock(self.into), &to, 1);
    }
}

impl Page {
    pub fn read(
        &self,
        frame: usize,
        part: &Rectangle,
        mut into: &mut [u8],
        cache: PageCache,
    ) -> Result<()> {
        let ([_, height, depth], row_bytes) = (self.size, self.rows.decoded_bytes());
        let touched = self.chunks_of(frame, &part.rows);
        if let Some(start) = self.start_in_one_piece(touched.clone()) {
            let top = part.rows.start % height;
            let part = Rectangle { rows: top..top + part.rows.len(), bytes: part.bytes.clone() };
            return self.read_plain(start, &part, into);
        }
        let (plane, across) = (frame % self.page_format.depth % depth, self.grid()[0]);
        let (all_bytes, into_row_bytes) = (into.len(), part.bytes.len());
        let stripes = cut(&part.rows, height).zip(touched.step_by(across)).filter_map(
            |((_, rows), first)| {
                Some((first, into.split_off_mut(..rows.len() * into_row_bytes)?, rows))
            },
        );
        // Deep tiles are much more work than the plane that is read of them.
        parallel::for_each(all_bytes * depth, stripes, |(first, into, rows)| {
            let (work, into) = (into.len() * depth, Mutex::new(into));
            parallel::for_each(work, cut(&part.bytes, row_bytes), |(column, bytes)| {
                let into_left = column * row_bytes + bytes.start - part.bytes.start;
                let rows = plane * height + rows.start..plane * height + rows.end;
                let part = Rectangle { rows, bytes };
                let cutout = Cutout { part, into: &into, into_row_bytes, into_left };
                self.read_chunk(first + column, &cutout, cache)
            })
        })
    }

    /// Reads from uncompressed rows that lie in the file from `start` on.
    fn read_plain(&self, start: u64, part: &Rectangle, into: &mut [u8]) -> Result<()> {
        let runs = Runs::of_rectangle(start, self.rows.decoded_bytes(), part);
        runs.fill_across_gaps(into, |offset, piece| {
            self.file.file.read_exact_at(offset, piece).in_file(&self.file.name)?;
            self.rows.restore(piece);
            Ok(())
        })
    }

    fn read_chunk(&self, index: usize, cutout: &Cutout, cache: PageCache) -> Result<()> {
        let PageCache { chunks: cache, page } = cache;
        let (part, row_bytes) = (&cutout.part, self.rows.decoded_bytes());
        if self.chunk(index) == Chunk::SPARSE {
            for row in lock(cutout.into).chunks_mut(cutout.into_row_bytes) {
                row[cutout.into_left..][..part.bytes.len()].fill(0);
            }
            return Ok(());
        }
        if let Some(start) = self.start_in_one_piece(index..index + 1) {
            return self.read_plain(start, part, &mut lock(cutout.into));
        }
        // Only uncompressed rows can be found without those before them.
        let rows =
            if self.codec == Codec::None { part.rows.clone() } else { 0..self.rows_needed(index) };
        let mut cached = None;
        if self.codec != Codec::None && cache.keeps(self.size, [true; 3]) {
            let keeps = cache.keeps(self.size, self.has_more(index, part));
            cached = cache.get([page, index], keeps, rows.len() * row_bytes, |cached| {
                self.decode(index, &rows, cache, |row, bytes| cached.append(row * row_bytes, bytes))
            })?;
        }
        let take = |first_row, rows: &[u8]| {
            cutout.take(first_row, rows, row_bytes);
            Ok(())
        };
        let Some(cached) = cached else {
            let is_all = part.rows == rows && part.bytes.len() == row_bytes;
            if is_all && cutout.fills_its_rows() && !self.rows.needs_widening() {
                // The rows are decoded straight into the result.
                let (into, name) = (&mut lock(cutout.into), &self.file.name);
                let most_input = cache.room_for_decoding().max(SMALL_CHUNK);
                let (mut decompressor, _permit) =
                    self.decompressor(index, &rows, cache, most_input, 0).in_file(name)?;
                decompressor.fill(into).in_file(name)?;
                self.rows.restore(into);
                return Ok(());
            }
            return self.decode(index, &rows, cache, take);
        };
        if cutout.fills_its_rows() {
            return cached.read(&Runs::of_rectangle(0, row_bytes, part), &mut lock(cutout.into));
        }
        if let Some(bytes) = cached.in_memory() {
            return take(0, bytes);
        }
        let (at_once, mut piece) = ((PIECE / row_bytes).max(1), Vec::new());
        part.rows.clone().step_by(at_once).try_for_each(|row| {
            piece.resize(at_once.min(part.rows.end - row) * row_bytes, 0);
            cached.read(&Runs::from((row * row_bytes) as u64), &mut piece)?;
            take(row, &piece)
        })
    }

    /// Returns, along x, y and z, whether the chunk has voxels of the image past this part of it.
    fn has_more(&self, index: usize, part: &Rectangle) -> [bool; 3] {
        let [width, height, depth] = self.size_in_image(index);
        let (last_row, pixel_bytes) = (part.rows.end - 1, self.rows.decoded_bytes() / self.size[0]);
        [
            part.bytes.end < width * pixel_bytes,
            last_row % self.size[1] + 1 < height,
            last_row / self.size[1] + 1 < depth,
        ]
    }

    /// Decodes whole rows of a chunk, and hands them on in pieces, each with its first row.
    fn decode(
        &self,
        index: usize,
        rows: &Range<usize>,
        cache: &ChunkCache,
        mut take: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (row_bytes, name) = (self.rows.decoded_bytes(), &self.file.name);
        let is_small = rows.len() * row_bytes <= SMALL_CHUNK;
        let at_once = if is_small { rows.len() } else { (PIECE / row_bytes).max(1) };

        let (mut decompressor, _permit) = self
            .decompressor(index, rows, cache, SMALL_CHUNK, at_once * row_bytes)
            .in_file(name)?;
        let (mut stored, mut widened) = (Vec::new(), Vec::new());
        for row in rows.clone().step_by(at_once) {
            let count = at_once.min(rows.end - row);
            stored.resize(count * self.rows.stored_bytes(), 0);
            decompressor.fill(&mut stored).in_file(name)?;
            self.rows.restore(&mut stored);
            if self.rows.needs_widening() {
                widened.resize(count * row_bytes, 0);
                self.rows.widen(&stored, &mut widened);
            }
            take(row, if self.rows.needs_widening() { &widened } else { &stored })?;
        }
        Ok(())
    }

    /// Starts to decompress a chunk, which is read in one piece if it is at most `most_input` bytes
    /// long. The permit covers that input, the codec's own memory, and the caller's `output_bytes`.
    fn decompressor<'a>(
        &'a self,
        index: usize,
        rows: &Range<usize>,
        cache: &'a ChunkCache,
        most_input: usize,
        output_bytes: usize,
    ) -> io::Result<(Decompressor<'a>, Option<Permit<'a>>)> {
        let (Chunk { offset, length }, whole) = (self.chunk(index), self.whole_chunk_bytes());
        // No codec doubles the size of its input, so this keeps a false length from costing memory.
        let length = length.min(2 * whole as u64 + (1 << 20));
        let skipped = (rows.start * self.rows.stored_bytes()) as u64;
        let mut data = ChunkBytes { page: self, left: offset + skipped..offset + length };
        let needed = rows.len() * self.rows.stored_bytes();
        let input = if length <= most_input as u64 { length as usize } else { STREAMED_INPUT };
        let permit =
            cache.take_for_decoding(input + self.codec.working_bytes(whole) + output_bytes);
        if !self.codec.is_for_images() {
            return Ok((Decompressor::new(self.codec, data, input, needed, whole), permit));
        }
        let shape = ChunkShape {
            tables: &self.jpeg_tables,
            width: self.size[0],
            most_rows: self.size[1] * self.size[2],
            samples: self.rows.samples_per_pixel,
            is_ycbcr: self.is_ycbcr,
        };
        let mut image = vec![0; length as usize];
        data.read_exact(&mut image)?;
        let pixels = io::Cursor::new(match self.codec {
            Codec::Jpeg => compression::decode_jpeg(&image, &shape)?,
            codec => fax_and_webp::decode(codec, &image, &shape, rows.len())?,
        });
        Ok((Decompressor::new(self.codec, pixels, input, needed, whole), permit))
    }
}

/// A chunk as it lies in the file.
struct ChunkBytes<'a> {
    page: &'a Page,
    left: Range<u64>,
}

impl Read for ChunkBytes<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = (self.left.end - self.left.start).min(into.len() as u64) as usize;
        self.page.file.file.read_exact_at(self.left.start, &mut into[..count])?;
        self.left.start += count as u64;
        if self.page.has_reversed_bits {
            into[..count].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        Ok(count)
    }
}
