//! Measures levels. Percentiles are exact, by radix selection: each pass settles 16 bits.

mod histogram;
mod tally;

use histogram::{li, numbered, otsu, three_classes, triangle};
pub use tally::Tally;
use tally::{DIGIT_BITS, Ruler, Sums, TallyPlan};

use crate::{
    error::Result,
    graph::level::Level,
    volume::{KeyOrder, SampleType},
};

/// The bins of Otsu's and the triangle method, except for 8 and 16-bit integers.
const BINS: usize = 256;

/// The distribution of the finite voxels of one channel.
pub struct Distribution {
    pub count: u64,
    pub nans: u64,
    pub zeros: u64,
    /// The sum, the mean and the standard deviation, if a level needed the mean.
    pub sum: f64,
    pub mean: f64,
    pub deviation: f64,
    /// The value of each level that was asked for. It is NaN if there is no voxel.
    pub levels: Vec<f64>,
    /// The centre and count of each bin, if a level needed them.
    pub histogram: Vec<(f64, u64)>,
}

pub fn is_narrow(sample: SampleType) -> bool {
    sample.bits() <= DIGIT_BITS
}

fn needs_bins(level: &Level) -> bool {
    level.splits_histogram() && !needs_sums(level)
}

fn needs_sums(level: &Level) -> bool {
    matches!(level, Level::Li | Level::Mean | Level::MeanPlusSd(_))
}

fn needs_digits(level: &Level) -> bool {
    matches!(level, Level::Percentile(_))
}

impl Distribution {
    /// The most passes that `measure` makes.
    pub fn passes(own: SampleType, sample: SampleType, levels: &[Level]) -> usize {
        let of_level = |level| match level {
            _ if is_narrow(own) => 1,
            level if needs_digits(level) => sample.bits() / DIGIT_BITS,
            level => 1 + usize::from(needs_bins(level) || needs_sums(level)),
        };
        levels.iter().map(of_level).max().unwrap_or(1)
    }

    /// Measures voxels of type `sample`, which were of type `own` before a mask made them floats.
    /// `pass` writes all of them to the tally.
    pub fn measure(
        own: SampleType,
        sample: SampleType,
        levels: &[Level],
        mut pass: impl FnMut(&mut Tally) -> Result<()>,
    ) -> Result<Self> {
        let mut count_by = |plan: &TallyPlan| {
            let mut tally = Tally::new(plan, sample);
            pass(&mut tally).map(|()| tally.totals())
        };
        let narrow = is_narrow(own).then_some(own);
        let counts_digits = narrow.is_some() || levels.iter().any(needs_digits);
        let prefixes = Vec::from_iter(counts_digits.then_some(0));
        let mut plan = TallyPlan { narrow, prefixes, ..TallyPlan::default() };
        let mut totals = count_by(&plan)?;
        let least = own.integer_range().map_or(0.0, |(least, _)| least as f64);
        let (mut count, mut range, nans) = (totals.count, totals.range, totals.nans);
        let (mut histogram, mut zeros) = (Vec::new(), totals.zeros);
        if narrow.is_some() {
            let table = &totals.tables[0];
            let end = table.iter().rposition(|&held| held > 0).map_or(0, |last| last + 1);
            let bins = (0..end).map(|key| (least + key as f64, table[key]));
            histogram.extend(bins.skip_while(|bin| bin.1 == 0));
            (count, zeros) = (table.iter().sum(), table[-least as usize]);
            range = histogram.first().zip(histogram.last()).map(|(low, high)| [low.0, high.0]);
        }
        let [min, max] = range.unwrap_or([f64::NAN; 2]);

        // For each percentile: the known digits of its key, and its rank among the keys that have
        // them.
        let search = |level: &Level| match *level {
            Level::Percentile(percent) if count > 0 => {
                Some((0, ((count as f64 * percent / 100.0) as u64).min(count - 1)))
            }
            _ => None,
        };
        let mut searches: Vec<Option<(u64, u64)>> = levels.iter().map(search).collect();

        let wants =
            |need: fn(&Level) -> bool| narrow.is_none() && min < max && levels.iter().any(need);
        let mut edges = if wants(needs_bins) { edges(own, [min, max]) } else { Vec::new() };
        let fine = wants(needs_sums).then(|| Ruler::over([min, max]));
        let (mut ruler, mut sums, mut sum) = (fine, Vec::new(), 0);
        for known_digits in 1.. {
            for (prefix, rank) in searches.iter_mut().flatten() {
                let index = plan.prefixes.iter().position(|it| it == prefix);
                let mut counts = totals.tables[index.expect("it was asked for")].iter();
                let digit = counts
                    .position(|&held| rank.checked_sub(held).map(|rest| *rank = rest).is_none());
                // No digit holds the rank only if the input changed, which is reported at its end.
                *prefix = *prefix << DIGIT_BITS | digit.unwrap_or(0) as u64;
            }
            let centres = plan.edges.windows(2).map(|pair| held(own, pair[0].midpoint(pair[1])));
            histogram.extend(centres.zip(totals.bins));
            sums.extend(totals.sums);
            sum += totals.sum;
            let prefixes: Vec<u64> = searches.iter().flatten().map(|search| search.0).collect();
            if narrow.is_some()
                || known_digits * DIGIT_BITS == sample.bits()
                || (prefixes.is_empty() && edges.is_empty() && ruler.is_none())
            {
                break;
            }
            let (edges, ruler) = (std::mem::take(&mut edges), ruler.take());
            plan = TallyPlan { known_digits, prefixes, edges, ruler, ..plan };
            totals = count_by(&plan)?;
        }

        let value_of = |key: u64| match sample.bytes() {
            _ if narrow.is_some() => least + key as f64,
            4 => sample.decode(KeyOrder::of(sample).raw(key as u32).into()).to_f64(),
            _ => sample.decode(KeyOrder::of(sample).raw(key)).to_f64(),
        };
        let counts = Vec::from_iter(histogram.iter().map(|bin| bin.1));
        let centre = |bin: Option<usize>| bin.map_or(min, |bin| histogram[bin].0);
        if narrow.is_some() && levels.iter().any(needs_sums) {
            sums.extend(numbered(&counts));
        }
        let all = sums.iter().copied().fold(Sums::default(), Sums::joined);
        let ruler = fine.unwrap_or(Ruler::counting_from(min));
        let read = |reading: f64| held(own, ruler.value(reading).clamp(f64::MIN, f64::MAX));
        let value = |(level, search): (&Level, Option<(u64, u64)>)| match *level {
            Level::Number(number) => number,
            Level::Min => min,
            Level::Max => max,
            Level::Percentile(_) => search.map_or(f64::NAN, |(key, _)| value_of(key)),
            // Constant voxels have that value as each of the other levels.
            _ if count == 0 || min == max => min,
            Level::Otsu => centre(otsu(&counts)),
            Level::OtsuLow => centre(three_classes(&counts).map(|bins| bins[0])),
            Level::OtsuHigh => centre(three_classes(&counts).map(|bins| bins[1])),
            Level::Triangle => centre(triangle(&counts)),
            Level::Li => li(&sums, if narrow.is_some() { 0.5 } else { 0.0 }).map_or(min, read),
            Level::Mean => read(all.mean()),
            Level::MeanPlusSd(times) => read(all.mean() + times * all.deviation()),
        };
        let levels = levels.iter().zip(searches).map(value).collect();
        let mean = match fine {
            Some(ruler) => ruler.sum_gain.undo(sum as f64 / count as f64),
            None => ruler.value(all.mean()),
        };
        let (mean, deviation) =
            if min < max { (mean, ruler.gain.undo(all.deviation())) } else { (min, max - min) };
        let sum = match fine {
            Some(ruler) => ruler.sum_gain.undo(sum as f64),
            None if min == max => min * count as f64,
            None => histogram.iter().fold(0.0, |sum, bin| sum + bin.0 * bin.1 as f64),
        };
        Ok(Self { count, nans, zeros, sum, mean, deviation, levels, histogram })
    }
}

/// Rounds a value as arithmetic on `sample` would.
fn held(sample: SampleType, value: f64) -> f64 {
    if sample == SampleType::F32 && (value as f32).is_finite() {
        f64::from(value as f32)
    } else {
        value
    }
}

/// The edges of the bins, rounded as those of `numpy.histogram` are.
fn edges(sample: SampleType, [min, max]: [f64; 2]) -> Vec<f64> {
    let width = held(sample, held(sample, max / 2.0 - min / 2.0) / (BINS / 2) as f64);
    let edge = |bin: usize| held(sample, held(sample, bin as f64 * width) + min);
    (0..BINS).map(edge).chain([max]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::{Sink, whole};

    #[test]
    fn no_order_or_cut_changes_a_level_and_its_passes_are_foreseen() {
        let (mut rng, sample) = (fastrand::Rng::with_seed(4), SampleType::F64);
        let mut values = Vec::from_iter((0..3000).map(|_| (9.0 * rng.f64()).exp() - 70.0));
        for word in ["max", "5%", "otsu-low", "li", "triangle", "mean", "mean-1.5sd"] {
            let levels = [word.parse::<Level>().unwrap()];
            assert_eq!(levels[0].to_string(), word);
            let found = [3000, 77].map(|length| {
                rng.shuffle(&mut values);
                let mut passes = 0;
                let found = Distribution::measure(sample, sample, &levels, |tally| {
                    for part in values.chunks(length) {
                        tally.write(0, &whole([1; 3]), bytemuck::cast_slice(part))?;
                    }
                    passes += 1;
                    Ok(())
                });
                assert_eq!(passes, Distribution::passes(sample, sample, &levels), "{word}");
                found.unwrap().levels
            });
            assert_eq!(found[0], found[1], "{word}");
        }
    }

    #[test]
    fn the_mean_and_the_deviation_hold_for_floats_of_any_size() {
        let measure = |values: &[f64]| {
            let pass =
                |tally: &mut Tally| tally.write(0, &whole([1; 3]), bytemuck::cast_slice(values));
            Distribution::measure(SampleType::F64, SampleType::F64, &[Level::Mean], pass).unwrap()
        };
        for unit in [f64::from_bits(64), f64::MIN_POSITIVE, 1.0, f64::MAX / 4.0] {
            let found = measure(&[-unit, 3.0 * unit, f64::INFINITY, f64::NAN]);
            assert!((found.mean / unit - 1.0).abs() < 1e-15, "{unit:e}");
            assert!((found.deviation / unit - 2.0).abs() < 1e-11, "{unit:e}");
        }
        assert_eq!(measure(&[1e12, 0.25, -1e12, 0.5]).mean, 0.1875);
    }
}
