//! How an output is compressed, and how hard.

use std::{ops::RangeInclusive, path::Path};

use super::{Format, entry::ending::has_ending, header::Compression};

/// The method of an output, with a level in its range where it has levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    None,
    Lzw,
    Deflate(i32),
    Zstd(i32),
    /// Of the whole file.
    Gzip(i32),
}

impl Packing {
    /// At the default level. On scans, higher ones take several times as long for a few per cent.
    pub fn new(compression: Compression, is_gzip: bool) -> Self {
        match compression {
            Compression::None if is_gzip => Self::Gzip(1),
            Compression::None => Self::None,
            Compression::Lzw => Self::Lzw,
            Compression::Deflate => Self::Deflate(1),
            Compression::Zstd => Self::Zstd(3),
        }
    }

    /// That of an output in a batch, as far as its name tells.
    pub fn in_batch(output: &Path, compression: Compression) -> Self {
        let takes_it = Format::named_by(output).is_none_or(|it| it.0.profile().takes_compression);
        let is_gzip = has_ending(output, ".gz");
        Self::new(if takes_it && !is_gzip { compression } else { Compression::None }, is_gzip)
    }

    /// The same method at the level that the user asks for, or why it has no such level.
    pub fn at_level(self, level: i32) -> Result<Self, String> {
        const LEVELS: [(&str, RangeInclusive<i32>); 3] =
            [("deflate", 1..=12), ("zstd", 1..=22), ("gzip", 1..=9)];
        let span = |(name, levels): &(&str, RangeInclusive<i32>)| {
            format!("{} to {} for {name}", levels.start(), levels.end())
        };
        let [deflate, zstd, gzip] = &LEVELS;
        let (packing, levels) = match self {
            Self::Deflate(_) => (Self::Deflate(level), deflate),
            Self::Zstd(_) => (Self::Zstd(level), zstd),
            Self::Gzip(_) => (Self::Gzip(level), gzip),
            Self::None | Self::Lzw => {
                let cause = if self == Self::Lzw {
                    "LZW has no levels"
                } else {
                    "the output is not compressed"
                };
                let [deflate, zstd, gzip] = LEVELS.each_ref().map(span);
                return Err(format!("{cause}; --compress-level is {deflate}, {zstd} and {gzip}"));
            }
        };
        match levels.1.contains(&level) {
            true => Ok(packing),
            false => Err(format!("--compress-level is {}, not {level}", span(levels))),
        }
    }

    /// That of a TIFF's strips.
    pub fn compression(self) -> Compression {
        match self {
            Self::None | Self::Gzip(_) => Compression::None,
            Self::Lzw => Compression::Lzw,
            Self::Deflate(_) => Compression::Deflate,
            Self::Zstd(_) => Compression::Zstd,
        }
    }

    pub fn has_levels(self) -> bool {
        !matches!(self, Self::None | Self::Lzw)
    }

    pub fn gzip_level(self) -> Option<i32> {
        if let Self::Gzip(level) = self { Some(level) } else { None }
    }
}
