//! Opens a store, and decodes the chunks that a read touches on all threads.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Range,
    path::{Path, PathBuf},
    sync::Mutex,
};

use ndarray::{ArrayViewMut2, Axis as ArrayAxis};

use super::{
    array::{Indices, StoredArray},
    companions::Companions,
    find::{Found, find, level_folders},
    metadata::Metadata,
};
use crate::{
    error::{Error, Result},
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{Header, Native},
        io::{
            codec::Decoder,
            fault::InFile,
            parallel::{self, lock},
            runs::{Runs, cut},
            scratch::ChunkCache,
            unchanged::{Stamp, changed, stamp},
        },
    },
    message::{JobOption, message},
    volume::Values,
};

/// A read is worked off in rounds of about this many pieces, so that their list stays small.
const PIECES_AT_ONCE: usize = 1 << 15;

pub fn open(root: &Path, options: &ReadOptions) -> Result<Decoding> {
    let found = find(root, options)?;
    let (folder, metadata) =
        (&found.array.folder, found.array.array.as_ref().expect("it found one"));
    let mut array = StoredArray::new(folder, metadata).in_file(folder)?;
    let has_chunks = array.find_chunks(found.array.version).in_file(folder)?;
    let (mut notes, mut files) = (Vec::new(), found.array.files.clone());
    let mut own = Metadata::new(&found, &array, &mut notes).in_file(root)?;
    own.companions = found.level.as_ref().map(Companions::of).transpose()?.unwrap_or_default();
    if has_lost_its_image(&found) && own.dimension_names.is_none() && options.axes.is_none() {
        let cause = message!(
            "it has a level but no OME metadata, so slices cannot be told from channels; \
             name its axes, as in ",
            JobOption::Axes.set_to("zyx")
        );
        if !options.is_header_only {
            return Err(Error::file(root, cause));
        }
        notes.push(cause);
    }
    // An empty mask has no chunks either.
    if !has_chunks && own.values() == Values::Intensity {
        notes.push(
            "it holds no chunks, so every voxel is the fill value; was it copied whole?".into(),
        );
    }
    let mut header = Header::new(array.sample, own.axes());
    own.calibrate(&mut header);
    header.series_count = found.series_count;
    header.compression = array.codecs.compression();
    header.flavour = flavour(&found, array.is_sharded());
    header.native = Native::new(own);

    let seen = Seen { metadata: (files[0].clone(), stamp(&files[0])), ..Seen::default() };
    match &found.level {
        None => files.push(folder.clone()),
        Some(level) => {
            files.extend(level.group.files.iter().cloned());
            let folders = level_folders(&level.group.folder, &level.multiscale);
            files.extend(folders.flatten().filter(|it| it.is_dir()));
        }
    }
    Ok(Decoding { header, decoder: Box::new(ChunkDecoder { array, seen }), notes, files })
}

/// Whether the only array of a group is named as the first level of a pyramid is.
fn has_lost_its_image(Found { array, level, is_named, .. }: &Found) -> bool {
    level.is_none() && !is_named && ["0", "s0"].iter().any(|name| array.folder.ends_with(name))
}

fn flavour(found: &Found, is_sharded: bool) -> String {
    let kind = match &found.level {
        None => format!("Zarr {}", found.array.version),
        Some(level) => {
            let stated = [&level.group.ome()["version"], &level.multiscale["version"]];
            let stated = stated.into_iter().find_map(|it| it.as_str());
            stated.map_or("OME-Zarr".into(), |version| format!("OME-Zarr {version}"))
        }
    };
    if is_sharded { kind + ", sharded" } else { kind }
}

struct ChunkDecoder {
    array: StoredArray,
    seen: Seen,
}

/// The stamps that the files had when they were first read. They are checked at the end, since a
/// chunk that vanishes during the run would otherwise pass for the fill value.
#[derive(Default)]
struct Seen {
    metadata: (PathBuf, Option<Stamp>),
    hasher: RandomState,
    /// The hash of the stamp of each chunk's file, by the number of the chunk.
    chunks: Mutex<HashMap<usize, u64>>,
}

/// Rows of the buffer that come from one plane of one chunk.
struct Piece<'a> {
    /// Where the first row starts in the chunk.
    offset: usize,
    rows: ArrayViewMut2<'a, u8>,
}

/// The pieces that a read wants of one chunk, and whether no later read will want that chunk.
#[derive(Default)]
struct Wanted<'a> {
    pieces: Vec<Piece<'a>>,
    is_last_use: bool,
}

/// The place along each axis of the element with this number, where the last axis is the fastest.
fn unravel(mut number: u64, shape: &[usize]) -> Vec<usize> {
    let mut place = vec![0; shape.len()];
    for (index, &size) in place.iter_mut().zip(shape).rev() {
        (*index, number) = ((number % size as u64) as usize, number / size as u64);
    }
    place
}

/// Cuts a view where its `range` crosses the borders of chunks of `size`.
fn split<'a>(
    view: ArrayViewMut2<'a, u8>,
    axis: usize,
    range: &Range<usize>,
    size: usize,
) -> impl Iterator<Item = (usize, Range<usize>, ArrayViewMut2<'a, u8>)> + use<'a> {
    let mut rest = Some(view);
    cut(range, size).filter_map(move |(number, part)| {
        let (head, tail) = rest.take()?.split_at(ArrayAxis(axis), part.len());
        rest = Some(tail);
        Some((number, part, head))
    })
}

impl ChunkDecoder {
    /// Returns the number of chunks along each axis.
    fn grid(&self) -> Vec<usize> {
        let StoredArray { shape, chunk, .. } = &self.array;
        shape.iter().zip(chunk).map(|(all, one)| all.div_ceil(*one)).collect()
    }

    /// The height of the images that the last two axes of `shape` make, and the bytes in a row.
    fn image(&self, shape: &[usize]) -> (usize, usize) {
        (shape[shape.len() - 2], shape[shape.len() - 1] * self.array.sample.bytes())
    }

    fn fill_pieces(&self, chunks: BTreeMap<usize, Wanted>, cache: &ChunkCache) -> Result<()> {
        let (grid, indices, size) = (self.grid(), Indices::default(), self.array.chunk_bytes());
        let stride = self.image(&self.array.chunk).1;
        let span = |Piece { offset, rows }: &Piece| {
            *offset..offset + (rows.nrows() - 1) * stride + rows.ncols()
        };
        let copy = |from: &[u8], Piece { mut rows, .. }: Piece| {
            for (mut to, from) in rows.rows_mut().into_iter().zip(from.chunks(stride)) {
                let to = to.as_slice_mut().expect("a row lies in one piece");
                to.copy_from_slice(&from[..to.len()]);
            }
        };
        let total = chunks.len().saturating_mul(size);
        parallel::for_each(total, chunks.into_iter(), |(number, Wanted { pieces, is_last_use })| {
            if let Some(cached) = cache.find([0, number], !is_last_use) {
                let mut pieces = pieces.into_iter();
                return pieces
                    .try_for_each(|it| cached.bytes(span(&it)).map(|from| copy(&from, it)));
            }
            let _permit = cache.take_for_decoding(2 * size);
            let chunk = unravel(number as u64, &grid);
            let found = self.seen.hasher.hash_one(stamp(&self.array.path_of(&chunk)));
            lock(&self.seen.chunks).entry(number).or_insert(found);
            let Some(samples) = self.array.read(&chunk, &indices)? else {
                let row = self.array.fill.repeat(stride / self.array.fill.len());
                for Piece { mut rows, .. } in pieces {
                    let fill = ndarray::aview1(&row[..rows.ncols()]);
                    rows.assign(&fill);
                }
                return Ok(());
            };
            pieces.into_iter().for_each(|piece| copy(&samples[span(&piece)], piece));
            if is_last_use { Ok(()) } else { cache.keep([0, number], samples) }
        })
    }
}

impl Decoder for ChunkDecoder {
    fn granule(&self) -> usize {
        let (height, row_bytes) = self.image(&self.array.shape);
        height * row_bytes
    }

    fn is_compressed(&self) -> bool {
        true
    }

    fn chunks_span(&self, stride: u64) -> bool {
        let StoredArray { shape, chunk, sample, .. } = &self.array;
        let stride_of = |axis: usize| shape[axis + 1..].iter().product::<usize>() * sample.bytes();
        (0..shape.len()).any(|it| chunk[it].min(shape[it]) > 1 && stride_of(it) as u64 == stride)
    }

    /// Reads move forwards along each axis, so a chunk is kept until a read takes its far corner.
    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let StoredArray { shape, chunk, sample, .. } = &self.array;
        let (grid, leading) = (self.grid(), shape.len() - 2);
        let ((height, row_bytes), (chunk_height, stride)) = (self.image(shape), self.image(chunk));
        let count = shape.iter().product::<usize>() as u64;
        let last = unravel((cache.last_wanted / sample.bytes() as u64).min(count - 1), shape);
        // Whether no later read wants more of a chunk along this axis, once a read gets to `end`.
        let is_done_at =
            |axis: usize, end: usize| end.is_multiple_of(chunk[axis]) || end > last[axis];

        let (mut chunks, mut pieces) = (BTreeMap::<_, Wanted>::new(), 0);
        for (image, part, buffer) in runs.rectangles(into, row_bytes, height) {
            let place = unravel(image as u64, &shape[..leading]);
            let layer = (0..leading).fold(0, |at, it| at * grid[it] + place[it] / chunk[it]);
            let plane = (0..leading).fold(0, |at, it| at * chunk[it] + place[it] % chunk[it]);
            let is_last_plane = (0..leading).all(|axis| is_done_at(axis, place[axis] + 1));
            let view = ArrayViewMut2::from_shape((part.rows.len(), part.bytes.len()), buffer);
            let view = view.expect("the buffer is as large as its rectangle");
            for (y, rows, view) in split(view, 0, &part.rows, chunk_height) {
                for (x, bytes, view) in split(view, 1, &part.bytes, stride) {
                    let number = (layer * grid[leading] + y) * grid[leading + 1] + x;
                    let wanted = chunks.entry(number).or_default();
                    wanted.is_last_use |= is_last_plane
                        && is_done_at(leading, y * chunk_height + rows.end)
                        && is_done_at(leading + 1, (x * stride + bytes.end) / sample.bytes());
                    let offset = (plane * chunk_height + rows.start) * stride + bytes.start;
                    wanted.pieces.push(Piece { offset, rows: view });
                    pieces += 1;
                }
                if pieces > PIECES_AT_ONCE {
                    self.fill_pieces(std::mem::take(&mut chunks), cache)?;
                    pieces = 0;
                }
            }
        }
        self.fill_pieces(chunks, cache)
    }

    fn finish(&mut self) -> Result<()> {
        let (Seen { metadata: (path, first), hasher, chunks }, grid) = (&self.seen, self.grid());
        if stamp(path) != *first {
            return Err(changed(path));
        }
        let chunks = lock(chunks);
        parallel::for_each(usize::MAX, chunks.iter(), |(&number, &first)| {
            let path = self.array.path_of(&unravel(number as u64, &grid));
            if hasher.hash_one(stamp(&path)) == first { Ok(()) } else { Err(changed(&path)) }
        })
    }
}
