//! One pass's counts of the finite voxels that stream past.

use bytemuck::{Pod, cast_slice};
use num_traits::AsPrimitive;
use rayon::prelude::*;

use crate::{
    error::Result,
    volume::{KeyOrder, Region, SampleType, Sink, Word},
};

/// The bits of a key that one pass settles.
pub const DIGIT_BITS: usize = 16;
/// More threads would outrun any reader, and each has its own tables.
const MOST_LANES: usize = 8;
/// Voxels are taken in chunks of this many, which stay in the cache.
const CHUNK: usize = 4096;

/// What a pass counts.
#[derive(Default)]
pub struct TallyPlan {
    /// Set if the voxels are whole numbers of this 8 or 16-bit type, even if a mask has made them
    /// f32. Then there is one table, with a count for each value from the type's least on, and
    /// nothing else is counted.
    pub narrow: Option<SampleType>,
    /// How many leading digits of keys are known. For each of the prefixes, the next digit is
    /// counted.
    pub known_digits: usize,
    pub prefixes: Vec<u64>,
    /// The edges of equal bins. The last bin holds both its edges.
    pub edges: Vec<f64>,
    /// If a ruler is given, the voxels are read with it, and the readings are summed up.
    pub ruler: Option<Ruler>,
}

/// A power of two. It is kept as two factors, as it may be too large for one float.
#[derive(Clone, Copy)]
pub struct Gain([f64; 2]);

impl Gain {
    const ONE: Self = Self([1.0; 2]);

    /// The greatest gain that keeps `bound` below 2 to the power of `bits`.
    fn fitting(bound: f64, bits: i32) -> Self {
        let power = match (bound.to_bits() >> 52) as i32 {
            0 => 64 - bound.to_bits().leading_zeros() as i32 - 1074,
            biased => biased - 1022,
        };
        let half = (bits - power) / 2;
        Self([half, bits - power - half].map(|it| f64::from_bits(((it + 1023) as u64) << 52)))
    }

    fn apply(self, value: f64) -> f64 {
        value * self.0[0] * self.0[1]
    }

    pub fn undo(self, value: f64) -> f64 {
        value / self.0[0] / self.0[1]
    }
}

/// Maps values to whole numbers from 0, called readings. Unlike sums of floats, their sums do not
/// depend on the order.
#[derive(Clone, Copy)]
pub struct Ruler {
    least: f64,
    /// The readings in one unit of the values.
    pub gain: Gain,
    /// The gain of [`Totals::sum`]. Readings are too coarse for a mean that is far smaller than the
    /// range.
    pub sum_gain: Gain,
}

impl Ruler {
    /// The squares of all the readings of any volume fit in 128 bits.
    const BITS: i32 = 40;
    /// Readings are summed up in bins, by so many leading bits.
    const BIN_BITS: i32 = 12;

    pub fn over([least, greatest]: [f64; 2]) -> Self {
        // Half the range cannot overflow.
        let gain = Gain::fitting(greatest / 2.0 - least / 2.0, Self::BITS - 1);
        Self { least, gain, sum_gain: Gain::fitting(least.abs().max(greatest.abs()), 63) }
    }

    /// A ruler with one reading for each whole number from `least` on.
    pub fn counting_from(least: f64) -> Self {
        Self { least, gain: Gain::ONE, sum_gain: Gain::ONE }
    }

    fn reading(self, value: f64) -> u64 {
        let marks = self.gain.apply(value) - self.gain.apply(self.least);
        ((marks + 0.5) as i64).clamp(0, (1 << Self::BITS) - 1) as u64
    }

    pub fn value(self, reading: f64) -> f64 {
        self.gain.undo(self.gain.apply(self.least) + reading)
    }
}

/// The exact sums of some whole numbers.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub count: u64,
    sum: u128,
    squares: u128,
}

impl Sums {
    pub fn of(value: u64, count: u64) -> Self {
        let sum = u128::from(value) * u128::from(count);
        Self { count, sum, squares: sum * u128::from(value) }
    }

    pub fn joined(self, Self { count, sum, squares }: Self) -> Self {
        Self { count: self.count + count, sum: self.sum + sum, squares: self.squares + squares }
    }

    pub fn without(self, Self { count, sum, squares }: Self) -> Self {
        Self { count: self.count - count, sum: self.sum - sum, squares: self.squares - squares }
    }

    pub fn mean(self) -> f64 {
        self.sum as f64 / self.count as f64
    }

    pub fn deviation(self) -> f64 {
        // The squares are taken about the whole part of the mean, so that nothing cancels.
        let count = u128::from(self.count.max(1));
        let (whole, rest) = (self.sum / count, self.sum % count);
        let squares = (self.squares - whole * (self.sum + rest)) as f64;
        (squares / count as f64 - (rest as f64 / count as f64).powi(2)).max(0.0).sqrt()
    }
}

trait Voxel: Pod + PartialOrd + AsPrimitive<f64> {}

impl<T: Pod + PartialOrd + AsPrimitive<f64>> Voxel for T {}

/// Folds values with several running totals, so that the loop vectorises.
fn fold<T: Copy, U: Copy>(
    values: &[T],
    start: U,
    term: impl Fn(T) -> U,
    join: impl Fn(U, U) -> U,
) -> U {
    let (mut totals, (chunks, rest)) = ([start; 16], values.as_chunks::<16>());
    for chunk in chunks {
        totals = std::array::from_fn(|lane| join(totals[lane], term(chunk[lane])));
    }
    totals.into_iter().chain(rest.iter().map(|&it| term(it))).fold(start, join)
}

/// The least and the greatest of some values.
fn range_of<T: Voxel>(values: &[T]) -> Option<[f64; 2]> {
    let first = *values.first()?;
    let least = fold(values, first, |it| it, |a, b| if b < a { b } else { a });
    let greatest = fold(values, first, |it| it, |a, b| if b > a { b } else { a });
    Some([least.as_(), greatest.as_()])
}

fn hull(first: Option<[f64; 2]>, second: Option<[f64; 2]>) -> Option<[f64; 2]> {
    first.into_iter().chain(second).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// What a pass has counted.
#[derive(Clone, Default)]
pub struct Totals {
    /// For each prefix, a count for each digit.
    pub tables: Vec<Vec<u64>>,
    pub bins: Vec<u64>,
    /// The sums of the ruler's readings, in ascending bins.
    pub sums: Vec<Sums>,
    /// The sum of the voxels, each times the ruler's `sum_gain`.
    pub sum: i128,
    /// The finite voxels and their range. Narrow types leave both to be read from the table.
    pub count: u64,
    pub range: Option<[f64; 2]>,
    pub nans: u64,
    /// The voxels that are 0, unless the type is narrow.
    pub zeros: u64,
}

impl Totals {
    fn take(&mut self, plan: &TallyPlan, sample: SampleType, voxels: &[u8]) {
        use SampleType::*;
        self.tables.resize_with(plan.prefixes.len(), || vec![0; 1 << DIGIT_BITS]);
        self.bins.resize(plan.edges.len().saturating_sub(1), 0);
        self.sums.resize(plan.ruler.map_or(0, |_| 1 << Ruler::BIN_BITS), Sums::default());
        match (sample, plan.narrow) {
            (U8, _) => self.take_narrow(voxels.iter().map(|&it| it.into())),
            (I8, _) => self.take_narrow(voxels.iter().map(|&it| (it ^ 0x80).into())),
            (U16, _) => self.take_narrow(cast_slice(voxels).iter().copied()),
            (I16, _) => self.take_narrow(cast_slice(voxels).iter().map(|it: &u16| it ^ 0x8000)),
            (_, Some(own)) => {
                let least = own.integer_range().map_or(0.0, |(least, _)| least as f32);
                let inside = cast_slice(voxels).iter().filter(|it: &&f32| it.is_finite());
                self.take_narrow(inside.map(|value| (value - least) as u16));
            }
            (U32, _) => self.take_wide::<u32, u32>(plan, sample, voxels),
            (I32, _) => self.take_wide::<i32, u32>(plan, sample, voxels),
            (F32, _) => self.take_wide::<f32, u32>(plan, sample, voxels),
            (U64, _) => self.take_wide::<u64, u64>(plan, sample, voxels),
            (I64, _) => self.take_wide::<i64, u64>(plan, sample, voxels),
            (F64, _) => self.take_wide::<f64, u64>(plan, sample, voxels),
        }
    }

    fn take_narrow(&mut self, keys: impl Iterator<Item = u16>) {
        let table = &mut self.tables[0][..1 << DIGIT_BITS];
        keys.for_each(|key| table[usize::from(key)] += 1);
    }

    fn take_wide<T: Voxel, K: Word>(
        &mut self,
        plan: &TallyPlan,
        sample: SampleType,
        voxels: &[u8],
    ) {
        let TallyPlan { known_digits, prefixes, edges, .. } = plan;
        let (order, shift) =
            (KeyOrder::<K>::of(sample), sample.bits() - (known_digits + 1) * DIGIT_BITS);
        let mut finite = Vec::new();
        for mut values in cast_slice::<u8, T>(voxels).chunks(CHUNK) {
            if fold(values, 0.0, |it| it.as_() * 0.0, |a, b| a + b) != 0.0 {
                self.nans += values.iter().filter(|it| it.as_().is_nan()).count() as u64;
                finite.clear();
                finite.extend(values.iter().filter(|it| it.as_().is_finite()));
                values = &finite;
            }
            if *known_digits == 0 {
                self.count += values.len() as u64;
                self.range = hull(self.range, range_of(values));
                let is_zero = |it: T| u32::from(it == T::zeroed());
                self.zeros += u64::from(fold(values, 0, is_zero, |a, b| a + b));
            }
            for (&prefix, table) in prefixes.iter().zip(&mut self.tables) {
                let digits = cast_slice(values).iter().map(|&raw| order.key(raw).into() >> shift);
                digits
                    .filter(|it| it >> DIGIT_BITS == prefix)
                    .for_each(|it| table[usize::from(it as u16)] += 1);
            }
            if let Some(ruler) = plan.ruler {
                let terms = values.iter().map(|it| ruler.sum_gain.apply(it.as_()) as i64);
                self.sum += terms.map(i128::from).sum::<i128>();
                for reading in values.iter().map(|it| ruler.reading(it.as_())) {
                    let bin = &mut self.sums[(reading >> (Ruler::BITS - Ruler::BIN_BITS)) as usize];
                    *bin = bin.joined(Sums::of(reading, 1));
                }
            }
            if let [first, .., last] = edges[..] {
                let (most, per_unit) =
                    (self.bins.len() - 1, self.bins.len() as f64 / (last - first));
                for value in values.iter().map(|it| it.as_()) {
                    // The edges are rounded, so the bin that was computed may be off by one.
                    let bin = (((value - first) * per_unit) as u32 as usize).min(most);
                    let bin = bin - usize::from(bin > 0 && value < edges[bin]);
                    self.bins[bin + usize::from(bin < most && value >= edges[bin + 1])] += 1;
                }
            }
        }
    }
}

pub struct Tally<'a> {
    plan: &'a TallyPlan,
    sample: SampleType,
    lanes: Vec<Totals>,
}

impl<'a> Tally<'a> {
    pub fn new(plan: &'a TallyPlan, sample: SampleType) -> Self {
        Self { plan, sample, lanes: vec![Totals::default(); MOST_LANES] }
    }

    pub fn totals(mut self) -> Totals {
        let mut total = self.lanes.swap_remove(0);
        let add =
            |to: &mut Vec<u64>, more: &Vec<u64>| to.iter_mut().zip(more).for_each(|(a, b)| *a += b);
        for lane in &self.lanes {
            total.tables.iter_mut().zip(&lane.tables).for_each(|(to, more)| add(to, more));
            add(&mut total.bins, &lane.bins);
            total.sums.iter_mut().zip(&lane.sums).for_each(|(to, more)| *to = to.joined(*more));
            (total.count, total.nans) = (total.count + lane.count, total.nans + lane.nans);
            (total.sum, total.zeros) = (total.sum + lane.sum, total.zeros + lane.zeros);
            total.range = hull(total.range, lane.range);
        }
        total
    }
}

impl Sink for Tally<'_> {
    fn write(&mut self, _volume: usize, _region: &Region, voxels: &[u8]) -> Result<()> {
        const LEAST_SHARE: usize = 256 << 10;
        let Tally { plan, sample, lanes } = self;
        let share = voxels.len().div_ceil(MOST_LANES.min(rayon::current_num_threads()));
        let shares = voxels.par_chunks(share.next_multiple_of(LEAST_SHARE));
        lanes.par_iter_mut().zip(shares).for_each(|(lane, part)| lane.take(plan, *sample, part));
        Ok(())
    }
}
