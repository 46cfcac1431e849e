//! Work on a buffer of samples whose type is known only at run time.

use bytemuck::{Pod, pod_read_unaligned};
use num_traits::AsPrimitive;

use super::SampleType;

/// Evaluates `$body` with `$T` as the Rust type of a [`SampleType`].
macro_rules! with_type {
    ($sample:expr, $T:ident => $body:expr) => {
        $crate::volume::with_type!(@ $sample, $T, $body,
            U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64)
    };
    (@ $sample:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $sample {
            $($crate::volume::SampleType::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_type;

/// Returns the least and the greatest finite sample, if there is one.
pub fn finite_range(samples: &[u8], sample: SampleType) -> Option<[f64; 2]> {
    fn typed<T: Pod + PartialOrd + AsPrimitive<f64>>(samples: &[u8]) -> Option<[f64; 2]> {
        let values = samples.chunks_exact(size_of::<T>()).map(pod_read_unaligned::<T>);
        let mut finite = values.filter(|it| it.as_().is_finite());
        let first = finite.next()?;
        let widen = |[low, high]: [T; 2], it| {
            [if it < low { it } else { low }, if it > high { it } else { high }]
        };
        // Adding 0 turns -0 into 0, so the result does not depend on which came first.
        Some(finite.fold([first; 2], widen).map(|it| it.as_() + 0.0))
    }
    with_type!(sample, T => typed::<T>(samples))
}
