//! Turns the stored bytes of a chunk into samples.
//!
//! Zarr 3 lists the codecs in the order of writing: any that transpose the chunk, then `bytes`,
//! which sets the byte order, then any that turn bytes into other bytes. The metadata of Zarr 2 is
//! translated into such a list. No codec may yield much more than the size of a chunk, so a hostile
//! file cannot fill the memory.

use std::{fmt::Display, io};

use ndarray::{ArrayViewD, ArrayViewMutD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{blosc, data_type::DataType, node::list};
use crate::{
    format::io::{
        byte_order::ByteOrder,
        compression::{Decompress, widen_f16},
        fault::{refusal, refuse},
    },
    volume::{Number, SampleType},
};

pub fn check_support() -> io::Result<()> {
    if cfg!(not(feature = "zarr")) {
        refuse!("this build has no Zarr; build volfilter with the zarr feature");
    }
    Ok(())
}

/// Decodes the chunks of one array.
pub struct Codecs {
    data_type: DataType,
    byte_order: ByteOrder,
    shape: Vec<usize>,
    /// The axes of a chunk in the order in which they are stored, slowest first.
    stored_axes: Vec<usize>,
    /// The codecs that follow `bytes`, each with its name, in the order of decoding.
    byte_codecs: Vec<(String, ByteCodec)>,
}

/// A codec from bytes to bytes.
enum ByteCodec {
    Compressed(Decompress),
    Blosc,
    /// A checksum follows the bytes.
    Crc32c,
    /// The first bytes of all elements of this size are stored first, then the second, and so on.
    Shuffle(usize),
    /// Each sample is stored as its difference from the one before.
    Delta(SampleType, ByteOrder),
    Scaled(Scaled),
}

/// The codec `fixedscaleoffset` stores each sample as `(value - offset) * scale`, in another type.
struct Scaled {
    stored: (SampleType, ByteOrder),
    decoded: (SampleType, ByteOrder),
    scale: f64,
    offset: f64,
}

/// Returns the list of Zarr 3 that means the same as the metadata of a Zarr 2 array.
pub fn of_version_2(metadata: &Value, byte_order: ByteOrder) -> io::Result<Vec<Value>> {
    let reversed = Vec::from_iter((0..list(&metadata["shape"]).len()).rev());
    let mut codecs = match metadata["order"].as_str() {
        Some("C") => vec![],
        Some("F") => vec![json!({ "name": "transpose", "configuration": { "order": reversed } })],
        _ => refuse!("its metadata is not valid: the order is neither C nor F"),
    };
    codecs.push(bytes_codec(byte_order));
    match &metadata["filters"] {
        Value::Null => {}
        Value::Array(filters) => codecs.extend_from_slice(filters),
        _ => refuse!("its metadata is not valid: the filters are not a list"),
    }
    // Writers in Java have two names for no compressor.
    let compressor = &metadata["compressor"];
    if !compressor.is_null() && !["null", "raw"].contains(&name_of(compressor)) {
        codecs.push(compressor.clone());
    }
    Ok(codecs)
}

pub fn bytes_codec(order: ByteOrder) -> Value {
    let endian = if order == ByteOrder::Big { "big" } else { "little" };
    json!({ "name": "bytes", "configuration": { "endian": endian } })
}

/// Returns the name of a codec, or of another extension of Zarr.
pub fn name_of(codec: &Value) -> &str {
    let name = [codec, &codec["id"], &codec["name"]].into_iter().find_map(Value::as_str);
    name.unwrap_or_default().trim_start_matches("numcodecs.")
}

fn settings_of(codec: &Value) -> &Value {
    codec.get("configuration").unwrap_or(codec)
}

/// Returns the byte order that a `bytes` codec gives to values of `width` bytes.
fn byte_order_of(codec: &Value, width: usize) -> io::Result<ByteOrder> {
    match settings_of(codec)["endian"].as_str() {
        _ if width == 1 => Ok(ByteOrder::Little),
        Some("little") => Ok(ByteOrder::Little),
        Some("big") => Ok(ByteOrder::Big),
        _ => refuse!("its metadata is not valid: it gives no byte order"),
    }
}

fn unsupported(codec: &Value) -> io::Error {
    refusal(format!(
        "its codec {:?} is not supported in this place; save it with zstd, blosc, gzip, zlib or lz4",
        name_of(codec)
    ))
}

fn damaged(cause: impl Display) -> io::Error {
    refusal(format!("the chunk is damaged ({cause})"))
}

impl Codecs {
    /// `codecs` is a list of Zarr 3, for chunks of this type and shape.
    pub fn new(mut codecs: &[Value], data_type: DataType, shape: &[usize]) -> io::Result<Self> {
        let mut byte_codecs = Vec::new();
        let bytes = loop {
            let Some((codec, earlier)) = codecs.split_last() else {
                refuse!("its metadata is not valid: it lacks the codec \"bytes\"");
            };
            codecs = earlier;
            let (name, settings) = (name_of(codec), settings_of(codec));
            if ["bytes", "endian"].contains(&name) {
                break codec;
            }
            if name == "blosc" && settings["cname"] == "snappy" {
                refuse!("Blosc with Snappy is not supported; save it with zstd or lz4 in Blosc");
            }
            let parsed = ByteCodec::parse(name, settings).ok_or_else(|| unsupported(codec))?;
            byte_codecs.push((name.to_owned(), parsed));
        };

        // Zarr 3 lists `fixedscaleoffset` before `bytes`, which then gives the byte order of the
        // scaled values. The codec is run on bytes all the same, as in Zarr 2.
        let mut byte_order = None;
        while let [earlier @ .., codec] = codecs
            && name_of(codec) == "fixedscaleoffset"
        {
            let mut scaled = Scaled::parse(settings_of(codec)).ok_or_else(|| unsupported(codec))?;
            let order_of_bytes = || byte_order_of(bytes, scaled.stored.0.bytes());
            scaled.stored.1 = byte_order.map_or_else(order_of_bytes, Ok)?;
            scaled.decoded.1 = ByteOrder::Little;
            byte_codecs.push((name_of(codec).to_owned(), ByteCodec::Scaled(scaled)));
            (codecs, byte_order) = (earlier, Some(ByteOrder::Little));
        }
        let byte_order = byte_order.map_or_else(|| byte_order_of(bytes, data_type.bytes()), Ok)?;
        if let Some((_, ByteCodec::Scaled(Scaled { decoded, .. }))) = byte_codecs.last()
            && (DataType::Plain(decoded.0), decoded.1) != (data_type, byte_order)
        {
            refuse!("its fixedscaleoffset gives another type or byte order than the array has");
        }

        let mut stored_axes = Vec::from_iter(0..shape.len());
        for codec in codecs {
            if name_of(codec) != "transpose" {
                return Err(unsupported(codec));
            }
            let order = Vec::<usize>::deserialize(&settings_of(codec)["order"]).unwrap_or_default();
            if order.len() != shape.len() || !(0..shape.len()).all(|axis| order.contains(&axis)) {
                refuse!("its metadata is not valid: a transpose does not name each axis once");
            }
            stored_axes = order.iter().map(|&axis| stored_axes[axis]).collect();
        }
        Ok(Self { data_type, byte_order, shape: shape.into(), stored_axes, byte_codecs })
    }

    /// Names the codecs for the user.
    pub fn compression(&self) -> String {
        let names: Vec<_> = self.byte_codecs.iter().rev().map(|(name, _)| &**name).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// Returns the samples of a chunk in native byte order, with the last axis fastest.
    pub fn decode(&self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let (count, width) = (self.shape.iter().product::<usize>(), self.data_type.bytes());
        let widest = self.byte_codecs.iter().fold(width, |widest, (_, codec)| match codec {
            ByteCodec::Scaled(scaled) => widest.max(scaled.stored.0.bytes()),
            _ => widest,
        });
        // A checksum or a second compressor may add a little to the samples.
        let most = count * widest + count * widest / 64 + 1024;
        for (name, codec) in &self.byte_codecs {
            bytes = codec.decode(bytes, most).map_err(|it| damaged(format!("{name}: {it}")))?;
        }
        if bytes.len() != count * width {
            return Err(damaged(format!("it holds {} bytes, not {}", bytes.len(), count * width)));
        }
        self.byte_order.convert(ByteOrder::NATIVE, &mut bytes, width);
        if !self.stored_axes.is_sorted() {
            let stored_shape = Vec::from_iter(self.stored_axes.iter().map(|&it| self.shape[it]));
            let mut inverse = Vec::from_iter(0..self.shape.len());
            inverse.sort_by_key(|&place| self.stored_axes[place]);
            bytes = transpose(&bytes, width, &stored_shape, &inverse);
        }
        if self.data_type == DataType::F16 {
            let halves = std::mem::replace(&mut bytes, vec![0; count * size_of::<f32>()]);
            widen_f16(&halves, &mut bytes);
        }
        Ok(bytes)
    }
}

/// Reorders the axes of an array with samples of `width` bytes, as NumPy's `transpose(order)` does.
pub fn transpose(samples: &[u8], width: usize, shape: &[usize], order: &[usize]) -> Vec<u8> {
    fn sized<const WIDTH: usize>(samples: &[u8], shape: &[usize], order: &[usize]) -> Vec<u8> {
        let from = ArrayViewD::from_shape(shape, samples.as_chunks::<WIDTH>().0);
        let from = from.expect("the samples fill the shape").permuted_axes(order);
        let mut transposed = vec![0; samples.len()];
        let to = ArrayViewMutD::from_shape(from.shape(), transposed.as_chunks_mut().0);
        to.expect("the buffer is as large as the samples").assign(&from);
        transposed
    }
    match width {
        1 => sized::<1>(samples, shape, order),
        2 => sized::<2>(samples, shape, order),
        4 => sized::<4>(samples, shape, order),
        _ => sized::<8>(samples, shape, order),
    }
}

/// Parses a type that a codec computes in, which cannot be bool or f16.
fn plain_type(name: &Value) -> Option<(SampleType, ByteOrder)> {
    match DataType::parse(name).ok()? {
        (DataType::Plain(sample), order) => Some((sample, order)),
        _ => None,
    }
}

impl ByteCodec {
    /// Levels and block sizes play no part in decoding, so they are not checked.
    fn parse(name: &str, settings: &Value) -> Option<Self> {
        Some(match name {
            "zstd" => Self::Compressed(Decompress::Zstd),
            "gzip" => Self::Compressed(Decompress::Gzip),
            "zlib" => Self::Compressed(Decompress::Zlib),
            "lz4" => Self::Compressed(Decompress::Lz4),
            "blosc" => Self::Blosc,
            "crc32c" if settings.get("location").is_none_or(|it| it == "end") => Self::Crc32c,
            "shuffle" => {
                let size = settings["elementsize"].as_u64().filter(|it| (1..=16).contains(it))?;
                Self::Shuffle(size as usize)
            }
            "delta" if settings.get("astype").is_none_or(|it| *it == settings["dtype"]) => {
                let (sample, order) = plain_type(&settings["dtype"])?;
                Self::Delta(sample, order)
            }
            "fixedscaleoffset" => Self::Scaled(Scaled::parse(settings)?),
            _ => return None,
        })
    }

    /// Fails if the result would have more than `most` bytes.
    fn decode(&self, mut bytes: Vec<u8>, most: usize) -> io::Result<Vec<u8>> {
        match *self {
            Self::Compressed(method) => return method.to_vec(&bytes, most),
            Self::Blosc => return blosc::decompress(&bytes, most),
            Self::Scaled(ref scaled) => return scaled.decode(bytes, most),
            Self::Crc32c => match bytes.split_last_chunk() {
                Some((body, sum)) if crc32c::crc32c(body) == u32::from_le_bytes(*sum) => {
                    bytes.truncate(body.len());
                }
                _ => refuse!("the checksum is invalid"),
            },
            Self::Shuffle(size) => {
                if bytes.is_empty() || !bytes.len().is_multiple_of(size) {
                    refuse!("it does not consist of elements of {size} bytes");
                }
                let shuffled = bytes.clone();
                for (place, run) in shuffled.chunks(shuffled.len() / size).enumerate() {
                    bytes.chunks_mut(size).zip(run).for_each(|(to, &byte)| to[place] = byte);
                }
            }
            Self::Delta(sample, order) => {
                order.convert(ByteOrder::NATIVE, &mut bytes, sample.bytes());
                add_up(&mut bytes, sample);
                ByteOrder::NATIVE.convert(order, &mut bytes, sample.bytes());
            }
        }
        Ok(bytes)
    }
}

impl Scaled {
    fn parse(settings: &Value) -> Option<Self> {
        let stored = settings.get("astype").filter(|it| !it.is_null());
        Some(Self {
            stored: plain_type(stored.unwrap_or(&settings["dtype"]))?,
            decoded: plain_type(&settings["dtype"])?,
            scale: settings["scale"].as_f64()?,
            offset: settings["offset"].as_f64()?,
        })
    }

    fn decode(&self, mut bytes: Vec<u8>, most: usize) -> io::Result<Vec<u8>> {
        let Self { stored: (from, from_order), decoded: (to, to_order), scale, offset } = *self;
        let count = bytes.len() / from.bytes();
        if count * to.bytes() > most {
            refuse!("it is larger than a chunk");
        }
        from_order.convert(ByteOrder::NATIVE, &mut bytes, from.bytes());
        let mut decoded = vec![0; count * to.bytes()];
        for index in 0..count {
            // As in NumPy, f32 is computed in f32, and an integer result loses its fraction.
            let stored = from.decode(from.load(&bytes, index)).to_f64();
            let value = match from {
                SampleType::F32 => f64::from(stored as f32 / scale as f32 + offset as f32),
                _ => stored / scale + offset,
            };
            let value = if to.is_float() { value } else { value.trunc() };
            to.store(&mut decoded, index, to.encode(Number::Float(value)).0);
        }
        ByteOrder::NATIVE.convert(to_order, &mut decoded, to.bytes());
        Ok(decoded)
    }
}

/// Does what NumPy's `cumsum` does in the samples' own type: integers wrap, and floats are rounded
/// at each step.
fn add_up(samples: &mut [u8], sample: SampleType) {
    for index in 1..samples.len() / sample.bytes() {
        let [before, step] = [index - 1, index].map(|it| sample.load(samples, it));
        let sum = match (sample.decode(before), sample.decode(step)) {
            (Number::Float(before), Number::Float(step)) => {
                sample.encode(Number::Float(before + step)).0
            }
            _ => before.wrapping_add(step),
        };
        sample.store(samples, index, sum);
    }
}
