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
    /// The distance in `values` from one voxel to the next, along x and y.
    pitches: [usize; 2],
    shape: [usize; 2],
    least: f64,
    mean: f64,
    /// The standard deviation about the plane that fits it best.
    deviation: f64,
    pub is_constant: bool,
}

impl<'a> Square<'a> {
    /// Returns `None` if no voxel is finite.
    pub fn new(values: &'a [f64], pitches: [usize; 2], shape: [usize; 2]) -> Option<Self> {
        let cells = (0..shape[1]).flat_map(|y| (0..shape[0]).map(move |x| (x, y)));
        let cells =
            cells.map(|(x, y)| [x as f64, y as f64, values[x * pitches[0] + y * pitches[1]]]);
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
        Some(Self { values, pitches, shape, least, mean, deviation, is_constant: span == 0.0 })
    }

    /// Every second voxel along x and y.
    fn halved(&self) -> Option<Self> {
        Self::new(self.values, self.pitches.map(|it| 2 * it), self.shape.map(|it| it.div_ceil(2)))
    }

    /// The root mean square of its second differences along both axes. Edges raise it little.
    fn roughness(&self) -> f64 {
        let differences = self.patches().step_by(5).map(|it| it.difference([true, true]));
        let (norm, count) = differences.fold((0.0, 0.0), |sum, it| (it.hypot(sum.0), sum.1 + 1.0));
        norm / f64::sqrt(count)
    }

    /// The patches of 3×3 voxels, or of one row or column in a thinner square, that are finite.
    fn patches(self) -> impl Iterator<Item = Patch> {
        let [width, height] = self.shape.map(|side| if side < 3 { 1 } else { 3 });
        let corners = (0..=self.shape[1] - height).flat_map(move |y| {
            (0..=self.shape[0] - width).map(move |x| x * self.pitches[0] + y * self.pitches[1])
        });
        let patch = move |corner: usize| Patch {
            rows: [0, 1, 2].map(|y| {
                [0, 1, 2].map(|x| {
                    self.values[corner + x % width * self.pitches[0] + y % height * self.pitches[1]]
                })
            }),
            shape: [width, height],
        };
        let is_valid = move |it: &Patch| {
            width * height > 1 && it.rows.as_flattened().iter().all(|it| it.is_finite())
        };
        corners.map(patch).filter(is_valid)
    }
}

/// 3×3 voxels of a square. Along an axis on which the patch is one voxel long, `rows` repeats that
/// voxel.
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
    let noise = match noise_of(&squares) {
        // An image that was enlarged by repeating its voxels has its noise in every second one.
        0.0 => noise_of(&Vec::from_iter(squares.iter().filter_map(Square::halved))),
        noise => noise,
    };
    // The estimate is rounded to four digits, so that a note can give exactly the number that was
    // used.
    Estimate::Noise(format!("{:.3e}", noise / share).parse().expect("it is a number"))
}

/// The squares to measure, and the share of the scan's noise that they have.
fn without_air(squares: Vec<Square>) -> (Vec<Square>, f64) {
    // The deviation of Rayleigh's law as a share of the noise behind it, and its mean over that.
    const RAYLEIGH: (f64, f64) = (0.655, 1.913);
    // Air lies within this share of the range of the values, or this many of its own deviations,
    // of the floor. Inside the sample, every voxel lies above half of that share.
    const DARK: (f64, f64) = (0.1, 3.0);
    // Where noise is free, the least voxels of squares lie about 1.3 deviations above the floor.
    // Where it cannot go below the floor, they lie nearer than this.
    const CLIPPED: f64 = 0.8;
    // Air whose deviation is under this share of the sample's roughness has been suppressed.
    const SUPPRESSED: f64 = 0.25;
    const FEWEST_INSIDE: usize = 12;
    let floor = quantile(squares.iter().map(|it| it.least), 0.01);
    let range = quantile(squares.iter().map(|it| it.mean), 0.99) - floor;
    let near_floor = |it: &Square| it.mean - floor < DARK.1 * it.deviation;
    let air = squares.iter().filter(|it| near_floor(it) || it.mean - floor < DARK.0 * range);
    let of_air = |measure: &dyn Fn(&Square) -> f64| quantile(air.clone().map(measure), 0.5);
    let is_inside = |it: &&Square| !near_floor(it) && it.least - floor > DARK.0 / 2.0 * range;
    let inside: Vec<_> = squares.iter().filter(is_inside).copied().collect();

    let clearance = of_air(&|it| (it.least - floor) / it.deviation);
    if inside.len() >= FEWEST_INSIDE {
        let roughness = quantile(inside.iter().map(Square::roughness), 0.5);
        let is_altered = clearance < CLIPPED || of_air(&|it| it.deviation) < SUPPRESSED * roughness;
        return (if is_altered { inside } else { squares }, 1.0);
    }
    // The sample is too thin to measure. Clipped air would have many voxels on the floor itself.
    let is_rayleigh = floor >= 0.0
        && (f64::MIN_POSITIVE..CLIPPED).contains(&clearance)
        && (of_air(&|it| it.mean / it.deviation) / RAYLEIGH.1 - 1.0).abs() < 0.05;
    (squares, if is_rayleigh { RAYLEIGH.0 } else { 1.0 })
}

/// Estimates the noise of some squares. It is 0 if they hold only smooth regions and their edges.
fn noise_of(squares: &[Square]) -> f64 {
    const MOST_MEASURED: usize = 1024;
    // A patch is speckled if its centre differs from all its neighbours. However sparse or coarse
    // noise is, it speckles at least one in sixteen of the patches that vary. Edges between
    // constant regions hardly ever do.
    const LEAST_SPECKLED: f64 = 0.02;
    // Dense edges raise the differences along one axis by up to this much over those along both.
    const WHITE: f64 = 1.2;
    // The quietest twentieth of the squares of a real scan have this share of its noise.
    const QUIET_SHARE: f64 = 0.75;
    // A region whose deviation is under this share of the usual roughness is padding, or smoothed.
    const SMOOTHED: f64 = 0.5;
    let least = SMOOTHED * quantile(squares.iter().map(Square::roughness), 0.5);
    let squares: Vec<_> = squares.iter().filter(|it| it.deviation >= least).collect();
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
    let [mut along_x, mut along_y, mut white] =
        [deviation([true, false]), deviation([false, true]), white];
    if along_x / white * along_y < WHITE * white {
        return white;
    }
    // Rounding to whole numbers adds white noise, which faint blurred noise would drown in. A blur
    // of sigma 1 leaves this share in each difference.
    const LEAST_SHARE: f64 = 0.29;
    if patches.iter().all(|it| it.rows[1][1].fract() == 0.0) && white < 4.0 {
        let unrounded = |it: f64| (it * it - 1.0 / 12.0).max(0.0).sqrt();
        (along_x, along_y) = (unrounded(along_x), unrounded(along_y));
        white = unrounded(white).max(LEAST_SHARE * along_x.max(along_y)).max(f64::MIN_POSITIVE);
    }
    let blurred = along_x / white * along_y;
    // A reconstruction also correlates voxels that lie farther apart than a patch is wide. The
    // squares see that, but they see texture too, so they may only raise the estimate so far.
    (quantile(deviations(), 0.05) / QUIET_SHARE).min(1.6 * blurred).max(blurred).max(white)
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
