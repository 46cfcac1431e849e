//! Gathers the voxels of an output into chunks, and makes each level from the one before.
//!
//! A cell is a box of one or a few chunks. The pieces of a cell wait until it is whole. Its chunks
//! are then written, and its halved voxels become a piece of the next level. A shard hands the
//! pieces that still wait over to `merge`.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    io::{self, BufRead, Write},
    sync::Mutex,
};

use flate2::CrcWriter;
use serde::{Deserialize, Serialize};

use super::{
    blosc,
    codecs::{check_support, transpose},
    companions::Carried,
    compose::Composition,
    halve::halve,
    pyramid::{Pyramid, PyramidLevel, whole_patch},
    store::Store,
};
use crate::{
    error::{Error, Result},
    format::{
        Destination,
        header::{Header, axes::Axis},
        io::{
            atomic_file::AtomicFile,
            byte_order::ByteOrder,
            compression::Compress,
            fault::InFile,
            limits,
            parallel::{self, Allowance, lock},
            scratch::{CachedChunk, ChunkStore},
        },
        packing::Packing,
    },
    message::{JobOption, Message, message},
    volume::{
        Extent, Region, Sink, X, Y, Z, copy_overlap, extent_of, finite_range, overlap, voxel_count,
    },
};

/// The memory for waiting pieces if nobody calls `prepare`, as in `merge`.
const DEFAULT_MEMORY: usize = 64 << 20;

pub struct StoreWriter {
    store: Store,
    pyramid: Pyramid,
    composition: Composition,
    carried: Carried,
    output: Header,
    packing: Packing,
    /// The plane of the whole output at which this sink starts. It is 0 except in a shard.
    first_plane: usize,
    /// The number of voxels that the sink has yet to get.
    missing: usize,
    waiting_space: ChunkStore,
    compressing: Allowance,
    /// The cells that are not yet whole, by their volume and their first corner.
    waiting: Mutex<HashMap<(LevelVolume, Extent), Cell>>,
    /// Whether shards write the store together. Only then are the checksums kept, for `merge`.
    is_shared: bool,
    written: Mutex<Written>,
    /// The part of a shard. With one, `finish` leaves the store's metadata to the merge.
    pub part: Option<AtomicFile>,
}

/// One volume of the output, such as a channel, at one level of the pyramid.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LevelVolume {
    level: usize,
    volume: usize,
}

/// The pieces that a cell has got so far, and the number of their voxels.
#[derive(Default)]
struct Cell {
    voxels: usize,
    pieces: Vec<(Region, CachedChunk)>,
}

/// What has been written so far. A shard hands this to `merge` as a line of JSON, which the voxels
/// of the waiting pieces follow.
#[derive(Default, Serialize, Deserialize)]
struct Written {
    /// The checksum of each file, by its path in the store. A chunk of zeros is left out, and has
    /// `None`.
    chunks: BTreeMap<String, Option<u32>>,
    /// The least and the greatest voxel of each channel.
    ranges: BTreeMap<usize, [f64; 2]>,
    /// The level, the volume and the region of each waiting piece.
    pieces: Vec<(usize, usize, Region)>,
}

impl Written {
    fn widen(&mut self, channel: usize, [low, high]: [f64; 2]) {
        let range = self.ranges.entry(channel).or_insert([low, high]);
        *range = [range[0].min(low), range[1].max(high)];
    }
}

impl StoreWriter {
    /// Returns the writer, and notes on what the output leaves out.
    pub fn new(destination: &Destination) -> Result<(Self, Vec<Message>)> {
        let Destination { input, options, .. } = destination;
        let path = destination.name();
        check_support().in_file(path)?;
        let (patch, pyramid) = (whole_patch(input, options), Pyramid::new(path, input, options)?);
        let composition = Composition::new(&patch, &pyramid, destination.packing);
        let store = Store::start(path, options, &composition.arrays)?;
        let mut notes = Vec::from_iter(destination.note_on_losses(&patch));
        if !pyramid.is_ome && input.format() != destination.format() {
            notes = vec![
                "OME-Zarr cannot hold these axes, so it is a plain array, with no spacing".into(),
            ];
        }
        let carried = Carried::new(path, &patch, &pyramid);
        notes.extend(composition.note.iter().chain(&carried.notes).cloned());
        let first_plane = options.region[Z].start - options.all_planes().start;
        // The shard with the first plane copies the companions, since `merge` has no input.
        let is_first = first_plane == 0 && !options.region[Z].is_empty();
        let writer = Self {
            packing: destination.packing,
            carried: if is_first { carried } else { Carried::default() },
            first_plane,
            missing: voxel_count(extent_of(&options.region)) * patch.output.volumes(),
            output: patch.output,
            waiting_space: ChunkStore::new(DEFAULT_MEMORY, &store.folder),
            compressing: Allowance::new(limits::COMPRESSING_BYTES + DEFAULT_MEMORY),
            waiting: Mutex::default(),
            is_shared: options.share.is_some(),
            written: Mutex::default(),
            part: None,
            store,
            pyramid,
            composition,
        };
        Ok((writer, notes))
    }

    /// Gives a cell its part of a box of voxels, and writes the cell if it is then whole.
    fn add(&self, of: LevelVolume, cell: Region, region: &Region, voxels: &[u8]) -> Result<()> {
        let (width, part) = (self.output.sample.bytes(), overlap(region, &cell));
        let (count, all) = (voxel_count(extent_of(&part)), voxel_count(extent_of(&cell)));
        // Coarser levels are written under the permit of the cell that completes them.
        let _permit = (of.level == 0).then(|| self.compressing.take(self.working_bytes()));
        let key = (of, cell.each_ref().map(|range| range.start));
        // The last piece of a cell need not be stored. Two threads may add the last two pieces at
        // once, so the count is checked again after storing.
        let is_last = count + lock(&self.waiting).get(&key).map_or(0, |it| it.voxels) == all;
        if !is_last {
            let mut piece = vec![0; count * width];
            copy_overlap(voxels, region, &mut piece, &part, width);
            let (piece, mut waiting) = (self.waiting_space.hold(piece)?, lock(&self.waiting));
            let found = waiting.entry(key).or_default();
            found.voxels += count;
            found.pieces.push((part, piece));
            if found.voxels < all {
                return Ok(());
            }
        }
        let pieces = lock(&self.waiting).remove(&key).unwrap_or_default().pieces;
        let mut whole = vec![0; all * width];
        copy_overlap(voxels, region, &mut whole, &cell, width);
        for (part, piece) in pieces {
            let bytes = piece.bytes(0..voxel_count(extent_of(&part)) * width)?;
            copy_overlap(&bytes, &part, &mut whole, &cell, width);
        }
        self.write_cell(of, &cell, whole)
    }

    /// Returns roughly the memory that one thread needs for a cell, a compressed chunk and the
    /// compressor.
    fn working_bytes(&self) -> usize {
        let bytes = voxel_count(self.pyramid.levels[0].cell) * self.output.sample.bytes();
        let is_thorough = matches!(self.packing, Packing::Zstd(4..) | Packing::Deflate(10..));
        2 * bytes + if is_thorough { 16 * bytes.min(4 << 20) } else { bytes.min(1 << 20) }
    }

    /// Writes the chunks of a whole cell, and hands its halved voxels to the next level.
    fn write_cell(&self, of: LevelVolume, cell: &Region, voxels: Vec<u8>) -> Result<()> {
        let (level, sample) = (&self.pyramid.levels[of.level], self.output.sample);
        if of.level == 0
            && self.composition.needs_ranges()
            && let Some(range) = finite_range(&voxels, sample)
        {
            lock(&self.written).widen(self.output.channel_of(of.volume), range);
        }
        for chunk in level.boxes(cell, level.chunk) {
            // A chunk at an edge is padded to its full size.
            let padded = [X, Y, Z].map(|it| chunk[it].start..chunk[it].start + level.chunk[it]);
            let mut samples = Cow::from(&voxels);
            if padded != *cell {
                samples = vec![0; voxel_count(level.chunk) * sample.bytes()].into();
                copy_overlap(&voxels, cell, samples.to_mut(), &padded, sample.bytes());
            }
            self.write_chunk(of, [X, Y, Z].map(|it| chunk[it].start / level.chunk[it]), samples)?;
        }
        let Some(coarser) = self.pyramid.levels.get(of.level + 1) else { return Ok(()) };
        let factor = level.next_factor;
        let halved = halve(&voxels, sample, extent_of(cell), factor, self.output.values);
        drop(voxels);
        let region = [X, Y, Z].map(|it| cell[it].start / factor[it]..cell[it].end / factor[it]);
        let next = LevelVolume { level: of.level + 1, ..of };
        let mut cells = coarser.boxes(&region, coarser.cell).filter(|_| !halved.is_empty());
        cells.try_for_each(|cell| self.add(next, cell, &region, &halved))
    }

    fn write_chunk(&self, of: LevelVolume, place: Extent, samples: Cow<[u8]>) -> Result<()> {
        let LevelVolume { level, volume } = of;
        let place = self.pyramid.stored(place, |it| match it.axis {
            Axis::Channel => self.output.channel_of(volume),
            axis => self.output.index_along(axis, volume),
        });
        let key = self.pyramid.key_of(level, &place);
        let is_zero =
            samples.chunks(1 << 10).all(|piece| piece.iter().fold(0, |any, it| any | it) == 0);
        let stored = (!is_zero).then(|| self.encode(samples, self.pyramid.levels[level].chunk));
        let stored = stored.transpose().in_file(&self.store.name)?;
        self.store.put(&key, stored.as_deref())?;
        if self.is_shared {
            let checksum = stored.as_deref().map(crc32fast::hash);
            lock(&self.written).chunks.insert(key, checksum);
        }
        Ok(())
    }

    fn encode<'a>(&self, mut samples: Cow<'a, [u8]>, chunk: Extent) -> io::Result<Cow<'a, [u8]>> {
        let width = self.output.sample.bytes();
        // A plain array keeps its input's order of axes.
        let mut order: Vec<_> =
            self.pyramid.axes.iter().filter_map(|it| Some(Z - it.axis.spatial()?)).collect();
        if !order.is_sorted() {
            order.splice(..0, (order.len() == 2).then_some(0));
            samples = transpose(&samples, width, &[chunk[Z], chunk[Y], chunk[X]], &order).into();
        }
        if ByteOrder::NATIVE != ByteOrder::Little {
            ByteOrder::NATIVE.convert(ByteOrder::Little, samples.to_mut(), width);
        }
        let stored = match (self.pyramid.blosc(self.packing), self.packing) {
            (Some((compressor, level)), _) => blosc::compress(&samples, width, compressor, level),
            (_, Packing::Zstd(level)) => {
                Compress::Zstd { level, has_checksum: true }.apply(&samples)
            }
            (_, Packing::Deflate(level)) => Compress::Gzip(level).apply(&samples),
            _ => return Ok(samples),
        };
        stored.map(Cow::from)
    }

    /// Hands a box of voxels to all the cells that it touches, on all threads.
    fn add_box(&self, of: LevelVolume, region: &Region, voxels: &[u8]) -> Result<()> {
        let level = &self.pyramid.levels[of.level];
        let cells = level.boxes(region, level.cell);
        parallel::for_each(usize::MAX, cells, |cell| self.add(of, cell, region, voxels))
    }

    /// Ends a shard's work. The part gets what `take_over` will read in the merge.
    fn hand_over(&self, part: AtomicFile) -> Result<()> {
        let (name, mut part) = (part.name().to_owned(), CrcWriter::new(part));
        let mut write = |bytes: &[u8]| part.write_all(bytes).in_file(&name);
        let (waiting, mut written) = (lock(&self.waiting), lock(&self.written));
        for key in self.carried.copy_into(&self.store.folder)? {
            let checksum = self.store.checksum_of(&key).in_file(&self.store.name)?;
            written.chunks.insert(key, checksum);
        }
        let pieces =
            || waiting.iter().flat_map(|(key, cell)| cell.pieces.iter().map(move |it| (key, it)));
        written.pieces =
            pieces().map(|((of, _), (region, _))| (of.level, of.volume, region.clone())).collect();
        write(&serde_json::to_vec(&*written).expect("its keys are text or numbers"))?;
        write(b"\n")?;
        let size = |region| voxel_count(extent_of(region)) * self.output.sample.bytes();
        pieces().try_for_each(|(_, (region, piece))| write(&piece.bytes(0..size(region))?))?;
        let (checksum, mut part) = (part.crc().sum(), part.into_inner());
        part.write_all(&checksum.to_le_bytes()).in_file(&name)?;
        part.commit()
    }

    /// Checks the chunks that a shard wrote, and takes its pieces.
    pub fn take_over(&self, mut part: impl BufRead, shard: &str) -> Result<()> {
        let (name, mut line) = (&self.store.name, Vec::new());
        part.read_until(b'\n', &mut line).in_file(name)?;
        let written: Written =
            serde_json::from_slice(&line).map_err(io::Error::from).in_file(name)?;
        parallel::for_each(usize::MAX, written.chunks.iter(), |(key, checksum)| {
            let path = self.store.folder.join(key);
            let fault = match self.store.checksum_of(key).in_file(&path)? {
                found if found == *checksum => return Ok(()),
                None => "it is missing",
                Some(_) => "it is not what its shard wrote",
            };
            let again = message!(JobOption::Shard.set_to(shard), " again with ", JobOption::Force);
            Err(Error::file(&path, message!("{fault}; run ", again)))
        })?;
        for (channel, range) in written.ranges {
            lock(&self.written).widen(channel, range);
        }
        for (level, volume, region) in written.pieces {
            let mut voxels = vec![0; voxel_count(extent_of(&region)) * self.output.sample.bytes()];
            part.read_exact(&mut voxels).in_file(name)?;
            self.add_box(LevelVolume { level, volume }, &region, &voxels)?;
        }
        Ok(())
    }

    /// Writes the metadata, once every chunk is there.
    pub fn complete(self) -> Result<()> {
        if !lock(&self.waiting).is_empty() {
            return Err(Error::file(&self.store.name, "some of its chunks are not whole"));
        }
        let ranges = &lock(&self.written).ranges;
        let files =
            self.composition.files(|channel| ranges.get(&channel).copied().unwrap_or([0.0, 1.0]));
        self.store.commit(files)
    }
}

impl Sink for StoreWriter {
    /// The writer needs a cell, a padded chunk and a compressed one. For chunks of the default
    /// size, the fixed allowance for compressing covers all three.
    fn least_memory(&self) -> usize {
        let voxels = |it: &PyramidLevel| voxel_count(it.cell) + 2 * voxel_count(it.chunk);
        let most = self.pyramid.levels.iter().map(voxels).max().unwrap_or(0);
        (most * self.output.sample.bytes()).saturating_sub(2 * limits::COMPRESSING_BYTES)
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        let for_threads = (self.working_bytes() * rayon::current_num_threads()).min(bytes / 2);
        self.compressing = Allowance::new(limits::COMPRESSING_BYTES + for_threads);
        self.waiting_space = ChunkStore::new(bytes - for_threads, &self.store.folder);
        bytes
    }

    fn write(&mut self, volume: usize, [x, y, z]: &Region, voxels: &[u8]) -> Result<()> {
        let region = [x.clone(), y.clone(), z.start + self.first_plane..z.end + self.first_plane];
        self.missing -= voxel_count(extent_of(&region));
        self.add_box(LevelVolume { level: 0, volume }, &region, voxels)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.missing > 0 {
            return Err(Error::data(format!("the output lacks {} voxels", self.missing)));
        }
        if let Some(part) = self.part.take() {
            return self.hand_over(part);
        }
        self.carried.copy_into(&self.store.folder)?;
        self.complete()
    }
}
