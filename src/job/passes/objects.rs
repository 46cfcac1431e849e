//! Runs an operation on objects, with a pass for each of its inputs.

use std::path::PathBuf;

use bytemuck::cast_slice_mut;

use super::{Passes, Stored, plan::Pass, temporary::Temporary};
use crate::{
    backend::cpu::InstructionSet,
    error::Result,
    format::ChunkStore,
    global::objects::{self, Analysis, Compact, Found, Slab, Workspace},
    graph::{
        objects::ObjectOp,
        whole::{Node, Shape},
    },
    message::usage,
    plan::spans,
    stream::record::Observer,
    text::dimensions,
    volume::{Region, Sink, Source, X, Y, Z, extent_of, planes_of, voxel_count, whole},
};

/// Planes must have fewer voxels than this, and volumes fewer planes.
const LIMIT: usize = 1 << 30;

/// An operation between the passes of its inputs.
pub struct Unfinished {
    store: ChunkStore,
    /// There is one for each volume, from its first input to its last.
    analyses: Vec<Option<Box<dyn Analysis>>>,
}

impl Passes<'_> {
    /// Gives an operation its input of this number. After the last input, its result is stored.
    pub(super) fn take(&mut self, pass: &Pass, input: usize) -> Result<()> {
        let (graph, value, folder) =
            (self.context.graph, pass.part.value, self.context.scratch_folder());
        let Node::Objects(op, inputs) = &graph.nodes[value] else {
            unreachable!("only these take inputs")
        };
        let shape @ Shape { extent, .. } = graph.shapes[inputs[input]];
        if extent[X] * extent[Y] >= LIMIT || extent[Z] >= LIMIT {
            let size = dimensions(extent);
            return Err(usage!(
                "objects take fewer than 2^30 slices, of fewer than 2^30 voxels each, but this is {size}"
            ));
        }
        let Unfinished { store, mut analyses } =
            self.unfinished.take().unwrap_or_else(|| Unfinished {
                store: ChunkStore::new(pass.budget.held, &folder),
                analyses: pass.part.volumes.iter().map(|_| None).collect(),
            });
        let progress = self.progress.clone();
        let work = Workspace {
            extent,
            output: graph.shapes[value].sample,
            wanted: pass.part.region[Z].clone(),
            budget: pass.budget,
            isa: InstructionSet::best(),
            should_stop: &|| progress.should_stop(),
            store,
        };
        let is_last = input + 1 == inputs.len();
        let mut feed = Feed {
            op,
            work: &work,
            input,
            is_last,
            shape,
            folder,
            analyses: &mut analyses,
            found: Vec::new(),
            bands: None,
        };
        self.stream(&pass.streamed, 0, &mut feed)?;
        let mut volumes = Vec::new();
        for found in feed.found {
            match found {
                Found::Volume(volume) => volumes.push(volume),
                Found::Rows(rows) => self.rows.push(rows),
            }
        }
        if !is_last {
            self.unfinished = Some(Unfinished { store: work.store, analyses });
            return Ok(());
        }
        if graph.counted == Some(value) {
            self.objects = volumes.iter().map(|it| it.objects()).sum();
        }
        self.stored.insert(
            value,
            Box::new(Compacts { volumes, places: self.context.places(&pass.part), last: 0 }),
        );
        Ok(())
    }
}

/// Gives whole planes to the analysis of each volume.
struct Feed<'a> {
    op: &'a ObjectOp,
    work: &'a Workspace<'a>,
    input: usize,
    is_last: bool,
    shape: Shape,
    folder: PathBuf,
    analyses: &'a mut [Option<Box<dyn Analysis>>],
    found: Vec<Found>,
    /// If the volume comes in bands, they wait here. The number counts their voxels.
    bands: Option<(Temporary, usize)>,
}

impl Feed<'_> {
    fn give(&mut self, volume: usize, planes: std::ops::Range<usize>, voxels: &[u8]) -> Result<()> {
        let analysis = match &mut self.analyses[volume] {
            Some(analysis) => analysis,
            none => none.insert(objects::start(self.op, self.work)?),
        };
        let is_done = self.is_last && planes.end == self.shape.extent[Z];
        analysis.take(
            self.work,
            Slab { input: self.input, sample: self.shape.sample, planes, voxels },
        )?;
        if let Some(analysis) = self.analyses[volume].take_if(|_| is_done) {
            self.found.push(analysis.finish(self.work)?);
        }
        Ok(())
    }
}

impl Sink for Feed<'_> {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let Shape { extent, sample, .. } = self.shape;
        if *region == planes_of(extent, region[Z].clone()) {
            return self.give(volume, region[Z].clone(), voxels);
        }
        let plane = self.work.area() * sample.bytes();
        let (bands, written) = match &mut self.bands {
            Some(bands) => bands,
            none => {
                self.work.need(plane, "whole planes")?;
                none.insert((
                    Temporary::new(&self.shape, 1, &whole(extent), vec![0], Some(&self.folder))?,
                    0,
                ))
            }
        };
        bands.write(0, region, voxels)?;
        *written += voxel_count(extent_of(region));
        let Some((mut bands, _)) = self.bands.take_if(|it| it.1 == voxel_count(extent)) else {
            return Ok(());
        };
        for planes in spans(0..extent[Z], (self.work.budget.work / 8 / plane).clamp(1, 32)) {
            let mut words = vec![0_u64; (planes.len() * plane).div_ceil(8)];
            let voxels = &mut cast_slice_mut(&mut words)[..planes.len() * plane];
            bands.read(0, &planes_of(extent, planes.clone()), voxels)?;
            self.give(volume, planes, voxels)?;
        }
        Ok(())
    }
}

/// The result of an operation on objects.
struct Compacts {
    volumes: Vec<Box<dyn Compact>>,
    /// The place of each of the job's volumes among them.
    places: Vec<usize>,
    /// The place of the volume that was read last.
    last: usize,
}

impl Source for Compacts {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        if self.last != self.places[volume] {
            self.volumes[self.last].drop_buffers();
            self.last = self.places[volume];
        }
        self.volumes[self.last].read(region, into)
    }
}

impl Stored for Compacts {}
