//! The levels that follow from a histogram. Each method gives `None` if it has nothing to split.

use super::tally::Sums;

/// Returns the running totals: of no bin, of the first, of the first two, and so on.
fn running(bins: impl Iterator<Item = Sums>) -> Vec<Sums> {
    let totals = bins.scan(Sums::default(), |total, bin| {
        *total = total.joined(bin);
        Some(*total)
    });
    std::iter::once(Sums::default()).chain(totals).collect()
}

/// Turns counts into sums, taking the index of each bin as its value.
pub fn numbered(counts: &[u64]) -> impl Iterator<Item = Sums> {
    counts.iter().zip(0..).map(|(&count, bin)| Sums::of(bin, count))
}

/// The first bin after which a split gives the greatest variance between its two sides.
pub fn otsu(counts: &[u64]) -> Option<usize> {
    let totals = running(numbered(counts));
    let (all, mut best) = (totals[counts.len()], (0.0, None));
    for (bin, &dark) in totals[1..].iter().enumerate() {
        let bright = all.without(dark);
        let gap = dark.mean() - bright.mean();
        let variance = dark.count as f64 * bright.count as f64 * gap * gap;
        if variance > best.0 {
            best = (variance, Some(bin));
        }
    }
    best.1
}

/// Splits the bins into the three classes with the greatest variance between them, and returns the
/// last bins of the two darker classes. If only two bins hold voxels, their one split is returned
/// twice.
pub fn three_classes(counts: &[u64]) -> Option<[usize; 2]> {
    let held = Vec::from_iter((0..counts.len()).filter(|&bin| counts[bin] > 0));
    if held.len() < 3 {
        return otsu(counts).map(|bin| [bin; 2]);
    }
    let totals = running(numbered(counts).filter(|bin| bin.count > 0));
    let mean = totals[held.len()].mean();
    let variance = |start: usize, end: usize| {
        let class = totals[end].without(totals[start]);
        class.count as f64 * (class.mean() - mean).powi(2)
    };
    // The best lower split never falls as the upper split rises. So finding it for the middle upper
    // split halves the search for the others.
    let (mut best, mut searches) = ((-1.0, [1, 2]), vec![(1..held.len(), 2..held.len())]);
    while let Some((lows, highs)) = searches.pop() {
        let high = highs.start.midpoint(highs.end);
        let splits = (lows.start..lows.end.min(high))
            .map(|low| (variance(0, low) + variance(low, high), low));
        let (darker, low) = splits.reduce(|a, b| if b.0 > a.0 { b } else { a })?;
        let total = darker + variance(high, held.len());
        if total > best.0 || (total == best.0 && [low, high] < best.1) {
            best = (total, [low, high]);
        }
        let halves =
            [(lows.start..low + 1, highs.start..high), (low..lows.end, high + 1..highs.end)];
        searches.extend(halves.into_iter().filter(|half| !half.1.is_empty()));
    }
    Some(best.1.map(|end| held[end - 1]))
}

/// The bin that lies farthest below the line from the peak to the end of the longer tail. The first
/// and the last bin are not empty.
pub fn triangle(counts: &[u64]) -> Option<usize> {
    let (peak, &height) = counts.iter().enumerate().rev().max_by_key(|bin| bin.1)?;
    let last = counts.len() - 1;
    let bin = |step: usize| if peak < last - peak { last - step } else { step };
    let width = peak.max(last - peak);
    let depth = |step: usize| {
        i128::from(height) * step as i128 - width as i128 * i128::from(counts[bin(step)])
    };
    (0..width).rev().max_by_key(|&step| depth(step)).map(bin)
}

/// Li's level of least cross entropy, for values from 0 on. It is iterated from the mean until it
/// moves by no more than `tolerance`.
pub fn li(bins: &[Sums], tolerance: f64) -> Option<f64> {
    let held = Vec::from_iter(bins.iter().copied().filter(|bin| bin.count > 0));
    let totals = running(held.iter().copied());
    let all = totals[held.len()];
    let mut level = (held.len() > 1).then(|| all.mean())?;
    // The level moves one way, and stops once it passes no bin.
    for _ in 0..held.len() {
        let dark = totals[held.partition_point(|bin| bin.mean() <= level).clamp(1, held.len() - 1)];
        let [low, high] = [dark.mean(), all.without(dark).mean()];
        if low == 0.0 {
            break;
        }
        let before = std::mem::replace(&mut level, (high - low) / (high.ln() - low.ln()));
        if (level - before).abs() <= tolerance {
            break;
        }
    }
    Some(level)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_classes_are_the_best_of_all_pairs_of_splits() {
        let mut rng = fastrand::Rng::with_seed(2);
        for length in 3..40 {
            let counts = Vec::from_iter((0..length).map(|_| rng.u64(1..100).pow(3)));
            let totals = running(numbered(&counts));
            let merit = |[low, high]: [usize; 2]| -> f64 {
                let classes = [(0, low + 1), (low + 1, high + 1), (high + 1, length)];
                let classes = classes.map(|(start, end)| totals[end].without(totals[start]));
                classes.iter().map(|it| it.count as f64 * it.mean().powi(2)).sum()
            };
            let pairs = (1..length - 1).flat_map(|high| (0..high).map(move |low| [low, high]));
            assert_eq!(
                three_classes(&counts),
                pairs.max_by(|a, b| merit(*a).total_cmp(&merit(*b)))
            );
        }
        assert_eq!(three_classes(&vec![1; 3 * 21845]), Some([21844, 43689]));
    }
}
