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
/// The voxels that are summed up apart.
const CHUNK: usize = 4096;

/// What a pass counts.
#[derive(Default)]
pub struct Question {
    /// The voxels are whole numbers of this 8 or 16-bit type, though a mask may have made them f32.
    /// Then the one table has a count for each value from the type's least, and nothing else is
    /// asked.
    pub narrow: Option<SampleType>,
    /// How many leading digits of keys are known. For each of the prefixes, the next digit is
    /// counted.
    pub known_digits: usize,
    pub prefixes: Vec<u64>,
    /// Whether the first pass finds the mean and the squares, besides the count and the range.
    pub wants_moments: bool,
    /// The edges of equal bins. The last bin holds both its edges.
    pub edges: Vec<f64>,
    /// If given, the voxels are summed up as readings of it.
    pub ruler: Option<Ruler>,
}

/// Reads values as whole numbers from 0, whose sums do not depend on their order.
#[derive(Clone, Copy)]
pub struct Ruler {
    pub least: f64,
    /// A power of two.
    pub marks_per_unit: f64,
}

impl Ruler {
    /// The squares of all the readings of any volume fit in 128 bits.
    const BITS: i32 = 40;
    /// Readings are summed up in bins, by so many leading bits.
    const BIN_BITS: i32 = 12;

    pub fn over([least, greatest]: [f64; 2]) -> Self {
        // Half the range cannot overflow, and lies below 2 to this power.
        let power = ((greatest / 2.0 - least / 2.0).to_bits() >> 52) as i32 - 1022;
        let biased = (Self::BITS - 1 - power).min(1023) + 1023;
        Self { least, marks_per_unit: f64::from_bits((biased as u64) << 52) }
    }

    fn reading(self, value: f64) -> u64 {
        let marks = value * self.marks_per_unit - self.least * self.marks_per_unit;
        ((marks + 0.5) as i64).clamp(0, (1 << Self::BITS) - 1) as u64
    }

    pub fn value(self, reading: f64) -> f64 {
        (self.least * self.marks_per_unit + reading) / self.marks_per_unit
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub count: u64,
    pub mean: f64,
    /// The sum of the squared differences from the mean.
    pub squares: f64,
    pub range: Option<[f64; 2]>,
}

trait Voxel: Pod + PartialOrd + AsPrimitive<f64> {}

impl<T: Pod + PartialOrd + AsPrimitive<f64>> Voxel for T {}

/// Keeps several running totals, so that it vectorises.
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

impl Moments {
    fn of<T: Voxel>(values: &[T], wants_all: bool) -> Self {
        let Some(&first) = values.first() else { return Self::default() };
        let (lesser, greater) =
            (|a, b| if b < a { b } else { a }, |a, b| if b > a { b } else { a });
        let ends = [fold(values, first, |it| it, lesser), fold(values, first, |it| it, greater)];
        let mut found =
            Self { count: values.len() as u64, range: Some(ends.map(T::as_)), ..Self::default() };
        if wants_all {
            let (first, add) = (first.as_(), |a, b| a + b);
            found.mean =
                first + fold(values, 0.0, |it| it.as_() - first, add) / values.len() as f64;
            found.squares = fold(values, 0.0, |it| (it.as_() - found.mean).powi(2), add);
        }
        found
    }

    /// By the rule of Chan, Golub and LeVeque, which loses nothing to a large offset.
    pub fn joined(self, other: Self) -> Self {
        let (Some([least, greatest]), Some([low, high])) = (self.range, other.range) else {
            return if self.count > 0 { self } else { other };
        };
        let (count, step) = (self.count + other.count, other.mean - self.mean);
        let share = other.count as f64 / count as f64;
        Self {
            count,
            mean: self.mean + step * share,
            squares: self.squares + other.squares + step * step * share * self.count as f64,
            range: Some([least.min(low), greatest.max(high)]),
        }
    }
}

#[derive(Clone, Default)]
pub struct Answer {
    /// For each prefix, a count for each digit.
    pub tables: Vec<Vec<u64>>,
    pub bins: Vec<u64>,
    /// Of the ruler's readings, in rising bins.
    pub sums: Vec<Sums>,
    /// These two are found only in the first pass.
    pub moments: Moments,
    pub nans: u64,
}

impl Answer {
    fn take(&mut self, question: &Question, sample: SampleType, voxels: &[u8]) {
        use SampleType::*;
        self.tables.resize_with(question.prefixes.len(), || vec![0; 1 << DIGIT_BITS]);
        self.bins.resize(question.edges.len().saturating_sub(1), 0);
        self.sums.resize(question.ruler.map_or(0, |_| 1 << Ruler::BIN_BITS), Sums::default());
        match (sample, question.narrow) {
            (U8, _) => self.take_narrow(voxels.iter().map(|&it| it.into())),
            (I8, _) => self.take_narrow(voxels.iter().map(|&it| (it ^ 0x80).into())),
            (U16, _) => self.take_narrow(cast_slice(voxels).iter().copied()),
            (I16, _) => self.take_narrow(cast_slice(voxels).iter().map(|it: &u16| it ^ 0x8000)),
            (_, Some(own)) => {
                let least = own.integer_range().map_or(0.0, |(least, _)| least as f32);
                let inside = cast_slice(voxels).iter().filter(|it: &&f32| it.is_finite());
                self.take_narrow(inside.map(|value| (value - least) as u16));
            }
            (U32, _) => self.take_wide::<u32, u32>(question, sample, voxels),
            (I32, _) => self.take_wide::<i32, u32>(question, sample, voxels),
            (F32, _) => self.take_wide::<f32, u32>(question, sample, voxels),
            (U64, _) => self.take_wide::<u64, u64>(question, sample, voxels),
            (I64, _) => self.take_wide::<i64, u64>(question, sample, voxels),
            (F64, _) => self.take_wide::<f64, u64>(question, sample, voxels),
        }
    }

    fn take_narrow(&mut self, keys: impl Iterator<Item = u16>) {
        let table = &mut self.tables[0][..1 << DIGIT_BITS];
        keys.for_each(|key| table[usize::from(key)] += 1);
    }

    fn take_wide<T: Voxel, K: Word>(
        &mut self,
        question: &Question,
        sample: SampleType,
        voxels: &[u8],
    ) {
        let Question { known_digits, prefixes, edges, .. } = question;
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
                self.moments = self.moments.joined(Moments::of(values, question.wants_moments));
            }
            for (&prefix, table) in prefixes.iter().zip(&mut self.tables) {
                let digits = cast_slice(values).iter().map(|&raw| order.key(raw).into() >> shift);
                digits
                    .filter(|it| it >> DIGIT_BITS == prefix)
                    .for_each(|it| table[usize::from(it as u16)] += 1);
            }
            if let Some(ruler) = question.ruler {
                for reading in values.iter().map(|it| ruler.reading(it.as_())) {
                    let bin = &mut self.sums[(reading >> (Ruler::BITS - Ruler::BIN_BITS)) as usize];
                    *bin = bin.joined(Sums::of(reading, 1));
                }
            }
            if let [first, .., last] = edges[..] {
                let (most, per_unit) =
                    (self.bins.len() - 1, self.bins.len() as f64 / (last - first));
                for value in values.iter().map(|it| it.as_()) {
                    // The edges are rounded, and decide.
                    let bin = (((value - first) * per_unit) as u32 as usize).min(most);
                    let bin = bin - usize::from(bin > 0 && value < edges[bin]);
                    self.bins[bin + usize::from(bin < most && value >= edges[bin + 1])] += 1;
                }
            }
        }
    }
}

pub struct Tally<'a> {
    question: &'a Question,
    sample: SampleType,
    lanes: Vec<Answer>,
}

impl<'a> Tally<'a> {
    pub fn new(question: &'a Question, sample: SampleType) -> Self {
        Self { question, sample, lanes: vec![Answer::default(); MOST_LANES] }
    }

    pub fn answer(mut self) -> Answer {
        let mut total = self.lanes.swap_remove(0);
        let add =
            |to: &mut Vec<u64>, more: &Vec<u64>| to.iter_mut().zip(more).for_each(|(a, b)| *a += b);
        for lane in &self.lanes {
            total.tables.iter_mut().zip(&lane.tables).for_each(|(to, more)| add(to, more));
            add(&mut total.bins, &lane.bins);
            total.sums.iter_mut().zip(&lane.sums).for_each(|(to, more)| *to = to.joined(*more));
            (total.moments, total.nans) =
                (total.moments.joined(lane.moments), total.nans + lane.nans);
        }
        total
    }
}

impl Sink for &mut Tally<'_> {
    fn write(&mut self, _volume: usize, _region: &Region, voxels: &[u8]) -> Result<()> {
        const LEAST_SHARE: usize = 256 << 10;
        let Tally { question, sample, lanes } = self;
        let share = voxels.len().div_ceil(MOST_LANES.min(rayon::current_num_threads()));
        let shares = voxels.par_chunks(share.next_multiple_of(LEAST_SHARE));
        lanes
            .par_iter_mut()
            .zip(shares)
            .for_each(|(lane, part)| lane.take(question, *sample, part));
        Ok(())
    }
}
