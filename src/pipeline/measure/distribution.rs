//! Exact percentiles and Otsu's threshold, by radix selection: each pass settles 16 bits.

use super::tally::{Answer, DIGIT_BITS, Moments, Question};
use crate::{
    error::Result,
    graph::level::Level,
    volume::{KeyOrder, SampleType},
};

/// The bins of Otsu's method, except for 8 and 16-bit integers.
const BINS: usize = 256;

/// Of the finite voxels of one channel.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    pub moments: Moments,
    pub nans: u64,
    /// The value of each level that was asked for. It is NaN if there is no voxel.
    pub levels: Vec<f64>,
    /// The centre and count of each bin, if `otsu` was asked for.
    pub histogram: Vec<(f64, u64)>,
}

pub fn is_narrow(sample: SampleType) -> bool {
    sample.bits() <= DIGIT_BITS
}

impl Distribution {
    /// `ask` makes a pass. It tallies voxels of type `sample`, which before a mask were `own`.
    pub fn measure(
        [own, sample]: [SampleType; 2],
        (levels, wants_moments): (&[Level], bool),
        mut ask: impl FnMut(&Question) -> Result<Answer>,
    ) -> Result<Self> {
        let narrow = is_narrow(own).then_some(own);
        let needs_digits =
            narrow.is_some() || levels.iter().any(|it| matches!(it, Level::Percentile(_)));
        let prefixes = Vec::from_iter(needs_digits.then_some(0));
        let mut question = Question { narrow, prefixes, wants_moments, ..Question::default() };
        let mut answer = ask(&question)?;
        let mut found = Self { moments: answer.moments, nans: answer.nans, ..Self::default() };
        let least = own.integer_range().map_or(0.0, |(least, _)| least as f64);
        if narrow.is_some() {
            let bins =
                (0..).map(|key| least + f64::from(key)).zip(answer.tables[0].iter().copied());
            let moments = |(value, count)| Moments {
                count,
                mean: value,
                squares: 0.0,
                range: Some([value; 2]),
            };
            let held = bins.clone().filter(|bin| bin.1 > 0);
            found.moments = held.map(moments).fold(Moments::default(), Moments::joined);
            let [min, max] = found.moments.range.unwrap_or([f64::NAN; 2]);
            found.histogram = bins.filter(|bin| (min..=max).contains(&bin.0)).collect();
        }
        let (count, [min, max]) =
            (found.moments.count, found.moments.range.unwrap_or([f64::NAN; 2]));

        // For each percentile: the known digits of its key, and its rank among the keys that have
        // them.
        let search = |level: &Level| match *level {
            Level::Percentile(percent) if count > 0 => {
                Some((0, ((count as f64 * percent / 100.0) as u64).min(count - 1)))
            }
            _ => None,
        };
        let mut searches: Vec<Option<(u64, u64)>> = levels.iter().map(search).collect();

        let mut wants_bins = narrow.is_none() && min < max && levels.contains(&Level::Otsu);
        for known_digits in 1.. {
            for (prefix, rank) in searches.iter_mut().flatten() {
                let index = question.prefixes.iter().position(|it| it == prefix);
                let mut counts = answer.tables[index.expect("it was asked for")].iter();
                let digit = counts
                    .position(|&held| rank.checked_sub(held).map(|rest| *rank = rest).is_none());
                // No digit holds the rank only if the input changed, which is reported at its end.
                *prefix = *prefix << DIGIT_BITS | digit.unwrap_or(0) as u64;
            }
            let centres =
                question.edges.windows(2).map(|pair| held(own, pair[0].midpoint(pair[1])));
            found.histogram.extend(centres.zip(answer.bins));
            let prefixes: Vec<u64> = searches.iter().flatten().map(|search| search.0).collect();
            if narrow.is_some()
                || known_digits * DIGIT_BITS == sample.bits()
                || (prefixes.is_empty() && !wants_bins)
            {
                break;
            }
            let edges =
                if std::mem::take(&mut wants_bins) { edges(own, [min, max]) } else { Vec::new() };
            question = Question { known_digits, prefixes, edges, ..question };
            answer = ask(&question)?;
        }

        let value_of = |key: u64| match sample.bytes() {
            _ if narrow.is_some() => least + key as f64,
            4 => sample.decode(KeyOrder::of(sample).raw(key as u32).into()).to_f64(),
            _ => sample.decode(KeyOrder::of(sample).raw(key)).to_f64(),
        };
        let value = |(level, search): (&Level, Option<(u64, u64)>)| match *level {
            Level::Number(number) => number,
            Level::Min => min,
            Level::Max => max,
            Level::Percentile(_) => search.map_or(f64::NAN, |(key, _)| value_of(key)),
            Level::Otsu => otsu(&found.histogram).unwrap_or(min),
        };
        let levels = levels.iter().zip(searches).map(value).collect();
        Ok(Self { levels, ..found })
    }
}

/// `value` as arithmetic on `sample` would round it.
fn held(sample: SampleType, value: f64) -> f64 {
    if sample == SampleType::F32 && (value as f32).is_finite() {
        f64::from(value as f32)
    } else {
        value
    }
}

/// Rounded as those of `numpy.histogram` are.
fn edges(sample: SampleType, [min, max]: [f64; 2]) -> Vec<f64> {
    let width = held(sample, held(sample, max / 2.0 - min / 2.0) / (BINS / 2) as f64);
    let edge = |bin: usize| held(sample, held(sample, bin as f64 * width) + min);
    (0..BINS).map(edge).chain([max]).collect()
}

/// The centre of the first bin after which a split gives the greatest variance between its two
/// sides.
fn otsu(histogram: &[(f64, u64)]) -> Option<f64> {
    // The variance does not depend on where the bins start, or on their width.
    let terms = histogram
        .iter()
        .zip(0u32..)
        .map(|(&(_, count), bin)| (count as f64, count as f64 * f64::from(bin)));
    let (total, total_moment) =
        terms.clone().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let (mut weight, mut moment, mut best) = (0.0, 0.0, (0.0, None));
    for ((count, term), &(centre, _)) in terms.zip(histogram) {
        (weight, moment) = (weight + count, moment + term);
        let gap = moment / weight - (total_moment - moment) / (total - weight);
        let variance = weight * (total - weight) * gap * gap;
        if variance > best.0 {
            best = (variance, Some(centre));
        }
    }
    best.1
}
