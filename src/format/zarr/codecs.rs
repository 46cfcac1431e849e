//! Turns the stored bytes of a chunk into samples, with `zarrs`.
//!
//! The compressors are taken out of the metadata and run here, into a buffer of the chunk's size.
//! Those of `zarrs` let a chunk expand without limit, and it lacks some that NumPy users have.

use std::{borrow::Cow, fmt::Display, io, num::NonZeroU64, sync::Arc};

use serde_json::{Value, json};
use zarrs::{
    array::{
        Array, ArrayMetadata, ArrayToBytesCodecTraits, BytesRepresentation,
        BytesToBytesCodecTraits, CodecOptions,
        codec::{BloscCodec, BloscCompressor, BloscShuffleMode, Crc32cCodec, ShuffleCodec},
    },
    plugin::ExtensionName,
};

use crate::{
    format::io::{
        byte_order::ByteOrder,
        fault::{refusal, refuse},
    },
    volume::{Number, SampleType},
};

pub fn check_support() -> io::Result<()> {
    Ok(())
}

/// Shuffles samples of `width` bytes, and compresses them with zstd or zlib at this level.
pub fn encode_blosc(
    samples: &[u8],
    width: usize,
    (name, level): (&str, u8),
) -> io::Result<Vec<u8>> {
    let inner = if name == "zstd" { BloscCompressor::Zstd } else { BloscCompressor::Zlib };
    let level = level.try_into().map_err(|_| refusal("Blosc has levels up to 9"))?;
    let blosc = BloscCodec::new(inner, level, None, BloscShuffleMode::Shuffle, Some(width));
    let stored = blosc.map_err(io::Error::other)?.encode(samples.into(), &CodecOptions::default());
    stored.map(Cow::into_owned).map_err(io::Error::other)
}

pub struct Codecs {
    /// It has no storage, since the files are read here.
    array: Array<()>,
    /// With their names, in the order of decoding.
    steps: Vec<(String, Step)>,
}

/// A codec from bytes to bytes.
enum Step {
    Zstd,
    Gzip,
    Zlib,
    Lz4,
    /// Each sample is stored as its difference from the one before.
    Delta(SampleType, ByteOrder),
    /// `fixedscaleoffset`: each sample is stored as `(value - offset) * scale`, in another type.
    Scaled {
        stored: Dtype,
        decoded: Dtype,
        scale: f64,
        offset: f64,
    },
    Zarrs(Arc<dyn BytesToBytesCodecTraits>),
}

type Dtype = (SampleType, ByteOrder);

/// A type as NumPy spells it, such as `<u2` or `uint16`.
fn dtype(name: &Value) -> Option<Dtype> {
    let name = name.as_str()?;
    let order = if name.starts_with('>') { ByteOrder::Big } else { ByteOrder::Little };
    let code = name.trim_start_matches(['<', '>', '|', '=']);
    let has_code = |it: &SampleType| {
        code == format!("{}{}", &it.to_string()[..1], it.bytes()) || code == it.numpy_name()
    };
    Some((SampleType::ALL.into_iter().find(has_code)?, order))
}

/// Respells what Java and other writers put otherwise than the standard, and zarr-python reads.
fn standardise(metadata: &mut Value) {
    if let Some(name) = metadata["dtype"].as_str() {
        let code = name.trim_start_matches(['<', '>', '|']);
        if ["u1", "i1", "b1"].contains(&code) {
            metadata["dtype"] = format!("|{code}").into();
        }
        if ["null", "raw"].contains(&name_of(&metadata["compressor"])) {
            metadata["compressor"] = Value::Null;
        }
    }
    let name = metadata["dtype"].as_str().or(metadata["data_type"].as_str()).unwrap_or_default();
    let kind = name.chars().find(char::is_ascii_alphabetic);
    let fill = &metadata["fill_value"];
    let fill = fill.as_str().and_then(|it| serde_json::from_str(it).ok()).unwrap_or(fill.clone());
    metadata["fill_value"] = match (kind, fill.as_f64()) {
        (Some('b'), Some(number)) => (number != 0.0).into(),
        (Some('u' | 'i'), Some(it)) if fill.is_f64() && it == it as i64 as f64 => {
            (it as i64).into()
        }
        _ => fill,
    };
}

/// In Zarr 3 `fixedscaleoffset` comes before the codec that makes bytes, which then gives the byte
/// order of the stored type. This moves it behind, where Zarr 2 has it.
fn scale_last(codecs: &mut [Value]) {
    if let [.., scaled, bytes] = codecs
        && name_of(scaled) == "fixedscaleoffset"
        && name_of(bytes) == "bytes"
        && let Some(settings) = scaled.get_mut("configuration")
    {
        let astype = settings.get("astype").filter(|it| !it.is_null());
        let sample = dtype(astype.unwrap_or(&settings["dtype"]));
        let (Some((stored, _)), Some((decoded, _))) = (sample, dtype(&settings["dtype"])) else {
            return;
        };
        let order = if bytes["configuration"]["endian"] == "big" { '>' } else { '<' };
        settings["astype"] = format!("{order}{}", stored.numpy_name()).into();
        settings["dtype"] = decoded.numpy_name().into();
        *bytes = json!({ "name": "bytes", "configuration": { "endian": "little" } });
        std::mem::swap(scaled, bytes);
    }
}

fn damaged(cause: impl Display) -> io::Error {
    refusal(format!("the chunk is damaged ({cause})"))
}

impl Codecs {
    /// `metadata` is that of an array of either version, which is not sharded.
    pub fn new(metadata: &Value) -> io::Result<Self> {
        let mut metadata = metadata.clone();
        standardise(&mut metadata);
        let is_v2 = metadata["zarr_format"] == 2;
        let list = if is_v2 { "filters" } else { "codecs" };
        let mut codecs = metadata[list].as_array().cloned().unwrap_or_default();
        if is_v2 {
            codecs.extend(Some(metadata["compressor"].take()).filter(|it| !it.is_null()));
        }
        let mut steps = Vec::new();
        loop {
            scale_last(&mut codecs);
            let Some(step) = codecs.last().and_then(Step::named_by) else { break };
            steps.push(step);
            codecs.pop();
        }
        const KNOWN: [&str; 3] = ["bytes", "endian", "transpose"];
        if let Some(name) = codecs.iter().map(name_of).rfind(|name| !KNOWN.contains(name)) {
            refuse!(
                "its codec {name:?} is not supported in this place; \
                 save it with zstd, blosc, gzip, zlib or lz4"
            );
        }
        if let Some((_, Step::Scaled { decoded, .. })) = steps.last()
            && dtype(if is_v2 { &metadata["dtype"] } else { &metadata["data_type"] })
                != Some(*decoded)
        {
            refuse!("its fixedscaleoffset gives another type or byte order than the array has");
        }
        metadata[list] = if is_v2 && codecs.is_empty() { Value::Null } else { codecs.into() };
        metadata["attributes"] = json!({});
        let invalid = |cause: &dyn Display| refusal(format!("its metadata is not valid: {cause}"));
        let parsed = match is_v2 {
            true => serde_json::from_value(metadata).map(ArrayMetadata::V2),
            false => serde_json::from_value(metadata).map(ArrayMetadata::V3),
        };
        let array = Array::new_with_metadata(Arc::new(()), "/", parsed.map_err(|it| invalid(&it))?);
        Ok(Self { array: array.map_err(|it| invalid(&it))?, steps })
    }

    /// As Zarr 3 and NumPy spell it.
    pub fn type_name(&self) -> String {
        self.array.data_type().name_v3().unwrap_or_default().into_owned()
    }

    pub fn compression(&self) -> String {
        let names: Vec<_> = self.steps.iter().rev().map(|(name, _)| &**name).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// The name of the file at this place of the grid.
    pub fn key(&self, index: &[usize]) -> String {
        let index: Vec<_> = index.iter().map(|&it| it as u64).collect();
        self.array.chunk_key(&index).as_str().to_owned()
    }

    /// The sample that a missing chunk is full of.
    pub fn fill(&self) -> &[u8] {
        self.array.fill_value().as_ne_bytes()
    }

    /// The samples in native byte order, last axis fastest.
    pub fn decode(&self, mut bytes: Vec<u8>, shape: &[usize]) -> io::Result<Vec<u8>> {
        let options = CodecOptions::default().with_concurrent_target(1);
        let size = shape.iter().product::<usize>() * self.fill().len();
        let widest = self.steps.iter().fold(size, |widest, (_, step)| match step {
            Step::Scaled { stored, .. } => widest.max(size / self.fill().len() * stored.0.bytes()),
            _ => widest,
        });
        // A checksum or another compressor within may add a little.
        let most = widest + widest / 64 + 1024;
        for (name, step) in &self.steps {
            bytes = step
                .decode(bytes, most, &options)
                .map_err(|it| damaged(format!("{name}: {it}")))?;
        }
        let shape: Vec<_> = shape.iter().filter_map(|&it| NonZeroU64::new(it as u64)).collect();
        let (array, stored) = (&self.array, bytes.len());
        let decoded = array.codecs().decode(
            bytes.into(),
            &shape,
            array.data_type(),
            array.fill_value(),
            &options,
        );
        let samples =
            decoded.ok().and_then(|it| it.into_fixed().ok()).filter(|it| it.len() == size);
        samples
            .map(Cow::into_owned)
            .ok_or_else(|| damaged(format!("it holds {stored} bytes, not {size}")))
    }
}

fn name_of(codec: &Value) -> &str {
    let name = [codec, &codec["id"], &codec["name"]].into_iter().find_map(Value::as_str);
    name.unwrap_or_default().trim_start_matches("numcodecs.")
}

impl Step {
    /// Levels and block sizes play no part in decoding, so odd ones do no harm.
    fn named_by(codec: &Value) -> Option<(String, Self)> {
        let (name, settings) = (name_of(codec), codec.get("configuration").unwrap_or(codec));
        let step = match name {
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "lz4" => Self::Lz4,
            "delta" if settings.get("astype").is_none_or(|it| *it == settings["dtype"]) => {
                let (sample, order) = dtype(&settings["dtype"])?;
                Self::Delta(sample, order)
            }
            "fixedscaleoffset" => {
                let decoded = dtype(&settings["dtype"])?;
                let astype = settings.get("astype").filter(|it| !it.is_null());
                let (scale, offset) = (settings["scale"].as_f64()?, settings["offset"].as_f64()?);
                Self::Scaled {
                    stored: astype.map_or(Some(decoded), dtype)?,
                    decoded,
                    scale,
                    offset,
                }
            }
            "blosc" => {
                let (any, level) = (BloscCompressor::LZ4, 5.try_into().ok()?);
                let blosc = BloscCodec::new(any, level, None, BloscShuffleMode::NoShuffle, None);
                Self::Zarrs(Arc::new(blosc.ok()?))
            }
            "crc32c" if settings.get("location").is_none_or(|it| it == "end") => {
                Self::Zarrs(Arc::new(Crc32cCodec::new()))
            }
            "shuffle" => {
                let width = settings["elementsize"].as_u64().filter(|it| (1..=16).contains(it))?;
                Self::Zarrs(Arc::new(ShuffleCodec::new(width as usize)))
            }
            _ => return None,
        };
        Some((name.into(), step))
    }

    /// Fails if the result has over `most` bytes.
    fn decode(
        &self,
        mut bytes: Vec<u8>,
        most: usize,
        options: &CodecOptions,
    ) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut decoded = match self {
            Self::Zstd => {
                let mut decoded = Vec::with_capacity(most);
                zstd::bulk::Decompressor::new()?.decompress_to_buffer(&bytes, &mut decoded)?;
                return Ok(decoded);
            }
            Self::Delta(sample, order) => {
                order.convert(ByteOrder::NATIVE, &mut bytes, sample.bytes());
                add_up(&mut bytes, *sample);
                ByteOrder::NATIVE.convert(*order, &mut bytes, sample.bytes());
                return Ok(bytes);
            }
            &Self::Scaled { stored: (from, order), decoded: (to, to_order), scale, offset } => {
                let count = bytes.len() / from.bytes();
                if count * to.bytes() > most {
                    return Err("it is larger than a chunk".into());
                }
                order.convert(ByteOrder::NATIVE, &mut bytes, from.bytes());
                let mut decoded = vec![0; count * to.bytes()];
                for index in 0..count {
                    // As NumPy does, it computes in f32 from f32, and cuts a fraction off.
                    let value = match from.decode(from.load(&bytes, index)).to_f64() {
                        it if from == SampleType::F32 => {
                            f64::from(it as f32 / scale as f32 + offset as f32)
                        }
                        it => it / scale + offset,
                    };
                    let value = if to.is_float() { value } else { value.trunc() };
                    to.store(&mut decoded, index, to.encode(Number::Float(value)).0);
                }
                ByteOrder::NATIVE.convert(to_order, &mut decoded, to.bytes());
                return Ok(decoded);
            }
            Self::Zarrs(codec) => {
                // Blosc takes as much memory as its header claims.
                let claim = bytes.get(4..8).map_or(0, |it| ByteOrder::Little.unsigned(it));
                if codec.as_any().is::<BloscCodec>() && claim > most as u64 {
                    return Err("it is larger than a chunk".into());
                }
                let size = BytesRepresentation::BoundedSize(most as u64);
                return Ok(codec.decode(bytes.into(), &size, options)?.into_owned());
            }
            Self::Gzip | Self::Zlib | Self::Lz4 => vec![0; most],
        };
        let size = match self {
            Self::Gzip => libdeflater::Decompressor::new().gzip_decompress(&bytes, &mut decoded)?,
            Self::Zlib => libdeflater::Decompressor::new().zlib_decompress(&bytes, &mut decoded)?,
            // Its size comes first.
            _ => lz4_flex::decompress_into(bytes.get(4..).unwrap_or_default(), &mut decoded)?,
        };
        decoded.truncate(size);
        Ok(decoded)
    }
}

/// As NumPy's `cumsum` in the same type: integers wrap, and floats are rounded at each step.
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
