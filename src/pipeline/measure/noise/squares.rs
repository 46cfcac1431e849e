//! The standard deviation of a scan's noise, from small squares of its voxels.
//!
//! 1. Air that the scanner clipped, suppressed or blanked has less noise than the sample, and so
//!    has the air of a magnitude MRI. Where there is such air, only squares inside the sample count.
//! 2. Of those, the quietest count, as the others hold edges.
//! 3. Second differences leave the noise and little of a smooth image. Taken along x and then y
//!    (Immerkær's mask) they measure white noise. Noise that is blurred along each axis loses a
//!    share in each difference, and `x * y / xy` of the three deviations cancels those shares.

use super::Estimate;

const SECOND_DIFFERENCE: &[f64] = &[1.0, -2.0, 1.0];

/// Some rows of a plane. Voxels that are not finite are passed over.
#[derive(Clone, Copy)]
pub struct Square<'a> {
    values: &'a [f64],
    pitch: usize,
    shape: [usize; 2],
    least: f64,
    mean: f64,
    /// The standard deviation about the plane that fits it best.
    deviation: f64,
    is_constant: bool,
}

impl<'a> Square<'a> {
    /// None if no voxel is finite.
    pub fn new(values: &'a [f64], pitch: usize, shape: [usize; 2]) -> Option<Self> {
        let cells = (0..shape[1]).flat_map(|y| (0..shape[0]).map(move |x| (x, y)));
        let cells = cells.map(|(x, y)| [x as f64, y as f64, values[y * pitch + x]]);
        let finite: Vec<_> = cells.filter(|cell| cell[2].is_finite()).collect();
        let least = finite.iter().map(|cell| cell[2]).reduce(f64::min)?;
        let span = finite.iter().fold(0.0, |span, cell| (cell[2] - least).max(span));
        let count = finite.len() as f64;
        // In units of the span, no square overflows.
        let unit = span.clamp(f64::MIN_POSITIVE, f64::MAX);
        let scaled = finite.iter().map(|&[x, y, value]| [x, y, (value - least) / unit]);
        let means = [0, 1, 2].map(|part| scaled.clone().map(|it| it[part]).sum::<f64>() / count);
        let product = |a: usize, b: usize| {
            scaled.clone().map(|it| (it[a] - means[a]) * (it[b] - means[b])).sum::<f64>()
        };
        let slope = |axis| product(axis, 2).powi(2) / product(axis, axis).max(f64::MIN_POSITIVE);
        let variance = (product(2, 2) - slope(0) - slope(1)).max(0.0) / (count - 3.0).max(1.0);
        let (mean, deviation) = (least + means[2] * unit, variance.sqrt() * unit);
        Some(Self { values, pitch, shape, least, mean, deviation, is_constant: span == 0.0 })
    }

    /// The patches of 3×3 voxels, or of one row or column in a thinner square, that are finite.
    fn patches(self) -> impl Iterator<Item = Patch> {
        let [width, height] = self.shape.map(|side| if side < 3 { 1 } else { 3 });
        let corners = (0..=self.shape[1] - height)
            .flat_map(move |y| (0..=self.shape[0] - width).map(move |x| y * self.pitch + x));
        let patch = move |corner: usize| Patch {
            rows: [0, 1, 2].map(|y| {
                [0, 1, 2].map(|x| self.values[corner + y % height * self.pitch + x % width])
            }),
            shape: [width, height],
        };
        let is_valid = move |it: &Patch| {
            width * height > 1 && it.rows.as_flattened().iter().all(|it| it.is_finite())
        };
        corners.map(patch).filter(is_valid)
    }
}

/// Along an axis on which it is one voxel long, its rows repeat that voxel.
struct Patch {
    rows: [[f64; 3]; 3],
    shape: [usize; 2],
}

impl Patch {
    fn varies(&self) -> bool {
        self.rows.as_flattened().iter().any(|&value| value != self.rows[0][0])
    }

    /// Whether its centre is unlike each of the voxels next to it.
    fn is_speckled(&self) -> bool {
        let [[_, up, _], [left, centre, right], [_, down, _]] = self.rows;
        let differs =
            |axis: usize, next: [f64; 2]| self.shape[axis] == 1 || !next.contains(&centre);
        differs(0, [left, right]) && differs(1, [up, down])
    }

    /// The second difference along some of x and y, scaled so that white noise keeps its size.
    fn difference(&self, along: [bool; 2]) -> f64 {
        let [x, y] = [0, 1].map(|axis| match along[axis] && self.shape[axis] == 3 {
            true => (SECOND_DIFFERENCE, 6f64.sqrt()),
            false => (&[0.0, 1.0, 0.0][..], 1.0),
        });
        let weigh =
            |values: [f64; 3], weights: &[f64]| (0..3).map(|it| values[it] * weights[it]).sum();
        weigh(self.rows.map(|row| weigh(row, x.0)), y.0) / (x.1 * y.1)
    }
}

/// `sorted[floor(count * share)]`, or NaN if there is no value.
pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let rank = (values.len() as f64 * share) as usize;
    if values.is_empty() {
        f64::NAN
    } else {
        *values.select_nth_unstable_by(rank, f64::total_cmp).1
    }
}

pub fn estimate(mut squares: Vec<Square>) -> Estimate {
    if squares.is_empty() {
        return Estimate::NoVoxel;
    }
    squares.retain(|square| square.patches().next().is_some());
    if squares.is_empty() {
        return Estimate::NoPatch;
    }
    // Padding and saturation are constant, and would pull the estimate down.
    squares.retain(|square| !square.is_constant);
    let (squares, share) = without_air(squares);
    // Few digits, so that the number that a note gives is the one that was used.
    Estimate::Noise(format!("{:.3e}", noise_of(&squares) / share).parse().expect("it is a number"))
}

/// The squares to measure, and the share of the scan's noise that they have.
fn without_air(squares: Vec<Square>) -> (Vec<Square>, f64) {
    // The deviation of Rayleigh's law as a share of the noise behind it, and its mean over that.
    const RAYLEIGH: (f64, f64) = (0.655, 1.913);
    const FEWEST_INSIDE: usize = 12;
    let floor = quantile(squares.iter().map(|it| it.least), 0.01);
    let range = quantile(squares.iter().map(|it| it.mean), 0.99) - floor;
    let near_floor = |it: &Square| it.mean - floor < 3.0 * it.deviation;
    let dark = squares.iter().filter(|it| near_floor(it) || it.mean - floor < 0.1 * range);
    // Free noise scatters the least voxels of the squares, by more than its own deviation.
    let scatter = quantile(dark.clone().map(|it| (it.least - floor) / it.deviation), 0.5);
    if scatter.is_nan() || scatter > 0.8 {
        return (squares, 1.0);
    }
    let is_inside = |it: &&Square| !near_floor(it) && it.least - floor > 0.05 * range;
    let inside: Vec<_> = squares.iter().filter(is_inside).copied().collect();
    if inside.len() >= FEWEST_INSIDE {
        return (inside, 1.0);
    }
    // The sample is too thin to measure. Clipped air would have many voxels on the floor itself.
    let ratio = quantile(dark.map(|it| it.mean / it.deviation), 0.5);
    let is_rayleigh = floor >= 0.0 && scatter > 0.0 && (ratio / RAYLEIGH.1 - 1.0).abs() < 0.05;
    (squares, if is_rayleigh { RAYLEIGH.0 } else { 1.0 })
}

/// It is 0 if the squares hold only smooth regions and their edges.
fn noise_of(squares: &[Square]) -> f64 {
    const MOST_MEASURED: usize = 1024;
    // Noise leaves the centres of at least one in sixteen of the patches that vary unlike the
    // voxels next to them, however sparse or coarse it is. Edges between constant regions hardly
    // ever do.
    const LEAST_SPECKLED: f64 = 0.02;
    // Dense edges raise the differences along one axis by up to this much over those along both.
    const WHITE: f64 = 1.2;
    // The quietest twentieth of the squares of a real scan have this share of its noise.
    const QUIET_SHARE: f64 = 0.75;
    let deviations = || squares.iter().map(|it| it.deviation);
    let limit = 2.0 * quantile(deviations(), 0.1);
    let quiet: Vec<_> = squares.iter().filter(|it| it.deviation <= limit).collect();
    let measured = quiet.iter().step_by(quiet.len().div_ceil(MOST_MEASURED).max(1));
    let patches: Vec<_> = measured.flat_map(|it| it.patches()).filter(Patch::varies).collect();
    let speckled = patches.iter().filter(|it| it.is_speckled()).count();
    if speckled as f64 <= LEAST_SPECKLED * patches.len() as f64 {
        return 0.0;
    }
    let deviation =
        |along| without_edges(patches.iter().map(|it| it.difference(along).abs()).collect());
    let white = deviation([true, true]);
    if white == 0.0 || patches[0].shape.contains(&1) {
        return white;
    }
    let blurred = deviation([true, false]) / white * deviation([false, true]);
    if blurred < WHITE * white {
        return white;
    }
    // A reconstruction also correlates voxels that lie farther apart than a patch is wide. The
    // squares see that, but they see texture too, so they may only raise the estimate so far.
    (quantile(deviations(), 0.05) / QUIET_SHARE).min(1.6 * blurred).max(blurred)
}

/// The standard deviation of normal values with these magnitudes, among which are some outliers.
fn without_edges(mut magnitudes: Vec<f64>) -> f64 {
    // Of a normal distribution: the median magnitude, and the deviation of the part within 3.
    const MEDIAN: f64 = 0.674_489_75;
    const WITHIN_THREE: f64 = 0.986_578_39;
    // The median of integers is coarse, so it only tells which values are edges.
    let limit = 3.0 * quantile(magnitudes.iter().copied(), 0.5) / MEDIAN;
    magnitudes.retain(|it| *it <= limit);
    // In units of the limit, no square overflows.
    let unit = limit.max(f64::MIN_POSITIVE);
    let squares: f64 = magnitudes.iter().map(|it| (it / unit).powi(2)).sum();
    unit * (squares / magnitudes.len() as f64).sqrt() / WITHIN_THREE
}
