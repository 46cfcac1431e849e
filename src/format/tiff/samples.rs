//! Turns decompressed rows into native samples: undoes predictors, and widens packed bits and half
//! floats.

use tiff::tags::Predictor;

use crate::format::io::{byte_order::ByteOrder, compression::widen_f16};

/// How the rows of a strip or tile are stored.
#[derive(Clone, Copy)]
pub struct RowFormat {
    pub samples: usize,
    pub samples_per_pixel: usize,
    pub bits: usize,
    pub is_half_float: bool,
    pub order: ByteOrder,
    pub predictor: Predictor,
}

impl RowFormat {
    /// Returns the bytes of a stored row. Each row begins at a new byte.
    pub fn stored_bytes(&self) -> usize {
        (self.samples * self.bits).div_ceil(8)
    }

    pub fn decoded_bytes(&self) -> usize {
        self.samples * if self.is_half_float { 4 } else { self.bits.div_ceil(8) }
    }

    pub fn is_packed(&self) -> bool {
        !self.bits.is_multiple_of(8)
    }

    pub fn needs_widening(&self) -> bool {
        self.is_packed() || self.is_half_float
    }

    /// Undoes the byte order and the predictor.
    pub fn restore(&self, rows: &mut [u8]) {
        if self.is_packed() {
            return;
        }
        let width = self.bits / 8;
        if self.predictor != Predictor::FloatingPoint {
            self.order.convert(ByteOrder::NATIVE, rows, width);
        }
        let mut planes = Vec::new();
        for row in rows.chunks_exact_mut(self.stored_bytes()) {
            match self.predictor {
                Predictor::Horizontal => accumulate(row, width, self.samples_per_pixel),
                Predictor::FloatingPoint => {
                    accumulate(row, 1, self.samples_per_pixel);
                    planes.clear();
                    planes.extend_from_slice(row);
                    // The row holds every sample's highest byte, then every next one.
                    for (byte, plane) in planes.chunks_exact(self.samples).enumerate() {
                        let places = row[byte..].iter_mut().step_by(width);
                        places.zip(plane).for_each(|(to, from)| *to = *from);
                    }
                    ByteOrder::Big.convert(ByteOrder::NATIVE, row, width);
                }
                _ => return,
            }
        }
    }

    pub fn widen(&self, stored: &[u8], into: &mut [u8]) {
        if self.is_half_float {
            return widen_f16(stored, into);
        }
        let rows = stored.chunks_exact(self.stored_bytes());
        for (row, into) in rows.zip(into.chunks_exact_mut(self.decoded_bytes())) {
            let (mut bytes, mut pending, mut pending_bits) = (row.iter(), 0_u32, 0);
            for sample in into.chunks_exact_mut(self.bits.div_ceil(8)) {
                while pending_bits < self.bits {
                    pending = pending << 8 | u32::from(*bytes.next().unwrap_or(&0));
                    pending_bits += 8;
                }
                pending_bits -= self.bits;
                let value = pending >> pending_bits & ((1 << self.bits) - 1);
                ByteOrder::NATIVE.put(value.into(), sample);
            }
        }
    }
}

/// Adds to each sample the one `distance` before it.
fn accumulate(row: &mut [u8], width: usize, distance: usize) {
    macro_rules! sums {
        ($word:ty) => {
            for first in 0..distance {
                let mut sum: $word = 0;
                for sample in row.as_chunks_mut().0[first..].iter_mut().step_by(distance) {
                    sum = sum.wrapping_add(<$word>::from_ne_bytes(*sample));
                    *sample = sum.to_ne_bytes();
                }
            }
        };
    }
    match width {
        1 => sums!(u8),
        2 => sums!(u16),
        4 => sums!(u32),
        _ => sums!(u64),
    }
}
