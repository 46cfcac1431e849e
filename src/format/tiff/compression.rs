//! Compresses and decompresses one strip or tile.

use std::{
    io::{self, BufRead, BufReader, Read},
    ops::Range,
};

use tiff::tags::CompressionMethod as Method;
use weezl::{BitOrder, LzwStatus};

use crate::format::{
    header::Compression,
    io::{
        compression::{Compress, Decompress},
        fault::{refusal, refuse},
        limits,
    },
    packing::Packing,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Codec {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstd,
    Jpeg,
    Fax4,
    WebP,
}

impl Codec {
    pub fn from_code(code: u64) -> io::Result<Self> {
        let name = match Method::from_u16_exhaustive(code.try_into().unwrap_or(0)) {
            Method::None => return Ok(Self::None),
            Method::LZW => return Ok(Self::Lzw),
            Method::ModernJPEG => return Ok(Self::Jpeg),
            Method::Deflate | Method::OldDeflate => return Ok(Self::Deflate),
            Method::PackBits => return Ok(Self::PackBits),
            Method::ZSTD | Method::Unknown(34926) => return Ok(Self::Zstd),
            Method::Fax4 => return Ok(Self::Fax4),
            Method::WebP | Method::Unknown(34927) => return Ok(Self::WebP),
            Method::Huffman | Method::Fax3 => "CCITT Group 3",
            Method::JPEG => "old-style JPEG",
            Method::Unknown(33003..=33005 | 34712) => "JPEG 2000",
            Method::Unknown(22610 | 34934) => "JPEG XR",
            Method::Unknown(34887) => "LERC",
            Method::Unknown(34925) => "LZMA",
            Method::Unknown(34933) => "PNG",
            Method::Unknown(50002 | 52546) => "JPEG XL",
            _ => "an unknown",
        };
        refuse!("{name} compression ({code}) is not supported; save it with deflate, LZW or zstd")
    }

    /// Whether the codec works on pixels rather than bytes. Such a chunk can only be decoded whole.
    pub fn is_for_images(self) -> bool {
        matches!(self, Self::Jpeg | Self::Fax4 | Self::WebP)
    }

    /// Returns the most bytes that one stored byte can decode to.
    pub fn greatest_ratio(self) -> u64 {
        match self {
            Self::None => 1,
            Self::PackBits => 64,
            Self::Deflate | Self::Jpeg => limits::DEFLATE_RATIO,
            Self::Lzw => 4096,
            Self::Zstd => 1 << 15,
            Self::Fax4 => 1 << 16,
            Self::WebP => 1 << 26,
        }
    }

    /// Returns roughly how much memory it takes to decode a chunk of `whole` bytes, beside its
    /// input.
    pub fn working_bytes(self, whole: usize) -> usize {
        // The window of zstd at its usual levels.
        const ZSTD_WINDOW: usize = 2 << 20;
        match self {
            Self::None => 0,
            _ if self.is_for_images() => 3 * whole,
            Self::Zstd if whole > SMALL_CHUNK => ZSTD_WINDOW.min(whole) + SMALL_CHUNK,
            _ => 64 << 10,
        }
    }

    /// Decodes a whole chunk in one call, which is faster than as a stream. Returns whether the
    /// chunk is undamaged and fills the buffer exactly.
    fn decompress_at_once(self, data: &[u8], into: &mut [u8]) -> bool {
        let made = match self {
            Self::Deflate => Decompress::Zlib.to_slice(data, into).ok(),
            Self::Zstd => Decompress::Zstd.to_slice(data, into).ok(),
            _ => None,
        };
        made == Some(into.len())
    }
}

/// A chunk up to this size is read, and decoded, in one piece.
pub const SMALL_CHUNK: usize = 512 << 10;
/// How much of a larger chunk is read at a time, unless there is memory for all of it.
pub const STREAMED_INPUT: usize = 64 << 10;

/// Decompresses one chunk in any number of pieces, and checks its size.
pub struct Decompressor<'a> {
    codec: Codec,
    /// The compressed bytes. The first call of `fill` takes them to make `stream`.
    data: Option<BufReader<Box<dyn Read + 'a>>>,
    stream: Box<dyn Read + 'a>,
    made: usize,
    needed: usize,
    whole: usize,
}

impl<'a> Decompressor<'a> {
    /// `data` is read `input_bytes` at a time. It must decompress to at least `needed` bytes, and
    /// may be padded up to `whole` bytes. For JPEG, fax and WebP, `data` is already decoded.
    pub fn new(
        codec: Codec,
        data: impl Read + 'a,
        input_bytes: usize,
        needed: usize,
        whole: usize,
    ) -> Self {
        let data: Box<dyn Read> = Box::new(data);
        let (data, stream): (_, Box<dyn Read>) = match codec {
            Codec::None | Codec::Jpeg | Codec::Fax4 | Codec::WebP => (None, data),
            _ => (Some(BufReader::with_capacity(input_bytes, data)), Box::new(io::empty())),
        };
        Self { codec, data, stream, made: 0, needed, whole }
    }

    pub fn fill(&mut self, into: &mut [u8]) -> io::Result<()> {
        if let Some(mut data) = self.data.take() {
            let start = data.fill_buf()?;
            let is_all = into.len() == self.needed && start.len() != STREAMED_INPUT;
            if is_all && self.codec.decompress_at_once(start, into) {
                return Ok(());
            }
            self.stream = match self.codec {
                Codec::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(data)),
                Codec::Zstd => {
                    let mut decoder = zstd::Decoder::with_buffer(data)?;
                    decoder.window_log_max(30)?;
                    Box::new(decoder)
                }
                Codec::Lzw => Box::new(Lzw { decoder: lzw_decoder(start), data, has_ended: false }),
                _ => Box::new(PackBits { data, run: [0; 128], left: 0..0 }),
            };
        }
        let mut rest = into;
        while !rest.is_empty() {
            let count = self.stream.read(rest).map_err(|error| self.damaged(error))?;
            if count == 0 {
                refuse!(
                    "it is damaged: a strip or tile holds {} of {} bytes",
                    self.made,
                    self.needed
                );
            }
            (self.made, rest) = (self.made + count, &mut rest[count..]);
        }
        if self.made == self.needed { self.check_end() } else { Ok(()) }
    }

    /// Reads the padding, so that the decoder reaches the checksum and checks it.
    fn check_end(&mut self) -> io::Result<()> {
        let surplus = match self.codec {
            Codec::None | Codec::Jpeg | Codec::Fax4 | Codec::WebP => return Ok(()),
            // Some writers leave out the end code, so that the padding decodes to one more string.
            Codec::Lzw => 4096,
            _ => 0,
        };
        let most = (self.whole - self.needed + surplus) as u64;
        match io::copy(&mut self.stream.by_ref().take(most + 1), &mut io::sink()) {
            Ok(count) if count > most => {
                refuse!(
                    "it is damaged: a strip or tile expands to more than its {} bytes",
                    self.whole
                )
            }
            Err(error) if self.codec != Codec::Lzw => Err(self.damaged(error)),
            _ => Ok(()),
        }
    }

    fn damaged(&self, error: io::Error) -> io::Error {
        if error.raw_os_error().is_some() {
            return error;
        }
        let name = if self.codec == Codec::Lzw { "LZW".into() } else { self.codec.to_string() };
        refusal(format!("its {name} data is damaged or truncated: {error}"))
    }
}

/// Before TIFF 6, codes were packed from the low bit and widened one code later.
fn lzw_decoder(start: &[u8]) -> weezl::decode::Decoder {
    match start {
        [0, second, ..] if second & 1 == 1 => weezl::decode::Decoder::new(BitOrder::Lsb, 8),
        _ => weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8),
    }
}

struct Lzw<R> {
    data: R,
    decoder: weezl::decode::Decoder,
    has_ended: bool,
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended {
            let step = self.decoder.decode_bytes(self.data.fill_buf()?, into);
            self.data.consume(step.consumed_in);
            let is_stuck = step.consumed_in + step.consumed_out == 0;
            self.has_ended = match step.status {
                Ok(LzwStatus::Ok) => false,
                Ok(LzwStatus::NoProgress) => is_stuck,
                // A bad code after the last byte that is needed does no harm.
                Err(error) if step.consumed_out < into.len() => {
                    return Err(io::Error::other(error));
                }
                _ => true,
            };
            if step.consumed_out > 0 {
                return Ok(step.consumed_out);
            }
        }
        Ok(0)
    }
}

struct PackBits<R> {
    data: R,
    run: [u8; 128],
    /// The part of `run` that has not been read yet.
    left: Range<usize>,
}

impl<R: Read> PackBits<R> {
    fn next_run(&mut self) -> io::Result<usize> {
        let mut byte = [0];
        self.data.read_exact(&mut byte)?;
        match usize::from(byte[0]) {
            count @ 0..128 => self.data.read_exact(&mut self.run[..=count]).map(|()| count + 1),
            128 => Ok(0),
            count => {
                self.data.read_exact(&mut byte)?;
                self.run = [byte[0]; 128];
                Ok(257 - count)
            }
        }
    }
}

impl<R: Read> Read for PackBits<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.left.is_empty() {
            self.left = match self.next_run() {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
                length => 0..length?,
            };
        }
        let count = (&self.run[self.left.clone()]).read(into)?;
        self.left.start += count;
        Ok(count)
    }
}

/// The size of a chunk that holds an image, and what JPEG needs to read it.
pub struct ChunkShape<'a> {
    pub tables: &'a [u8],
    pub width: usize,
    pub most_rows: usize,
    pub samples: usize,
    pub is_ycbcr: bool,
}

pub fn decode_jpeg(data: &[u8], shape: &ChunkShape) -> io::Result<Vec<u8>> {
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
        let transform = if is_ycbcr { ColorTransform::YCbCr } else { ColorTransform::RGB };
        decoder.set_color_transform(transform);
    }
    decoder.decode().map_err(damaged)
}

pub fn code(compression: Compression) -> u64 {
    let method = match compression {
        Compression::Auto | Compression::None => Method::None,
        Compression::Lzw => Method::LZW,
        Compression::Deflate => Method::Deflate,
        Compression::Zstd => Method::ZSTD,
    };
    method.to_u16().into()
}

fn method_of(packing: Packing) -> Option<Compress> {
    match packing {
        Packing::None | Packing::Gzip(_) => None,
        Packing::Lzw => Some(Compress::Lzw),
        Packing::Deflate(level) => Some(Compress::Zlib(level)),
        Packing::Zstd(level) => Some(Compress::Zstd { level, has_checksum: false }),
    }
}

/// Returns roughly how much memory it takes to compress a strip of this size.
pub fn working_bytes(packing: Packing, strip_bytes: usize) -> usize {
    method_of(packing).map_or(strip_bytes, |method| method.working_bytes(strip_bytes))
}

pub fn compress(packing: Packing, strip: &[u8]) -> io::Result<Vec<u8>> {
    method_of(packing).map_or_else(|| Ok(strip.to_vec()), |method| method.apply(strip))
}
