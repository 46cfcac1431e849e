//! The chunks of a stored array: where each lies, and its samples.
//!
//! A sharded array has many chunks in each file, with an index of them. Only the chunks that are
//! wanted are read. Zarr calls such a file a shard, but that word is for the shares of a job here.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, ErrorKind},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use positioned_io::ReadAt;
use serde_json::{Value, json};

use super::{codecs::Codecs, node::list};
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
    /// Both have the slowest axis first.
    pub shape: Vec<usize>,
    pub chunk: Vec<usize>,
    pub sample: SampleType,
    /// What a missing chunk is full of, as a sample.
    pub fill: Vec<u8>,
    pub codecs: Codecs,
    index: Option<IndexFormat>,
}

struct IndexFormat {
    /// The chunks in a file along each axis.
    counts: Vec<usize>,
    codecs: Codecs,
    bytes: u64,
    is_at_start: bool,
}

/// An offset and a length for each chunk of a sharded file.
type Places = Vec<[u64; 2]>;

/// The indices that were read, by their files.
#[derive(Default)]
pub struct Indices(Mutex<HashMap<Vec<usize>, Arc<Places>>>);

fn sizes(value: &Value, what: &str) -> io::Result<Vec<usize>> {
    let size = |it: &Value| usize::try_from(it.as_u64()?).ok();
    let sizes = value.as_array().and_then(|sizes| sizes.iter().map(size).collect());
    sizes.ok_or_else(|| refusal(format!("its {what} is not a list of whole numbers")))
}

fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes.into_iter().fold(1, |count: u64, size| count.saturating_mul(size as u64))
}

/// Whether a file or a folder is named as chunks are: `c`, or numbers with dots between them.
pub fn is_chunk_name(name: &str) -> bool {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_digit());
    name == "c" || name.strip_prefix("c.").unwrap_or(name).split('.').all(is_number)
}

impl StoredArray {
    /// An array with the keys that its chunks really have, and whether it has any. OME-Zarr 0.2 and
    /// 0.3 nest them without saying so, and every chunk would pass for a missing one.
    pub fn open(folder: &Path, metadata: &Value) -> io::Result<(Self, bool)> {
        let array = Self::new(folder, metadata)?;
        let mut other = None;
        for entry in folder.read_dir()? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if is_chunk_name(&name) && array.has_keys_like(&name) {
                return Ok((array, true));
            }
            other = other.or(is_chunk_name(&name).then_some(name));
        }
        let Some(name) = other else { return Ok((array, false)) };
        if metadata["zarr_format"] == 2 {
            let mut metadata = metadata.clone();
            metadata["dimension_separator"] = if name.contains('.') { "." } else { "/" }.into();
            let array = Self::new(folder, &metadata)?;
            if array.has_keys_like(&name) {
                return Ok((array, true));
            }
        }
        let key = array.codecs.key(&vec![0; array.shape.len()]);
        refuse!("its metadata names chunks as in {key:?}, but it holds {name:?}")
    }

    /// Whether a key starts with a name of this form.
    fn has_keys_like(&self, name: &str) -> bool {
        let key = self.codecs.key(&vec![0; self.shape.len()]);
        let form = |name: &str| (name.starts_with('c'), name.matches('.').count());
        key.split('/').next().map(form) == Some(form(name))
    }

    pub fn new(folder: &Path, metadata: &Value) -> io::Result<Self> {
        let shape = sizes(&metadata["shape"], "shape")?;
        if !(2..=limits::AXES).contains(&shape.len()) {
            refuse!("it has {} axes, but an image has from 2 to {}", shape.len(), limits::AXES);
        }
        let chunk_shape = |value: &Value| match sizes(value, "chunk shape")? {
            chunk if chunk.len() == shape.len() && !chunk.contains(&0) => Ok(chunk),
            chunk => refuse!("its chunks of {chunk:?} do not suit its shape of {shape:?}"),
        };
        let mut chunk = match &metadata["chunk_grid"] {
            Value::Null => chunk_shape(&metadata["chunks"])?,
            grid if grid["name"] == "regular" => {
                chunk_shape(&grid["configuration"]["chunk_shape"])?
            }
            grid => refuse!(
                "its grid of chunks is {}, but only a regular one is supported",
                grid["name"]
            ),
        };
        if !list(&metadata["storage_transformers"]).is_empty() {
            refuse!("storage transformers are not supported");
        }
        let (mut metadata, mut index) = (metadata.clone(), None);
        if let [codec] = list(&metadata["codecs"])
            && codec["name"] == "sharding_indexed"
        {
            let settings = codec["configuration"].clone();
            let inner = chunk_shape(&settings["chunk_shape"])?;
            index = Some(IndexFormat::new(&chunk, &inner, &settings)?);
            (chunk, metadata["codecs"]) = (inner, settings["codecs"].clone());
        }
        if product(shape.iter().zip(&chunk).map(|(all, one)| all.div_ceil(*one))) > limits::CHUNKS {
            refuse!(
                "it claims a shape of {shape:?} in chunks of {chunk:?}, over the limit of 2^32 chunks"
            );
        }
        let codecs = Codecs::new(&metadata)?;
        let sample = match &*codecs.type_name() {
            "bool" => SampleType::U8,
            "float16" => SampleType::F32,
            name => name
                .parse()
                .map_err(|_| refusal(format!("samples of type {name} are not supported")))?,
        };
        if product(chunk.iter().copied().chain([sample.bytes()])) > limits::TILE_BYTES {
            refuse!("it claims chunks of {chunk:?}, over the limit of 4 GiB in a chunk");
        }
        let mut array =
            Self { folder: folder.into(), shape, chunk, sample, fill: Vec::new(), codecs, index };
        array.fill = array.widened(array.codecs.fill().to_vec());
        Ok(array)
    }

    pub fn is_sharded(&self) -> bool {
        self.index.is_some()
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk.iter().product::<usize>() * self.sample.bytes()
    }

    /// The place, among the files, of the one that holds this chunk.
    pub fn file_of(&self, chunk: &[usize]) -> Vec<usize> {
        let count = |axis: usize| self.index.as_ref().map_or(1, |index| index.counts[axis]);
        chunk.iter().enumerate().map(|(axis, place)| place / count(axis)).collect()
    }

    pub fn path_of(&self, chunk: &[usize]) -> PathBuf {
        self.folder.join(self.codecs.key(&self.file_of(chunk)))
    }

    /// The samples of a chunk, unless it is missing.
    pub fn read(&self, chunk: &[usize], indices: &Indices) -> Result<Option<Vec<u8>>> {
        let path = self.path_of(chunk);
        let read = || {
            let file = match path.metadata() {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {
                    // Git-annex or an archive may have yet to fetch it, or its disk is not mounted.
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
            // No codec doubles its input.
            if place.end - place.start > 2 * self.chunk_bytes() as u64 + 4096 {
                refuse!("the chunk is damaged (it is stored in over twice its size)");
            }
            Ok(Some(self.widened(self.codecs.decode(read_range(&file, place)?, &self.chunk)?)))
        };
        read().in_file(&path)
    }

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
            None => indices.entry(self.file_of(chunk)).or_insert(format.read(file, size)?.into()),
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

    /// Half floats are read as f32.
    fn widened(&self, samples: Vec<u8>) -> Vec<u8> {
        if self.codecs.fill().len() == self.sample.bytes() {
            return samples;
        }
        let halves = samples.as_chunks().0.iter().map(|&it| half::f16::from_ne_bytes(it));
        halves.flat_map(|half| half.to_f32().to_ne_bytes()).collect()
    }
}

impl IndexFormat {
    fn new(outer: &[usize], inner: &[usize], settings: &Value) -> io::Result<Self> {
        if outer.iter().zip(inner).any(|(outer, inner)| !outer.is_multiple_of(*inner)) {
            refuse!("its files of {outer:?} do not consist of whole chunks of {inner:?}");
        }
        let counts: Vec<_> = outer.iter().zip(inner).map(|(outer, inner)| outer / inner).collect();
        let codecs = &settings["index_codecs"];
        let checksums = list(codecs).iter().filter(|it| **it == "crc32c" || it["name"] == "crc32c");
        let entries = product(counts.iter().copied());
        if entries > limits::METADATA_BYTES / 16 {
            refuse!("it claims {entries} chunks in a file, over the limit of 2^24");
        }
        let shape = [&counts[..], &[2]].concat();
        let metadata = json!({
            "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": "uint64",
            "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": shape } },
            "chunk_key_encoding": { "name": "default" }, "fill_value": 0, "codecs": codecs,
        });
        let (bytes, is_at_start) =
            (entries * 16 + 4 * checksums.count() as u64, settings["index_location"] == "start");
        Ok(Self { counts, codecs: Codecs::new(&metadata)?, bytes, is_at_start })
    }

    fn read(&self, file: &File, size: u64) -> io::Result<Places> {
        let last = size.checked_sub(self.bytes).ok_or(ErrorKind::UnexpectedEof)?;
        let start = if self.is_at_start { 0 } else { last };
        let shape = [&self.counts[..], &[2]].concat();
        let decoded = self.codecs.decode(read_range(file, start..start + self.bytes)?, &shape);
        Ok(bytemuck::pod_collect_to_vec(
            &decoded.map_err(|_| refusal("its index of chunks is damaged"))?,
        ))
    }
}

fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(range.start, &mut bytes).map(|()| bytes)
}
