//! Gathers the voxels of an output into chunks, and makes each level from the one before.
//!
//! The pieces of a cell wait until it is whole. Its chunks are then written, and its halved voxels
//! are a piece of the next level. A shard hands the pieces that still wait over to `merge`.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    io::{self, BufRead},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use super::{
    array::StoredArray,
    codecs::encode_blosc,
    companions::Carried,
    compose::Composition,
    halve::{halve, range_of},
    pyramid::{Level, Pyramid, whole_patch},
    store::Store,
};
use crate::{
    error::{Error, Result},
    format::{
        Destination,
        entry::options::WriteOptions,
        header::{Header, axes::Axis},
        io::{
            byte_order::ByteOrder,
            fault::InFile,
            limits,
            parallel::{self, Allowance, lock},
            scratch::{CachedChunk, ChunkRoom},
        },
        output::note_on_losses,
        packing::Packing,
    },
    volume::{Extent, Region, Sink, Values, X, Y, Z, extent_of, voxel_count},
};

/// The memory for pieces where none is offered, as in `merge`.
const DEFAULT_MEMORY: usize = 64 << 20;

pub struct StoreWriter {
    store: Store,
    pyramid: Pyramid,
    composition: Composition,
    carried: Carried,
    arrays: Vec<StoredArray>,
    output: Header,
    packing: Packing,
    /// The output's plane that is the sink's first.
    first_plane: usize,
    /// The voxels that the sink has yet to get.
    missing: usize,
    room: ChunkRoom,
    compressing: Allowance,
    /// By level, volume and the cell's corner.
    waiting: Mutex<HashMap<(usize, usize, Extent), Cell>>,
    /// The checksums are kept only for `merge`.
    is_shared: bool,
    receipt: Mutex<Receipt>,
}

#[derive(Default)]
struct Cell {
    voxels: usize,
    pieces: Vec<(Region, CachedChunk)>,
}

/// What a shard tells `merge`, in a line of JSON. The voxels of the pieces follow it.
#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    /// The checksum of each file that it wrote; none for a chunk of zeros, which is left out.
    chunks: BTreeMap<String, Option<u32>>,
    /// The least and the greatest voxel of each channel.
    ranges: BTreeMap<usize, [f64; 2]>,
    /// Each with its level and volume.
    pieces: Vec<(usize, usize, Region)>,
}

impl Receipt {
    fn widen(&mut self, channel: usize, [low, high]: [f64; 2]) {
        let range = self.ranges.entry(channel).or_insert([low, high]);
        *range = [range[0].min(low), range[1].max(high)];
    }
}

impl StoreWriter {
    /// Returns the notes too.
    pub fn new(
        destination: &Destination,
        input: &Header,
        options: &WriteOptions,
    ) -> Result<(Self, Vec<String>)> {
        let path = destination.store().expect("only a store has this writer");
        let (patch, pyramid) = (whole_patch(input, options), Pyramid::new(path, input, options)?);
        let composition = Composition::new(&patch, &pyramid, destination.packing);
        let store = Store::start(path, options, &composition.arrays)?;
        let arrays = composition.arrays.iter().map(|it| StoredArray::new(path, it));
        let mut notes = Vec::from_iter(note_on_losses(destination, &patch));
        if !pyramid.is_ome && input.format() != destination.format() {
            notes = vec![
                "OME-Zarr cannot hold these axes, so it is a plain array, with no spacing".into(),
            ];
        }
        let carried = Carried::new(path, &patch, &pyramid);
        notes.extend(composition.note.iter().chain(&carried.notes).cloned());
        let first_plane = options.region[Z].start - options.all_planes().start;
        // The shard with the first plane copies them, since `merge` has no input.
        let is_first = first_plane == 0 && !options.region[Z].is_empty();
        let writer = Self {
            arrays: arrays.collect::<io::Result<_>>().in_file(path)?,
            packing: destination.packing,
            carried: if is_first { carried } else { Carried::default() },
            first_plane,
            missing: voxel_count(extent_of(&options.region)) * patch.output.volumes(),
            output: patch.output,
            room: ChunkRoom::new(DEFAULT_MEMORY, &store.folder),
            compressing: Allowance::new(limits::COMPRESSING_BYTES + DEFAULT_MEMORY),
            waiting: Mutex::default(),
            is_shared: options.share.is_some(),
            receipt: Mutex::default(),
            store,
            pyramid,
            composition,
        };
        Ok((writer, notes))
    }

    /// Gives a cell its part of a box of voxels, and writes it if that was the last.
    fn add(
        &self,
        (level, volume): (usize, usize),
        cell: Region,
        (region, voxels): (&Region, &[u8]),
    ) -> Result<()> {
        let (width, part) = (self.output.sample.bytes(), overlap(region, &cell));
        let (count, all) = (voxel_count(extent_of(&part)), voxel_count(extent_of(&cell)));
        // Coarser levels are written under the permit of the cell that completes them.
        let _permit = (level == 0).then(|| self.compressing.take(self.working_bytes()));
        let key = (level, volume, cell.each_ref().map(|range| range.start));
        // The last piece need not wait. Two threads may each miss that theirs is the last.
        let is_last = count + lock(&self.waiting).get(&key).map_or(0, |it| it.voxels) == all;
        if !is_last {
            let mut piece = vec![0; count * width];
            copy_overlap((region, voxels), (&part, &mut piece), width);
            let (piece, mut waiting) = (self.room.hold(piece)?, lock(&self.waiting));
            let found = waiting.entry(key).or_default();
            found.voxels += count;
            found.pieces.push((part, piece));
            if found.voxels < all {
                return Ok(());
            }
        }
        let pieces = lock(&self.waiting).remove(&key).unwrap_or_default().pieces;
        let mut whole = vec![0; all * width];
        copy_overlap((region, voxels), (&cell, &mut whole), width);
        for (part, piece) in pieces {
            let bytes = piece.bytes(0..voxel_count(extent_of(&part)) * width)?;
            copy_overlap((&part, &bytes), (&cell, &mut whole), width);
        }
        self.write_cell((level, volume), &cell, whole)
    }

    /// About what one thread holds: a cell, a compressed chunk and the compressor.
    fn working_bytes(&self) -> usize {
        let bytes = voxel_count(self.pyramid.levels[0].cell) * self.output.sample.bytes();
        let is_thorough = matches!(self.packing, Packing::Zstd(4..) | Packing::Deflate(10..));
        2 * bytes + if is_thorough { 16 * bytes.min(4 << 20) } else { bytes.min(1 << 20) }
    }

    fn write_cell(
        &self,
        (number, volume): (usize, usize),
        cell: &Region,
        voxels: Vec<u8>,
    ) -> Result<()> {
        let (level, sample) = (&self.pyramid.levels[number], self.output.sample);
        if number == 0
            && self.composition.needs_ranges()
            && let Some(range) = range_of(&voxels, sample)
        {
            lock(&self.receipt).widen(self.output.channel_of(volume), range);
        }
        for chunk in level.boxes(cell, level.chunk) {
            // A chunk at an edge is stored whole.
            let whole =
                [X, Y, Z].map(|axis| chunk[axis].start..chunk[axis].start + level.chunk[axis]);
            let mut samples = Cow::from(&voxels);
            if whole != *cell {
                samples = vec![0; voxel_count(level.chunk) * sample.bytes()].into();
                copy_overlap((cell, &voxels), (&whole, samples.to_mut()), sample.bytes());
            }
            self.write_chunk(
                (number, volume),
                [X, Y, Z].map(|it| chunk[it].start / level.chunk[it]),
                samples,
            )?;
        }
        let Some(coarser) = self.pyramid.levels.get(number + 1) else { return Ok(()) };
        let halved = halve(
            &voxels,
            sample,
            [extent_of(cell), level.next],
            self.output.values != Values::Intensity,
        );
        drop(voxels);
        let region =
            [X, Y, Z].map(|it| cell[it].start / level.next[it]..cell[it].end / level.next[it]);
        let mut cells = coarser.boxes(&region, coarser.cell).filter(|_| !halved.is_empty());
        cells.try_for_each(|cell| self.add((number + 1, volume), cell, (&region, &halved)))
    }

    fn write_chunk(
        &self,
        (level, volume): (usize, usize),
        place: Extent,
        samples: Cow<[u8]>,
    ) -> Result<()> {
        let index = self.pyramid.stored(place, |it| match it.axis {
            Axis::Channel => self.output.channel_of(volume),
            axis => self.output.index_along(axis, volume),
        });
        let key =
            format!("{}/{}", self.pyramid.path_of(level), self.arrays[level].codecs.key(&index));
        let key = key.trim_start_matches('/');
        let is_zero =
            samples.chunks(1 << 10).all(|piece| piece.iter().fold(0, |any, it| any | it) == 0);
        let stored = (!is_zero).then(|| self.encode(samples, self.pyramid.levels[level].chunk));
        let stored = stored.transpose().in_file(&self.store.name)?;
        self.store.put(key, stored.as_deref())?;
        if self.is_shared {
            let checksum = stored.as_deref().map(crc32fast::hash);
            lock(&self.receipt).chunks.insert(key.into(), checksum);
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
            let view =
                ndarray::ArrayView::from_shape([chunk[Z], chunk[Y], chunk[X], width], &samples);
            let view =
                view.map_err(io::Error::other)?.permuted_axes([order[0], order[1], order[2], 3]);
            samples = view.iter().copied().collect();
        }
        if ByteOrder::NATIVE != ByteOrder::Little {
            ByteOrder::NATIVE.convert(ByteOrder::Little, samples.to_mut(), width);
        }
        if let Some(settings) = self.pyramid.blosc(self.packing) {
            return encode_blosc(&samples, width, settings).map(Cow::from);
        }
        Ok(match self.packing {
            Packing::Zstd(level) => {
                let mut compressor = zstd::bulk::Compressor::new(level)?;
                compressor.include_checksum(true)?;
                compressor.compress(&samples)?.into()
            }
            Packing::Deflate(level) => {
                let level = libdeflater::CompressionLvl::new(level).unwrap_or_default();
                let mut compressor = libdeflater::Compressor::new(level);
                let mut stored = vec![0; compressor.gzip_compress_bound(samples.len())];
                let size =
                    compressor.gzip_compress(&samples, &mut stored).map_err(io::Error::other)?;
                stored.truncate(size);
                stored.into()
            }
            _ => samples,
        })
    }

    fn add_box(
        &self,
        (level, volume): (usize, usize),
        region: &Region,
        voxels: &[u8],
    ) -> Result<()> {
        let cells = self.pyramid.levels[level].boxes(region, self.pyramid.levels[level].cell);
        parallel::for_each(usize::MAX, cells, |cell| {
            self.add((level, volume), cell, (region, voxels))
        })
    }

    fn check_count(&self) -> Result<()> {
        match self.missing {
            0 => Ok(()),
            missing => Err(Error::Data(format!("the output lacks {missing} voxels"))),
        }
    }

    /// Ends a shard's work, and writes its receipt.
    pub fn hand_over(self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.check_count()?;
        let (waiting, mut receipt) = (lock(&self.waiting), lock(&self.receipt));
        for key in self.carried.copy_into(&self.store.folder)? {
            let checksum = self.store.checksum_of(&key).in_file(&self.store.name)?;
            receipt.chunks.insert(key, checksum);
        }
        let pieces =
            || waiting.iter().flat_map(|(key, cell)| cell.pieces.iter().map(move |it| (key, it)));
        receipt.pieces =
            pieces().map(|(key, (region, _))| (key.0, key.1, region.clone())).collect();
        write(&serde_json::to_vec(&*receipt).expect("its keys are text or numbers"))?;
        write(b"\n")?;
        let size = |region| voxel_count(extent_of(region)) * self.output.sample.bytes();
        pieces().try_for_each(|(_, (region, piece))| write(&piece.bytes(0..size(region))?))
    }

    /// Checks the chunks that a shard wrote, and takes its pieces.
    pub fn take_over(&self, mut part: impl BufRead, shard: &str) -> Result<()> {
        let (name, mut line) = (&self.store.name, Vec::new());
        part.read_until(b'\n', &mut line).in_file(name)?;
        let receipt: Receipt =
            serde_json::from_slice(&line).map_err(io::Error::from).in_file(name)?;
        parallel::for_each(usize::MAX, receipt.chunks.iter(), |(key, written)| {
            let path = self.store.folder.join(key);
            let fault = match self.store.checksum_of(key).in_file(&path)? {
                found if found == *written => return Ok(()),
                None => "it is missing",
                Some(_) => "it is not what its shard wrote",
            };
            Err(Error::file(&path, format!("{fault}; run --shard {shard} again with --force")))
        })?;
        receipt
            .ranges
            .into_iter()
            .for_each(|(channel, range)| lock(&self.receipt).widen(channel, range));
        for (level, volume, region) in receipt.pieces {
            let mut voxels = vec![0; voxel_count(extent_of(&region)) * self.output.sample.bytes()];
            part.read_exact(&mut voxels).in_file(name)?;
            self.add_box((level, volume), &region, &voxels)?;
        }
        Ok(())
    }

    /// Writes the metadata, once every chunk is there.
    pub fn complete(self) -> Result<()> {
        if !lock(&self.waiting).is_empty() {
            return Err(Error::file(&self.store.name, "some of its chunks are not whole"));
        }
        let ranges = &lock(&self.receipt).ranges;
        let files =
            self.composition.files(|channel| ranges.get(&channel).copied().unwrap_or([0.0, 1.0]));
        self.store.commit(files)
    }
}

impl Sink for StoreWriter {
    /// A cell, a padded chunk and a compressed one. The fixed buffers hold those of default chunks.
    fn least_memory(&self) -> usize {
        let voxels = |it: &Level| voxel_count(it.cell) + 2 * voxel_count(it.chunk);
        let most = self.pyramid.levels.iter().map(voxels).max().unwrap_or(0);
        (most * self.output.sample.bytes()).saturating_sub(2 * limits::COMPRESSING_BYTES)
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        let for_threads = (self.working_bytes() * rayon::current_num_threads()).min(bytes / 2);
        self.compressing = Allowance::new(limits::COMPRESSING_BYTES + for_threads);
        self.room = ChunkRoom::new(bytes - for_threads, &self.store.folder);
        bytes
    }

    fn write(&mut self, volume: usize, [x, y, z]: &Region, voxels: &[u8]) -> Result<()> {
        let region = [x.clone(), y.clone(), z.start + self.first_plane..z.end + self.first_plane];
        self.missing -= voxel_count(extent_of(&region));
        self.add_box((0, volume), &region, voxels)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.check_count()?;
        self.carried.copy_into(&self.store.folder)?;
        self.complete()
    }
}

fn overlap(a: &Region, b: &Region) -> Region {
    [X, Y, Z].map(|axis| a[axis].start.max(b[axis].start)..a[axis].end.min(b[axis].end))
}

/// Copies the voxels that two boxes share. Each box lies dense in its bytes.
fn copy_overlap(
    (from_box, from): (&Region, &[u8]),
    (to_box, to): (&Region, &mut [u8]),
    width: usize,
) {
    let [columns, rows, planes] = overlap(from_box, to_box);
    let start = |[x, y, z]: &Region, row: usize, plane: usize| {
        (((plane - z.start) * y.len() + row - y.start) * x.len() + columns.start - x.start) * width
    };
    let length = columns.len() * width;
    for (row, plane) in planes.flat_map(|plane| rows.clone().map(move |row| (row, plane))) {
        to[start(to_box, row, plane)..][..length]
            .copy_from_slice(&from[start(from_box, row, plane)..][..length]);
    }
}
