//! What needs all of a volume: levels, the noise, objects, and the other operations that are passes of their own.

/// Evaluates `$body` with `$W` as the unsigned integer that is as wide as a [`SampleType`].
macro_rules! with_word {
    ($sample:expr, $W:ident => $body:expr) => {
        with_word!(@ $sample, $W, $body, 1 u8, 2 u16, 4 u32, _ u64)
    };
    (@ $sample:expr, $W:ident, $body:expr, $($bytes:tt $type:ty),*) => {
        match $sample.bytes() {
            $($bytes => {
                type $W = $type;
                $body
            })*
        }
    };
}

pub mod levels;
pub mod noise;
pub mod objects;
pub mod project;
pub mod resample;
#[cfg(test)]
mod tests;

use bytemuck::cast_slice;

use crate::{
    backend::cpu::{
        floats::{Float, write_numbers, write_row},
        simd::{InstructionSet, dispatch},
    },
    error::Error,
    message::{JobOption, usage},
    text::byte_size,
    volume::{SampleType, with_type},
};

/// Allocates this many bytes, aligned for any sample.
fn buffer(bytes: usize) -> Vec<u64> {
    vec![0; bytes.div_ceil(8)]
}

fn lack_of_memory(name: &str, needed: usize, budget: usize) -> Error {
    let (more, needed) =
        ((2 * needed.saturating_sub(budget)).div_ceil(1 << 20).max(1), byte_size(needed));
    usage!(
        "{name} needs at least {needed} of memory, and may take half of what is free; raise ",
        JobOption::Memory,
        " by {more}M"
    )
}

fn widen<F: Float>(isa: InstructionSet, sample: SampleType, row: &[u8], into: &mut [F]) {
    dispatch!(isa, _ => with_type!(sample, T => {
        for (value, &sample) in into.iter_mut().zip(cast_slice::<u8, T>(row)) {
            *value = F::cast(sample);
        }
    }))
}

/// Copies samples as [`SampleType::cast`] would. Returns how many were clipped.
fn convert(
    isa: InstructionSet,
    from: SampleType,
    row: &[u8],
    to: SampleType,
    into: &mut [u8],
) -> u64 {
    const RUN: usize = 256;
    if from == to {
        into.copy_from_slice(row);
        return 0;
    }
    if from.bytes() == 8 && !from.is_float() {
        return write_numbers((0..row.len() / 8).map(|x| from.decode(from.load(row, x))), to, into);
    }
    let mut values = [0.0_f64; RUN];
    let runs = row.chunks(RUN * from.bytes()).zip(into.chunks_mut(RUN * to.bytes()));
    runs.fold(0, |clipped, (row, into)| {
        widen(isa, from, row, &mut values);
        clipped + write_row(isa, &values, to, into)
    })
}
