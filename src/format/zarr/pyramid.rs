//! The layout of an output: its axes, its levels and their chunks.

use std::path::Path;

use super::{array::ChunkKeys, metadata::Metadata};
use crate::{
    error::{Error, Result},
    format::{
        entry::{
            ending::{has_ending, stem_before},
            header_patch::HeaderPatch,
            options::{WriteOptions, ZarrOptions},
        },
        header::{
            Header,
            axes::{Axis, Dimension},
        },
        io::limits,
        packing::Packing,
    },
    message::{JobOption, Message, message},
    text::dimensions,
    volume::{Extent, Region, X, Y, Z, voxel_count},
};

/// A pyramid ends with a level that is narrower than this, which viewers can show whole.
const NARROW: usize = 512;
const DEFAULT_CHUNK: Extent = [128, 128, 64];
/// An input's chunks are kept up to this size.
const LARGEST_KEPT_CHUNK: usize = 64 << 20;
const LARGEST_BLOSC_CHUNK: u64 = (2 << 30) - 32;

#[derive(Debug)]
pub struct Pyramid {
    pub version: u8,
    /// Whether compressed chunks are wrapped in Blosc, the one codec of version 2 that both
    /// Bio-Formats and ngff-zarr read.
    has_blosc: bool,
    /// Whether the output is OME-Zarr. Otherwise it is a plain array, which has one level.
    pub is_ome: bool,
    /// The axes in the stored order, with the sizes of the first level. Colour samples count as
    /// channels.
    pub axes: Vec<Dimension>,
    pub levels: Vec<PyramidLevel>,
}

#[derive(Debug)]
pub struct PyramidLevel {
    pub extent: Extent,
    pub chunk: Extent,
    /// How many voxels of the first level make one voxel of this level.
    pub factor: Extent,
    /// How many voxels of this level make one voxel of the next.
    pub next_factor: Extent,
    /// The size of a cell, which is the box that the writer gathers at once. It consists of whole
    /// chunks, and gives whole voxels of the next level.
    pub cell: Extent,
}

/// Returns the patch of the whole job, even if this run is a shard that writes only some planes.
pub fn whole_patch<'a>(input: &'a Header, options: &WriteOptions) -> HeaderPatch<'a> {
    let [x, y, _] = options.region.clone();
    HeaderPatch::new(
        input,
        &WriteOptions { region: [x, y, options.all_planes()], ..options.clone() },
    )
}

impl Pyramid {
    pub fn new(path: &Path, input: &Header, options: &WriteOptions) -> Result<Self> {
        let wrong = |cause: Message| Err(Error::usage(cause.about(path.display())));
        let (patch, own) = (whole_patch(input, options), input.native.get::<Metadata>());
        let (ZarrOptions { chunks, version, levels, .. }, output) = (options.zarr, &patch.output);
        if !matches!(version, None | Some(2 | 3))
            || levels == Some(0)
            || chunks.is_some_and(|it| it.contains(&0))
        {
            return wrong(message!(
                JobOption::ZarrVersion,
                " is 2 or 3, and ",
                JobOption::Levels,
                " and ",
                JobOption::Chunks,
                " are at least 1"
            ));
        }
        let image = own.and_then(|own| own.image.as_ref());
        let asks_for_ome = stem_before(path, &[".zarr"]).is_some_and(|it| has_ending(&it, ".ome"))
            || levels > Some(1);
        let wants_ome = asks_for_ome || own.is_none() || image.is_some() || patch.alters_spacing();
        let (axes, is_ome) = match in_ome_order(&patch, image.is_some()).filter(|_| wants_ome) {
            Some(axes) => (axes, true),
            None if asks_for_ome => {
                let found = input.describe().axes;
                return wrong(message!(
                    "OME-Zarr cannot hold the axes {found}; name them t and c with ",
                    JobOption::Axes,
                    ", or end the name in .zarr alone for a plain array"
                ));
            }
            None => (with_samples_as_channels(output), false),
        };
        let extent = output.extent();
        let chunk = chunks.or_else(|| kept_chunk(&patch)).unwrap_or_else(|| default_chunk(extent));
        let count = if is_ome { levels.or(image.map(|image| image.levels)) } else { Some(1) };
        let made = make_levels(extent, chunk, output.spacing.steps, count);
        if let Some(asked) = levels.filter(|&asked| asked > made.len()) {
            let (extent, most) = (dimensions(extent), made.len());
            return wrong(message!(
                "{extent} voxels make at most {most} levels, not {asked}; lower ",
                JobOption::Levels
            ));
        }
        let chunk = made[0].chunk;
        let grid = [X, Y, Z].map(|axis| extent[axis].div_ceil(chunk[axis]));
        let files = voxel_count(grid).saturating_mul(output.volumes());
        let version = version.or(own.and_then(|own| own.version)).unwrap_or(3);
        let has_blosc = version == 2 && !options.zarr.lacks_blosc;
        let most = if has_blosc { LARGEST_BLOSC_CHUNK } else { limits::TILE_BYTES };
        if (voxel_count(chunk) * output.sample.bytes()) as u64 > most {
            let (chunk, gib) = (dimensions(chunk), most.div_ceil(1 << 30));
            return wrong(message!(
                "chunks of {chunk} are over the limit of {gib} GiB; lower ",
                JobOption::Chunks
            ));
        }
        if files as u64 > limits::WRITTEN_CHUNKS {
            return wrong(message!(
                "it would have {files} chunks, over the limit of 2^26; raise ",
                JobOption::Chunks
            ));
        }
        Ok(Self { version, has_blosc, is_ome, axes, levels: made })
    }

    /// The compressor within Blosc and its level, if the chunks are written with Blosc.
    pub fn blosc(&self, packing: Packing) -> Option<(&'static str, u8)> {
        let (name, level) = match packing {
            // Blosc gives zstd the level 2n - 1 for its own n.
            Packing::Zstd(level) => ("zstd", (level + 1) / 2),
            Packing::Deflate(level) => ("zlib", level),
            _ => return None,
        };
        self.has_blosc.then_some((name, level.clamp(1, 9) as u8))
    }

    /// A value for each stored axis: that of `along` for x, y and z, and of `other` for the rest.
    pub fn stored<T: Copy>(&self, along: [T; 3], other: impl Fn(&Dimension) -> T) -> Vec<T> {
        self.axes
            .iter()
            .map(|it| it.axis.spatial().map_or_else(|| other(it), |axis| along[axis]))
            .collect()
    }

    /// Returns the path of a chunk within the store. The metadata in `compose.rs` states this form.
    pub fn key_of(&self, level: usize, place: &[usize]) -> String {
        let key = ChunkKeys { starts_with_c: self.version == 3, is_nested: true }.key(place);
        if self.is_ome { format!("{level}/{key}") } else { key }
    }
}

impl PyramidLevel {
    /// The boxes of a grid of this `step` that touch a region, cut off at the level's ends.
    pub fn boxes(&self, region: &Region, step: Extent) -> impl Iterator<Item = Region> + use<> {
        let (region, extent) = (region.clone(), self.extent);
        let along = move |axis: usize| {
            let first = region[axis].start / step[axis] * step[axis];
            let starts = (first..region[axis].end).step_by(step[axis]);
            starts.map(move |start| start..extent[axis].min(start + step[axis]))
        };
        let (xs, ys) = (along(X), along(Y));
        along(Z).flat_map(move |z| {
            let xs = xs.clone();
            ys.clone().flat_map(move |y| {
                let z = z.clone();
                xs.clone().map(move |x| [x, y.clone(), z.clone()])
            })
        })
    }
}

fn with_samples_as_channels(output: &Header) -> Vec<Dimension> {
    let is_of_channels = |it: &Dimension| matches!(it.axis, Axis::Channel | Axis::Sample);
    let mut axes = output.axes.clone();
    if let Some(first) = axes.iter().position(is_of_channels) {
        axes.retain(|it| !is_of_channels(it));
        axes.insert(first, Dimension::new(Axis::Channel, output.channels()));
    }
    axes
}

/// Puts the axes in OME's order: time, then channels or one other axis, then space. Returns `None`
/// if there are more axes than that. An axis of one element is kept only if the input is OME-Zarr,
/// or if it is z and the input had several slices.
fn in_ome_order(patch: &HeaderPatch, is_from_ome: bool) -> Option<Vec<Dimension>> {
    let mut axes = with_samples_as_channels(&patch.output);
    let keeps_all = is_from_ome && !patch.input.is_relabelled;
    axes.retain(|it| {
        keeps_all || it.is_significant() || it.axis == Axis::Z && patch.input.size(Axis::Z) > 1
    });
    axes.sort_by_key(|it| "tcqzyx".find(it.axis.letter()));
    let others = axes.iter().filter(|it| matches!(it.axis, Axis::Channel | Axis::Other(_)));
    (others.count() <= 1).then_some(axes)
}

fn kept_chunk(patch: &HeaderPatch) -> Option<Extent> {
    let own = patch.input.native.get::<Metadata>()?;
    let stored = own.chunk.as_ref().filter(|_| own.place_of(patch.input, Axis::X).is_some())?;
    let chunk = [Axis::X, Axis::Y, Axis::Z]
        .map(|it| own.place_of(patch.input, it).map_or(1, |place| stored[place]));
    (voxel_count(chunk) * patch.output.sample.bytes() <= LARGEST_KEPT_CHUNK).then_some(chunk)
}

/// Thin volumes get wider chunks, so that no file is tiny.
fn default_chunk(extent: Extent) -> Extent {
    let [mut side, _, depth] = DEFAULT_CHUNK;
    while 4 * side * side * depth.min(extent[Z]) <= voxel_count(DEFAULT_CHUNK) {
        side *= 2;
    }
    [side, side, depth]
}

/// Makes `count` levels, or fewer if one of them is a single voxel. Without a count, it stops at
/// the first level that is narrower than `NARROW`.
fn make_levels(
    extent: Extent,
    chunk: Extent,
    steps: [Option<f64>; 3],
    count: Option<usize>,
) -> Vec<PyramidLevel> {
    let (mut levels, mut factor) = (Vec::new(), [1; 3]);
    loop {
        let extent = [X, Y, Z].map(|axis| extent[axis] / factor[axis]);
        let is_last = count.map_or(extent[X].max(extent[Y]) < NARROW, |it| {
            levels.len() + 1 >= it.min(limits::LEVELS)
        });
        // While slices lie at least twice as far apart as pixels, z is not halved.
        let is_sparse = |(z, x): (f64, f64)| z * factor[Z] as f64 >= 2.0 * x * factor[X] as f64;
        let spares_z = extent[X] > 1 && steps[Z].zip(steps[X]).is_some_and(is_sparse);
        let next = [X, Y, Z]
            .map(|axis| if is_last || extent[axis] == 1 || axis == Z && spares_z { 1 } else { 2 });
        let chunk = [X, Y, Z].map(|axis| chunk[axis].min(extent[axis]));
        let cell = [X, Y, Z]
            .map(|axis| chunk[axis] * if chunk[axis].is_multiple_of(next[axis]) { 1 } else { 2 });
        levels.push(PyramidLevel { extent, chunk, factor, next_factor: next, cell });
        if next == [1; 3] {
            return levels;
        }
        factor = [X, Y, Z].map(|axis| factor[axis] * next[axis]);
    }
}
