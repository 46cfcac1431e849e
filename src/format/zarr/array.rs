//! Reads the metadata of a stored array, finds its chunks, and decodes them.
//!
//! A sharded array has many chunks in each file, with an index of them. Only the chunks that are
//! wanted are read. Zarr calls such a file a shard, but in volfilter a shard is one part of a job.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, ErrorKind},
    ops::Range,
    path::{Path, PathBuf},
    sync::Mutex,
};

use positioned_io::ReadAt;
use serde::Deserialize;
use serde_json::Value;

use super::{
    codecs::{self, Codecs, name_of},
    data_type::DataType,
    node::list,
};
use crate::{
    error::Result,
    format::io::{
        fault::{InFile, refusal, refuse},
        limits,
        parallel::lock,
    },
    volume::SampleType,
};

pub struct StoredArray {
    folder: PathBuf,
    /// The size of the array along each axis, slowest first.
    pub shape: Vec<usize>,
    /// The size of a chunk along each axis.
    pub chunk: Vec<usize>,
    pub data_type: DataType,
    /// The type that the array is read as.
    pub sample: SampleType,
    /// The bytes of the sample that a missing chunk is full of.
    pub fill: Vec<u8>,
    pub codecs: Codecs,
    keys: ChunkKeys,
    /// Only a sharded array has indices.
    index: Option<IndexFormat>,
}

/// How the files of chunks are named: `c/0/1/2`, `c.0.1.2`, `0/1/2` or `0.1.2`.
#[derive(Clone, Copy)]
pub struct ChunkKeys {
    pub starts_with_c: bool,
    pub is_nested: bool,
}

/// How a sharded file stores the index of its chunks.
struct IndexFormat {
    /// The number of chunks in a file along each axis.
    counts: Vec<usize>,
    codecs: Codecs,
    bytes: u64,
    is_at_start: bool,
}

/// An offset and a length for each chunk of a sharded file.
type Index = Vec<[u64; 2]>;

/// The indices that have been read, by the place of their file in the grid.
#[derive(Default)]
pub struct Indices(Mutex<HashMap<Vec<usize>, Index>>);

fn sizes(value: &Value, what: &str) -> io::Result<Vec<usize>> {
    Vec::deserialize(value)
        .map_err(|_| refusal(format!("its {what} is not a list of whole numbers")))
}

fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes.into_iter().fold(1, |count: u64, size| count.saturating_mul(size as u64))
}

/// Whether a file or a folder is named as chunks are: `c`, or numbers with dots between them.
pub fn is_chunk_name(name: &str) -> bool {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_digit());
    name == "c" || name.strip_prefix("c.").unwrap_or(name).split('.').all(is_number)
}

impl ChunkKeys {
    fn parse(metadata: &Value) -> io::Result<Self> {
        let encoding = &metadata["chunk_key_encoding"];
        let (starts_with_c, separator) = match name_of(encoding) {
            _ if metadata["zarr_format"] == 2 => (false, &metadata["dimension_separator"]),
            name @ ("default" | "v2") => (name != "v2", &encoding["configuration"]["separator"]),
            name => refuse!("its chunk key encoding {name:?} is not supported"),
        };
        let is_nested = match separator.as_str() {
            Some("/") => true,
            Some(".") => false,
            _ if separator.is_null() => starts_with_c,
            _ => refuse!("its metadata is not valid: the separator {separator} is neither / nor ."),
        };
        Ok(Self { starts_with_c, is_nested })
    }

    /// Returns the path of the file at this place of the grid, within the array's folder.
    pub fn key(self, place: &[usize]) -> String {
        let prefix = self.starts_with_c.then(|| "c".to_owned());
        let words = Vec::from_iter(prefix.into_iter().chain(place.iter().map(usize::to_string)));
        words.join(if self.is_nested { "/" } else { "." })
    }
}

/// Refuses metadata that changes the meaning of the chunks in a way that is not known here. Other
/// unknown fields are ignored, since writers leave such things as `"consolidated_metadata": null`.
fn check_extensions(metadata: &Value) -> io::Result<()> {
    const UNDERSTOOD: [&str; 4] = ["data_type", "chunk_grid", "chunk_key_encoding", "attributes"];
    if !list(&metadata["storage_transformers"]).is_empty() {
        refuse!("storage transformers are not supported");
    }
    match metadata["zarr_format"].as_u64() {
        Some(2) => return Ok(()),
        Some(3) => {}
        _ => refuse!("its metadata is not valid: zarr_format is neither 2 nor 3"),
    }
    for (name, field) in metadata.as_object().into_iter().flatten() {
        if field["must_understand"] == true && !UNDERSTOOD.contains(&&**name) {
            refuse!("its metadata has the field {name:?}, which is not supported");
        }
    }
    Ok(())
}

impl StoredArray {
    /// Looks at the array's folder to see how the chunks are really named, and returns whether there
    /// are any. OME-Zarr 0.2 and 0.3 nest their chunks without saying so, and every chunk would then
    /// pass for a missing one.
    pub fn find_chunks(&mut self, version: u8) -> io::Result<bool> {
        let mut other = None;
        for entry in self.folder.read_dir()? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if is_chunk_name(&name) && self.has_keys_like(&name) {
                return Ok(true);
            }
            other = other.or(is_chunk_name(&name).then_some(name));
        }
        let Some(name) = other else { return Ok(false) };
        let stated = self.keys.key(&vec![0; self.shape.len()]);
        self.keys.is_nested = !name.contains('.');
        if version != 2 || !self.has_keys_like(&name) {
            refuse!("its metadata names chunks as in {stated:?}, but it holds {name:?}");
        }
        Ok(true)
    }

    /// Whether the path of a chunk starts with a name of this form.
    fn has_keys_like(&self, name: &str) -> bool {
        let key = self.keys.key(&vec![0; self.shape.len()]);
        let form = |name: &str| (name.starts_with('c'), name.matches('.').count());
        key.split('/').next().map(form) == Some(form(name))
    }

    pub fn new(folder: &Path, metadata: &Value) -> io::Result<Self> {
        codecs::check_support()?;
        check_extensions(metadata)?;
        let shape = sizes(&metadata["shape"], "shape")?;
        if !(2..=limits::AXES).contains(&shape.len()) {
            refuse!("it has {} axes, but an image has from 2 to {}", shape.len(), limits::AXES);
        }
        let chunk_shape = |value: &Value| match sizes(value, "chunk shape")? {
            chunk if chunk.len() == shape.len() && !chunk.contains(&0) => Ok(chunk),
            chunk => refuse!("its chunks of {chunk:?} do not suit its shape of {shape:?}"),
        };
        let is_version_2 = metadata["zarr_format"] == 2;
        let (data_type, byte_order) =
            DataType::parse(&metadata[if is_version_2 { "dtype" } else { "data_type" }])?;
        let grid = &metadata["chunk_grid"];
        let (mut chunk, mut codecs) = if is_version_2 {
            (chunk_shape(&metadata["chunks"])?, codecs::of_version_2(metadata, byte_order)?)
        } else if grid["name"] == "regular" {
            (chunk_shape(&grid["configuration"]["chunk_shape"])?, list(&metadata["codecs"]).into())
        } else {
            refuse!("its grid of chunks is {}, but only a regular one is supported", grid["name"])
        };
        let mut index = None;
        if let [codec] = &codecs[..]
            && codec["name"] == "sharding_indexed"
        {
            let settings = &codec["configuration"];
            let inner = chunk_shape(&settings["chunk_shape"])?;
            index = Some(IndexFormat::new(&chunk, &inner, settings)?);
            (chunk, codecs) = (inner, list(&settings["codecs"]).into());
        }
        if product(shape.iter().zip(&chunk).map(|(all, one)| all.div_ceil(*one))) > limits::CHUNKS {
            refuse!(
                "it claims a shape of {shape:?} in chunks of {chunk:?}, over the limit of 2^32 chunks"
            );
        }
        let sample = data_type.sample();
        if product(chunk.iter().copied().chain([sample.bytes()])) > limits::TILE_BYTES {
            refuse!("it claims chunks of {chunk:?}, over the limit of 4 GiB in a chunk");
        }
        let mut fill = vec![0; sample.bytes()];
        match (&metadata["fill_value"], data_type.fill(&metadata["fill_value"])) {
            (_, Some(raw)) => sample.store(&mut fill, 0, raw),
            (Value::Null, _) if is_version_2 => {}
            (value, _) => {
                refuse!("its metadata is not valid: {value} is no fill value of its type")
            }
        }
        let (codecs, keys) =
            (Codecs::new(&codecs, data_type, &chunk)?, ChunkKeys::parse(metadata)?);
        Ok(Self {
            folder: folder.into(),
            shape,
            chunk,
            data_type,
            sample,
            fill,
            codecs,
            keys,
            index,
        })
    }

    pub fn is_sharded(&self) -> bool {
        self.index.is_some()
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk.iter().product::<usize>() * self.sample.bytes()
    }

    /// Returns the place, in the grid of files, of the file that holds this chunk.
    fn file_of(&self, chunk: &[usize]) -> Vec<usize> {
        let count = |axis: usize| self.index.as_ref().map_or(1, |index| index.counts[axis]);
        chunk.iter().enumerate().map(|(axis, place)| place / count(axis)).collect()
    }

    pub fn path_of(&self, chunk: &[usize]) -> PathBuf {
        self.folder.join(self.keys.key(&self.file_of(chunk)))
    }

    /// Returns the samples of a chunk, or `None` if the chunk is missing.
    pub fn read(&self, chunk: &[usize], indices: &Indices) -> Result<Option<Vec<u8>>> {
        let path = self.path_of(chunk);
        let read = || {
            let file = match path.metadata() {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {
                    // A broken link is no missing chunk. Git-annex or an archive may have yet to
                    // fetch the file, or its disk may not be mounted.
                    let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok());
                    if nearest.is_some_and(|it| !it.exists()) {
                        refuse!("the chunk or its folder is a link to nothing");
                    }
                    return Ok(None);
                }
                Ok(found) if !found.is_file() => refuse!("the chunk is not a file"),
                _ => File::open(&path)?,
            };
            let Some(place) = self.place_in(&file, chunk, indices)? else { return Ok(None) };
            // No codec doubles its input, so a longer chunk is refused before it is loaded.
            if place.end - place.start > 2 * self.chunk_bytes() as u64 + 4096 {
                refuse!("the chunk is damaged (it is stored in over twice its size)");
            }
            self.codecs.decode(read_range(&file, place)?).map(Some)
        };
        read().in_file(&path)
    }

    /// Returns the bytes of its file that a chunk takes, or `None` if the index says it is missing.
    fn place_in(
        &self,
        file: &File,
        chunk: &[usize],
        indices: &Indices,
    ) -> io::Result<Option<Range<u64>>> {
        let size = file.metadata()?.len();
        let Some(format) = &self.index else { return Ok(Some(0..size)) };
        let mut indices = lock(&indices.0);
        let index = match indices.get(&self.file_of(chunk)) {
            Some(index) => index,
            None => indices.entry(self.file_of(chunk)).or_insert(format.read(file, size)?),
        };
        let number =
            chunk.iter().zip(&format.counts).fold(0, |at, (it, count)| at * count + it % count);
        match index[number] {
            [u64::MAX, u64::MAX] => Ok(None),
            [start, length] if start <= size && length <= size - start => {
                Ok(Some(start..start + length))
            }
            _ => refuse!("its index of chunks is damaged: a chunk lies outside the file"),
        }
    }
}

impl IndexFormat {
    fn new(outer: &[usize], inner: &[usize], settings: &Value) -> io::Result<Self> {
        if outer.iter().zip(inner).any(|(outer, inner)| !outer.is_multiple_of(*inner)) {
            refuse!("its files of {outer:?} do not consist of whole chunks of {inner:?}");
        }
        let counts: Vec<_> = outer.iter().zip(inner).map(|(outer, inner)| outer / inner).collect();
        let codecs = list(&settings["index_codecs"]);
        let checksums = codecs.iter().filter(|it| name_of(it) == "crc32c").count() as u64;
        let entries = product(counts.iter().copied());
        if entries > limits::METADATA_BYTES / 16 {
            refuse!("it claims {entries} chunks in a file, over the limit of 2^24");
        }
        let shape = [&counts[..], &[2]].concat();
        Ok(Self {
            codecs: Codecs::new(codecs, DataType::Plain(SampleType::U64), &shape)?,
            counts,
            bytes: entries * 16 + 4 * checksums,
            is_at_start: settings["index_location"] == "start",
        })
    }

    fn read(&self, file: &File, size: u64) -> io::Result<Index> {
        let last = size.checked_sub(self.bytes).ok_or(ErrorKind::UnexpectedEof)?;
        let start = if self.is_at_start { 0 } else { last };
        let decoded = self.codecs.decode(read_range(file, start..start + self.bytes)?);
        Ok(bytemuck::pod_collect_to_vec(
            &decoded.map_err(|_| refusal("its index of chunks is damaged"))?,
        ))
    }
}

fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(range.start, &mut bytes).map(|()| bytes)
}
