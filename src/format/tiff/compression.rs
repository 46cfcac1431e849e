//! Compresses and decompresses one strip or tile.

use std::io;

use weezl::{BitOrder, LzwStatus};

use crate::format::{
    header::Compression,
    io::{
        fault::{refusal, refuse},
        limits,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstd,
    Jpeg,
}

impl Codec {
    pub fn from_code(code: u64) -> io::Result<Self> {
        let name = match code {
            1 => return Ok(Self::None),
            5 => return Ok(Self::Lzw),
            7 => return Ok(Self::Jpeg),
            8 | 32946 => return Ok(Self::Deflate),
            32773 => return Ok(Self::PackBits),
            34926 | 50000 => return Ok(Self::Zstd),
            2..=4 => "CCITT fax",
            6 => "old-style JPEG",
            33003..=33005 | 34712 => "JPEG 2000",
            22610 | 34934 => "JPEG XR",
            34887 => "LERC",
            34925 => "LZMA",
            34933 => "PNG",
            34927 | 50001 => "WebP",
            50002 | 52546 => "JPEG XL",
            _ => "an unknown",
        };
        refuse!("{name} compression ({code}) is not supported; save it with deflate, LZW or zstd")
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Lzw => "lzw",
            Self::Deflate => "deflate",
            Self::PackBits => "packbits",
            Self::Zstd => "zstd",
            Self::Jpeg => "jpeg",
        }
    }

    /// The most bytes that one stored byte can decode to.
    pub fn greatest_ratio(self) -> u64 {
        match self {
            Self::None => 1,
            Self::PackBits => 64,
            Self::Deflate | Self::Jpeg => limits::DEFLATE_RATIO,
            Self::Lzw => 4096,
            Self::Zstd => 1 << 15,
        }
    }

    /// Returns how many bytes it made, or `None` if there are more than fit.
    pub fn decompress(self, data: &[u8], into: &mut [u8]) -> io::Result<Option<usize>> {
        match self {
            Self::Lzw => unpack_lzw(data, into),
            Self::PackBits => Ok(unpack_runs(data, into)),
            Self::Deflate => match libdeflater::Decompressor::new().zlib_decompress(data, into) {
                Ok(length) => Ok(Some(length)),
                Err(libdeflater::DecompressionError::InsufficientSpace) => Ok(None),
                Err(libdeflater::DecompressionError::BadData) => {
                    refuse!("its deflate data is damaged")
                }
            },
            Self::Zstd => match zstd::bulk::decompress_to_buffer(data, into) {
                Ok(length) => Ok(Some(length)),
                Err(error) if error.to_string().contains("too small") => Ok(None),
                Err(error) => refuse!("its zstd data is damaged: {error}"),
            },
            Self::None | Self::Jpeg => {
                let length = data.len().min(into.len());
                into[..length].copy_from_slice(&data[..length]);
                Ok(Some(length))
            }
        }
    }
}

fn unpack_lzw(mut data: &[u8], into: &mut [u8]) -> io::Result<Option<usize>> {
    // Before TIFF 6, codes were packed from the low bit and widened one code later.
    let mut decoder = match data {
        [0, second, ..] if second & 1 == 1 => weezl::decode::Decoder::new(BitOrder::Lsb, 8),
        _ => weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8),
    };
    let mut fill = |into: &mut [u8]| {
        let mut filled = 0;
        while filled < into.len() {
            let step = decoder.decode_bytes(data, &mut into[filled..]);
            data = &data[step.consumed_in..];
            filled += step.consumed_out;
            let is_stuck = step.consumed_in + step.consumed_out == 0;
            match step.status {
                Ok(LzwStatus::Ok) => {}
                Ok(LzwStatus::NoProgress) if !is_stuck => {}
                Ok(_) => break,
                Err(_) => return (filled, false),
            }
        }
        (filled, true)
    };
    let (length, is_sound) = fill(into);
    if !is_sound && length < into.len() {
        refuse!("its LZW data is damaged");
    }
    // Some writers leave out the end code, so that the padding decodes to one more string.
    let mut surplus = [0; 4097];
    Ok((length < into.len() || fill(&mut surplus).0 < surplus.len()).then_some(length))
}

fn unpack_runs(mut data: &[u8], into: &mut [u8]) -> Option<usize> {
    let mut filled = 0;
    while let [control, rest @ ..] = data
        && !rest.is_empty()
    {
        let (length, used) = match *control {
            count @ 0..128 => (usize::from(count) + 1, usize::from(count) + 1),
            128 => (0, 0),
            count => (257 - usize::from(count), 1),
        };
        let Some((run, rest)) = rest.split_at_checked(used) else { break };
        match (into.get_mut(filled..filled + length)?, run) {
            (target, [byte]) => target.fill(*byte),
            (target, _) => target.copy_from_slice(run),
        }
        (filled, data) = (filled + length, rest);
    }
    Some(filled)
}

/// The size of a JPEG chunk, and how to read it.
pub struct JpegShape<'a> {
    pub tables: &'a [u8],
    pub width: usize,
    pub most_rows: usize,
    pub samples: usize,
    pub is_ycbcr: bool,
}

pub fn decode_jpeg(data: &[u8], shape: &JpegShape) -> io::Result<Vec<u8>> {
    use jpeg_decoder::{ColorTransform, PixelFormat};
    // The shared tables are a JPEG of their own: drop its end marker and the chunk's start marker.
    let whole = match (shape.tables.split_last_chunk::<2>(), data.get(2..)) {
        (Some((tables @ [_, _, ..], _)), Some(scan)) => [tables, scan].concat(),
        _ => data.to_vec(),
    };
    let damaged = |error| refusal(format!("its JPEG data cannot be decoded: {error}"));
    let mut decoder = jpeg_decoder::Decoder::new(&whole[..]);
    decoder.read_info().map_err(damaged)?;
    let format = if shape.samples == 3 { PixelFormat::RGB24 } else { PixelFormat::L8 };
    let fits = |info: jpeg_decoder::ImageInfo| {
        let (width, height) = (usize::from(info.width), usize::from(info.height));
        info.pixel_format == format && width == shape.width && height <= shape.most_rows
    };
    if !decoder.info().is_some_and(fits) {
        refuse!("a JPEG strip or tile differs in size or type from what the directory says");
    }
    if shape.samples == 3 {
        // With a JFIF marker the data is YCbCr, whatever the directory says.
        let is_ycbcr = shape.is_ycbcr || data.get(6..10) == Some(b"JFIF");
        decoder.set_color_transform(if is_ycbcr {
            ColorTransform::YCbCr
        } else {
            ColorTransform::RGB
        });
    }
    decoder.decode().map_err(damaged)
}

pub fn code(compression: Compression) -> u64 {
    match compression {
        Compression::None => 1,
        Compression::Lzw => 5,
        Compression::Deflate => 8,
        Compression::Zstd => 50000,
    }
}

/// On scans, higher levels take several times as long for a few per cent.
const DEFLATE_LEVEL: i32 = 1;
const ZSTD_LEVEL: i32 = 3;

pub fn compress(compression: Compression, strip: &[u8]) -> io::Result<Vec<u8>> {
    match compression {
        Compression::None => Ok(strip.to_vec()),
        Compression::Lzw => weezl::encode::Encoder::with_tiff_size_switch(BitOrder::Msb, 8)
            .encode(strip)
            .map_err(io::Error::other),
        Compression::Deflate => {
            let level = libdeflater::CompressionLvl::new(DEFLATE_LEVEL).unwrap_or_default();
            let mut deflate = libdeflater::Compressor::new(level);
            let mut data = vec![0; deflate.zlib_compress_bound(strip.len())];
            let length = deflate.zlib_compress(strip, &mut data).map_err(io::Error::other)?;
            data.truncate(length);
            Ok(data)
        }
        Compression::Zstd => zstd::bulk::compress(strip, ZSTD_LEVEL),
    }
}
