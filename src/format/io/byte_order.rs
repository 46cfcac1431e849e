//! Numbers and samples in either byte order.

use serde::{Deserialize, Serialize};

/// The order of the bytes in a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ByteOrder {
    /// The least significant byte comes first.
    #[default]
    Little,
    /// The most significant byte comes first.
    Big,
}

impl ByteOrder {
    pub(crate) const NATIVE: Self =
        if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Reads an unsigned number of up to eight bytes.
    pub(crate) fn unsigned(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
        }
    }

    /// Stores as many low bytes of `number` as fit.
    pub(crate) fn put(self, number: u64, into: &mut [u8]) {
        into.copy_from_slice(&number.to_le_bytes()[..into.len()]);
        if self == Self::Big {
            into.reverse();
        }
    }

    /// Turns samples of `width` bytes from this order into `other`, or back.
    pub(crate) fn convert(self, other: Self, samples: &mut [u8], width: usize) {
        macro_rules! swap {
            ($word:ty) => {
                for sample in samples.as_chunks_mut().0 {
                    *sample = <$word>::from_ne_bytes(*sample).swap_bytes().to_ne_bytes();
                }
            };
        }
        match width {
            _ if self == other => {}
            2 => swap!(u16),
            4 => swap!(u32),
            8 => swap!(u64),
            _ => {}
        }
    }
}
