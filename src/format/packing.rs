//! How an output is compressed, and how hard.

use super::header::Compression;
use crate::message::{JobOption, Message, message};

/// The method by which an output is compressed, and a valid level if the method has levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    None,
    Lzw,
    Deflate(i32),
    Zstd(i32),
    /// The whole file is gzipped.
    Gzip(i32),
}

impl Packing {
    /// Chooses the default level. On scans, higher levels take several times as long, and save
    /// little.
    pub fn new(compression: Compression, is_gzip: bool) -> Self {
        match compression {
            Compression::Auto | Compression::None if is_gzip => Self::Gzip(1),
            Compression::Auto | Compression::None => Self::None,
            Compression::Lzw => Self::Lzw,
            Compression::Deflate => Self::Deflate(1),
            Compression::Zstd => Self::Zstd(1),
        }
    }

    /// Returns the same method at another level, or the reason why it has no such level.
    pub fn at_level(self, level: i32) -> Result<Self, Message> {
        let methods = [("deflate", 12), ("zstd", 22), ("gzip", 9)];
        let span = |(name, highest): (&str, i32)| format!("1 to {highest} for {name}");
        let ([deflate, zstd, gzip], option) = (methods, JobOption::CompressLevel);
        let no_levels = |cause: &str| {
            let [deflate, zstd, gzip] = methods.map(span);
            Err(message!("{cause}; ", option, " is {deflate}, {zstd} and {gzip}"))
        };
        let (packing, method @ (_, highest)) = match self {
            Self::Deflate(_) => (Self::Deflate(level), deflate),
            Self::Zstd(_) => (Self::Zstd(level), zstd),
            Self::Gzip(_) => (Self::Gzip(level), gzip),
            Self::Lzw => return no_levels("LZW has no levels"),
            Self::None => return no_levels("the output is not compressed"),
        };
        match (1..=highest).contains(&level) {
            true => Ok(packing),
            false => Err(message!(option, " is ", span(method), ", not {level}")),
        }
    }

    /// Returns the compression inside the file, which does not include gzip around it.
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
