//! Tests of the file layer, on the files in testdata/files and on files built here.

mod bad_input;
mod channels;
mod descriptions;
mod faults;
mod fixtures;
mod folders;
mod forge;
mod geometry;
mod grids;
#[cfg(target_os = "linux")]
mod growth;
mod instruments;
mod metadata;
mod mrc;
mod mutations;
mod orders;
mod other_readers;
#[cfg(unix)]
mod pipes;
mod regions;
mod regrouping;
mod slice_names;
mod subsets;
mod tiff_values;
mod vendor_outputs;
mod vendors;

use crate::{
    error::Result,
    message::Message,
    volume::{ReadPlan, Sink, Source, planes_of},
};
use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use super::*;

const FORCE: CommitPolicy = CommitPolicy { replace: true, sync: false };

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/files").join(name)
}

/// Opens a source, and tells it whether planes will be read backwards.
fn announced(path: &Path, options: &ReadOptions, out_of_order: bool) -> Box<dyn Source> {
    let OpenInput { mut source, header, .. } = open(&Location::Path(path.into()), options).unwrap();
    let extent @ [width, height, _] = header.extent();
    let (region, is_in_order) = (crate::volume::whole(extent), !out_of_order);
    source.prepare(&ReadPlan {
        region,
        band: [width, height],
        is_in_order,
        cache_bytes: 0,
        volumes: None,
    });
    source
}

fn labelled(axes: &str) -> ReadOptions {
    ReadOptions { axes: Some(axes.parse().unwrap()), ..ReadOptions::default() }
}

fn raw(shape: &str) -> ReadOptions {
    ReadOptions { raw: Some(shape.parse().unwrap()), ..ReadOptions::default() }
}

fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

fn names_in(folder: &Path) -> Vec<String> {
    let name =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(name).collect();
    names.sort();
    names
}

fn worded(notes: &[Message]) -> Vec<String> {
    notes.iter().map(Message::to_string).collect()
}

/// The output for an input that was read from a file.
fn destination(to: &Location, input: &Header, choice: OutputChoice) -> Result<Destination> {
    Destination::new(to, Some(&Location::Path("input".into())), input, choice)
}

struct Started {
    sink: Box<dyn Sink>,
    notes: Vec<String>,
}

/// A whole input in memory.
#[derive(Debug)]
struct Loaded {
    header: Header,
    /// In the order of the stream.
    voxels: Vec<u8>,
    notes: Vec<String>,
}

impl Loaded {
    fn with(path: &Path, options: &ReadOptions) -> Result<Self> {
        let OpenInput { header, mut source, notes, .. } =
            open(&Location::Path(path.into()), options)?;
        let notes = worded(&notes);
        let mut loaded = Self { voxels: vec![0; header.data_bytes() as usize], header, notes };
        let (depth, plane) = (loaded.header.extent()[2], loaded.plane_bytes());
        for (volume, voxels) in loaded.voxels.chunks_mut(depth * plane).enumerate() {
            for (z, planes) in (0..).step_by(2).zip(voxels.chunks_mut(2 * plane)) {
                source.read(
                    volume,
                    &planes_of(loaded.header.extent(), z..z + planes.len() / plane),
                    planes,
                )?;
            }
        }
        source.finish()?;
        Ok(loaded)
    }

    /// Of several series it loads the first.
    fn from(path: impl AsRef<Path>) -> Self {
        let load =
            |series| Self::with(path.as_ref(), &ReadOptions { series, ..Default::default() });
        load(None).or_else(|_| load(Some(0))).unwrap()
    }

    /// Bytes that differ from place to place, as a raw volume of `X,Y,Z:TYPE`.
    fn pattern(shape: &str) -> Self {
        let RawShape { extent, sample } = shape.parse().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let count = (extent.iter().product::<usize>() * sample.bytes()) as u32;
        let bytes: Vec<_> =
            (0..count).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        fs::write(&file, bytes).unwrap();
        Self::with(file.path(), &raw(shape)).unwrap()
    }

    fn plane_bytes(&self) -> usize {
        let [width, height, _] = self.header.extent();
        width * height * self.header.sample.bytes()
    }

    /// These planes of every volume.
    fn planes(&self, planes: Range<usize>) -> Vec<u8> {
        let plane = self.plane_bytes();
        let volumes = self.voxels.chunks(self.header.extent()[2] * plane);
        volumes
            .flat_map(|volume| &volume[planes.start * plane..planes.end * plane])
            .copied()
            .collect()
    }

    fn start(
        &self,
        path: &Path,
        compression: Compression,
        options: &WriteOptions,
    ) -> Result<Started> {
        let choice = OutputChoice { compression, ..OutputChoice::default() };
        let mut output = destination(&Location::Path(path.into()), &self.header, choice)?;
        let scale = options.scale.filter(|_| output.holds_scale());
        output.options = WriteOptions { scale, ..options.clone() };
        let mut notes = Vec::new();
        Ok(Started { sink: output.create(&mut notes)?, notes: worded(&notes) })
    }

    /// Writes zeros if the type or the planes change. Returns the notes.
    fn save_with(
        &self,
        path: &Path,
        compression: Compression,
        options: &WriteOptions,
    ) -> Result<Vec<String>> {
        let Started { mut sink, notes } = self.start(path, compression, options)?;
        let extent @ [width, height, depth] = crate::volume::extent_of(&options.region);
        let plane = width * height * options.sample.bytes();
        let is_same = options.sample == self.header.sample && plane == self.plane_bytes();
        let voxels = match is_same && options.grid.keeps(2, self.header.extent()) {
            true => self.planes(options.region[2].clone()),
            false => vec![0; plane * depth * self.header.volumes()],
        };
        for (volume, voxels) in voxels.chunks(depth * plane).enumerate() {
            for (z, planes) in (0..).step_by(3).zip(voxels.chunks(3 * plane)) {
                let region = planes_of(extent, z..z + planes.len() / plane);
                sink.write(volume, &region, planes)?;
            }
        }
        sink.finish().map(|()| notes)
    }

    fn options(&self) -> WriteOptions {
        WriteOptions::like(&self.header)
    }

    fn binned(&self, region: crate::volume::Region, bin: crate::volume::Extent) -> WriteOptions {
        WriteOptions {
            region,
            grid: crate::volume::Grid::binned(self.header.extent(), bin),
            ..self.options()
        }
    }

    fn options_for(&self, planes: Range<usize>) -> WriteOptions {
        WriteOptions { region: planes_of(self.header.extent(), planes), ..self.options() }
    }

    /// Returns the path, for reading it back.
    fn save(&self, path: PathBuf) -> PathBuf {
        self.save_changed(path, &self.options())
    }

    fn save_changed(&self, path: PathBuf, options: &WriteOptions) -> PathBuf {
        self.save_with(&path, Compression::None, options).unwrap();
        path
    }
}

/// Asserts that reading fails with a message that holds `cause`, and returns the message.
#[track_caller]
fn assert_refused(path: &Path, cause: &str) -> String {
    let message = Loaded::with(path, &ReadOptions::default()).map(drop).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    message
}
