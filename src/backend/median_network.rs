//! A selection network for the median of 27 values. It takes 178 minima and maxima, where a pruned
//! merge sort takes over 200. Its first 49 comparisons order the values along the edges of
//! hypercubes, as Green's sorting network does; a random search found the rest.

pub const TAPS: usize = 27;
/// The index at which the network leaves the median.
pub const RANK: usize = 13;

/// Calls `$order!(i, j)` for each comparison in turn. That call must leave the lesser value at `i`.
/// This is a macro so that the values stay in registers.
macro_rules! for_each_comparison {
    ($order:ident) => {
        for_each_comparison!(@pairs $order:
            0 1, 2 3, 0 2, 1 3, 4 5, 6 7, 4 6, 5 7, 0 4, 1 5, 2 6, 3 7, 8 9, 10 11, 8 10, 9 11,
            12 13, 14 15, 12 14, 13 15, 8 12, 9 13, 10 14, 11 15, 0 8, 1 9, 2 10, 3 11, 4 12,
            5 13, 6 14, 7 15, 16 17, 18 19, 16 18, 17 19, 20 21, 22 23, 20 22, 21 23, 16 20,
            17 21, 18 22, 19 23, 24 25, 24 26, 16 24, 17 25, 18 26, 10 22, 3 25, 8 17, 10 24,
            9 18, 5 24, 4 9, 19 24, 2 21, 3 9, 1 10, 18 21, 5 16, 25 26, 11 24, 10 20, 13 23,
            12 19, 8 16, 7 25, 9 17, 6 18, 18 19, 13 22, 17 22, 16 20, 21 25, 17 20, 6 17, 9 16,
            12 17, 16 17, 11 19, 14 20, 13 14, 17 26, 7 11, 17 18, 3 10, 13 17, 18 21, 11 18,
            11 14, 7 11, 2 16, 12 16, 11 17, 7 13, 10 16, 11 13, 6 16, 13 16, 11 13,
        )
    };
    (@pairs $order:ident: $($i:literal $j:literal,)*) => {{ $($order!($i, $j);)* }};
}
pub(super) use for_each_comparison;

pub fn comparisons() -> Vec<(usize, usize)> {
    let mut pairs = Vec::with_capacity(128);
    macro_rules! list {
        ($i:literal, $j:literal) => {
            pairs.extend([($i, $j)])
        };
    }
    for_each_comparison!(list);
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// By the zero-one principle, a network that is right for all zeros and ones is right for any
    /// values.
    #[test]
    fn it_finds_the_median_of_every_row_of_bits() {
        // A word holds one bit of 64 rows, which differ in their first six places.
        let varying: [u64; 6] =
            std::array::from_fn(|place| (0..64).map(|row| (row >> place & 1) << row).sum());
        let at_least: [u64; 8] = std::array::from_fn(|ones| {
            (0..64u64).map(|row| u64::from(row.count_ones() >= ones as u32) << row).sum()
        });
        for others in 0..1u32 << (TAPS - 6) {
            let mut values = [0; TAPS];
            values[..6].copy_from_slice(&varying);
            (6..TAPS).for_each(|place| {
                values[place] = u64::from(others >> (place - 6) & 1).wrapping_neg()
            });
            macro_rules! order {
                ($i:literal, $j:literal) => {
                    (values[$i], values[$j]) = (values[$i] & values[$j], values[$i] | values[$j])
                };
            }
            for_each_comparison!(order);
            let lacking = (RANK + 1).saturating_sub(others.count_ones() as usize);
            assert_eq!(values[RANK], at_least[lacking.min(7)]);
        }
    }
}
