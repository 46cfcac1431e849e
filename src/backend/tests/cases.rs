//! Seeded random filters and volumes, with three different prime extents and extreme values.

use std::fmt;

use fastrand::Rng;
use ndarray::Array3;

use super::adaptive::{adaptive, adaptive_samples};
use crate::{
    BinBy, Border, Even, Filter, Level, NanRule, Which, Window,
    graph::{
        compile::GraphInput,
        program::Program,
        step::{Stencil, Work},
        tests::{input, mask, program},
        tiling::Tiling,
        weights::outer_product,
    },
    volume::{Extent, Number, SampleType, Scale, voxel_count},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    SmallRank,
    Rank,
    LargeRank,
    Extreme,
    Linear,
    LargeKernel,
    Chain,
    Conversion,
    /// Averages and extremes whose passes are too long for a device to unroll.
    Long,
    /// Top-hats and bins, alone and in chains: steps with two inputs or a stride.
    Graph,
    /// Minima, maxima and means over balls and like windows.
    Chords,
    /// A ball with too many terms for a device to spell out, and too many chords to hold at once.
    LargeBall,
    Mode,
    /// The filters that end in a formula, with plain numbers for levels.
    Formula,
    /// Non-local means and the bilateral filter, with the noise given.
    Adaptive,
    /// Random expressions over several inputs.
    Expression,
}

pub struct Case {
    pub family: Family,
    pub seed: u64,
    pub extent: Extent,
    /// The raw samples of each of the program's inputs.
    pub inputs: Vec<Vec<u64>>,
    pub program: Program,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} case {} of extent {:?}", self.family, self.seed, self.extent)?;
        self.program.steps.iter().try_for_each(|step| {
            let (size, types, work) =
                (step.size, (step.input, step.output), format!("{:?}", step.work));
            let end = &work[work.len().saturating_sub(110)..];
            write!(
                f,
                "\n  {work:.20} … {end}\n  {size:?} {types:?} {:?} {:?} masked {}",
                step.border,
                step.nan,
                step.masked()
            )
        })
    }
}

/// The first `count` cases of a family, or more if the environment asks.
pub fn cases(family: Family, count: u64) -> impl Iterator<Item = Case> {
    let factor = std::env::var("VOLFILTER_TEST_CASES").map_or(1, |factor| factor.parse().unwrap());
    (0..count * factor).map(move |seed| Case::new(family, seed, None))
}

/// Of each family with a window, the first `count` cases whose mask is one plane of several.
pub fn under_flat_masks(count: usize) -> impl Iterator<Item = Case> {
    use Family::*;
    [SmallRank, Rank, Extreme, Linear, Mode, Adaptive, Graph].into_iter().flat_map(move |family| {
        let cases = (2..).step_by(3).map(move |seed| Case::new(family, seed, Some([13, 5, 7])));
        cases.filter(|case| case.inputs.len() > 1).take(count)
    })
}

/// Chains whose steps share kernels: short ones, and ones too long to carry their planes over.
pub fn repeated() -> impl Iterator<Item = Case> {
    let chains = [
        "median --size 3 --repeat 3",
        "gaussian --sigma 0.4 --repeat 12",
        "max --size 2 --border wrap --repeat 11",
    ];
    chains.into_iter().zip(0..).map(|(words, seed)| {
        Case::of_values(seed, words.parse().unwrap(), SampleType::U16, [7, 5, 41], |_, noise| {
            6e4 * noise
        })
    })
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Case {
    pub fn new(family: Family, seed: u64, extent: Option<Extent>) -> Self {
        let mut case = Self::unfitted(family, seed, extent);
        case.program = case.program.fitted();
        let (program, extent) = (&mut case.program, case.extent);
        if family == Family::LargeKernel {
            // On volumes this small the FFT would seldom be the cheaper.
            for step in &mut program.steps {
                if let Work::Sum { stencil: Stencil::Dense(_), .. } = step.work {
                    step.tiling = Some(Tiling {
                        points_per_output: 0.0,
                        ..Tiling::new(step.size, extent, false)
                    });
                }
            }
        }
        case
    }

    /// The steps of this case are not yet adapted to its extent.
    pub fn unfitted(family: Family, seed: u64, extent: Option<Extent>) -> Self {
        let rng = &mut Rng::with_seed(seed * 100 + family as u64);
        // Every type comes up in turn, and f32 more often, as it has the most ways to go wrong.
        let turn = [
            SampleType::F32,
            SampleType::U16,
            SampleType::F64,
            SampleType::I8,
            SampleType::I64,
            SampleType::F32,
        ];
        let sample = turn.into_iter().chain(SampleType::ALL).cycle().nth(seed as usize).unwrap();
        let choices: &[Extent] = match family {
            Family::LargeBall => &[[7, 3, 2], [2, 9, 3]],
            Family::LargeRank | Family::LargeKernel => {
                &[[37, 3, 2], [5, 19, 3], [2, 3, 37], [67, 2, 1], [7, 5, 11]]
            }
            _ => &[
                [67, 5, 11],
                [13, 37, 7],
                [3, 11, 19],
                [277, 3, 2],
                [1, 2, 41],
                [31, 17, 1],
                [2, 71, 3],
            ],
        };
        let drawn = pick(rng, choices);
        let extent = extent.unwrap_or(drawn);
        let may_mask = family != Family::Conversion && family != Family::LargeKernel;
        let mask_density = (may_mask && rng.u8(..4) == 0).then(|| pick(rng, &[0.05, 0.6, 0.99]));
        let scale = (rng.u8(..if family == Family::Conversion { 2 } else { 8 }) == 0)
            .then(|| Scale { slope: pick(rng, &[0.25, -3.0]), intercept: 1500.0 });
        // Every third mask is one plane, which serves all.
        let mask_extent = [extent[0], extent[1], if seed % 3 == 2 { 1 } else { extent[2] }];
        let mut inputs = vec![GraphInput { scale, ..input(sample, extent) }];
        inputs.extend(mask_density.map(|_| mask(mask_extent)));
        // The weights of an adaptive mean are all 0 or all 1 unless its noise suits the voxels.
        let early = (family == Family::Adaptive).then(|| adaptive_samples(rng, sample, extent));
        let spread = early.as_ref().map_or(0.0, |it| it.1) * scale.map_or(1.0, |it| it.slope.abs());
        let program = loop {
            let filters: Vec<Filter> = match family {
                Family::Conversion => Vec::new(),
                Family::Chain => (0..rng.u8(2..4))
                    .map(|_| {
                        let family = pick(
                            rng,
                            &[Family::SmallRank, Family::Rank, Family::Extreme, Family::Linear],
                        );
                        filter(rng, family)
                    })
                    .collect(),
                Family::Graph => graph(rng, extent),
                Family::Adaptive => {
                    let filter = adaptive(rng, spread);
                    vec![with_edges(rng, filter)]
                }
                _ => vec![filter(rng, family)],
            };
            let chain = filters.into_iter().fold(Filter::default(), Filter::then);
            let output = (family == Family::Conversion || rng.u8(..4) == 0)
                .then(|| pick(rng, &SampleType::ALL));
            match program(&chain, &inputs, output) {
                Ok(program) if !program.steps.is_empty() => break program,
                _ => {}
            }
        };
        let is_summed = matches!(
            family,
            Family::Linear
                | Family::LargeKernel
                | Family::Chain
                | Family::Long
                | Family::Graph
                | Family::Chords
                | Family::LargeBall
                | Family::Formula
        );
        let samples =
            early.map_or_else(|| samples(rng, sample, voxel_count(extent), is_summed), |it| it.0);
        let flags = mask_density.filter(|_| program.inputs.len() > 1).map(|density| {
            let flag = |_| if rng.f64() < density { rng.u8(1..).into() } else { 0 };
            (0..voxel_count(mask_extent)).map(flag).collect()
        });
        Self { family, seed, extent, inputs: [samples].into_iter().chain(flags).collect(), program }
    }

    /// One large rank filter over the given values, which may draw on noise from 0 to 1.
    pub fn of_values(
        seed: u64,
        filter: Filter,
        sample: SampleType,
        extent: Extent,
        value: impl Fn(Extent, f64) -> f64,
    ) -> Self {
        let (rng, [width, height, _]) = (&mut Rng::with_seed(seed), extent);
        let cells =
            (0..voxel_count(extent)).map(|i| [i % width, i / width % height, i / width / height]);
        let samples =
            cells.map(|at| sample.encode(Number::Float(value(at, rng.f64()))).0).collect();
        let program = program(&filter, &[input(sample, extent)], None).unwrap();
        Self { family: Family::LargeRank, seed, extent, inputs: vec![samples], program }
    }
}

pub fn samples(rng: &mut Rng, sample: SampleType, count: usize, is_summed: bool) -> Vec<u64> {
    let encode = |value: f64| sample.encode(Number::Float(value)).0;
    let sign = 1 << (sample.bits() - 1);
    let mut extremes = vec![
        0,
        1,
        sign,
        sign - 1,
        sign + 1,
        sample.all_bits(),
        encode(f64::INFINITY),
        encode(f64::NEG_INFINITY),
    ];
    if sample.is_float() {
        extremes.extend([sample.nan_bits(), encode(1e30), encode(-1e30)]);
    }
    let extreme_share =
        pick(rng, if is_summed { &[0.0, 0.0, 0.0005, 0.02] } else { &[0.0, 0.0, 0.01, 0.3, 0.95] });
    let style = rng.u8(..5);
    let draw = |index: usize| match style {
        _ if rng.f64() < extreme_share => pick(rng, &extremes),
        0 if !(is_summed && sample.is_float()) => rng.u64(..) & sample.all_bits(),
        1 => encode(f64::from(rng.i8(-3..4))),
        2 => encode(if (index / 300).is_multiple_of(2) { 100.0 } else { 90.0 + 30.0 * rng.f64() }),
        _ if sample.is_float() => encode(rng.f64() * 2.0 - 0.5),
        _ => rng.u64(..) & sample.all_bits(),
    };
    (0..count).map(draw).collect()
}

/// One to three stages, of which at least one is a top-hat, a mask's closing or a bin.
fn graph(rng: &mut Rng, mut extent: Extent) -> Vec<Filter> {
    let count = rng.usize(1..=3);
    let certain = rng.usize(..count);
    let draw = |index| match rng.u8(..if index == certain { 2 } else { 4 }) {
        0 if rng.bool() => filter(rng, Family::Graph),
        0 => Filter::threshold(Some(Level::Number(99.0)), None)
            .then(Filter::close(window(rng, Family::Rank))),
        1 => {
            let factor = extent.map(|length| rng.usize(1..=length.min(4)));
            extent = std::array::from_fn(|axis| extent[axis] / factor[axis]);
            let nan = pick(rng, &[NanRule::Omit, NanRule::Propagate]);
            Filter::bin(factor, pick(rng, &[BinBy::Mean, BinBy::Min, BinBy::Max, BinBy::Mode]))
                .nan(nan)
        }
        2 => filter(rng, Family::SmallRank),
        _ => filter(rng, Family::Linear),
    };
    (0..count).map(draw).collect()
}

fn filter(rng: &mut Rng, family: Family) -> Filter {
    let filter = match family {
        Family::Extreme => {
            let window = window(rng, family);
            pick::<fn(_) -> _>(rng, &[Filter::min, Filter::max])(window)
        }
        Family::Linear => match rng.u8(..3) {
            0 => Filter::mean(window(rng, family)),
            1 => Filter::gaussian(pick(
                rng,
                &[[1.0; 3], [2.0, 0.0, 0.6], [0.4, 6.0, 0.0], [9.0, 0.3, 0.3], [0.0, 0.0, 7.0]],
            )),
            _ => convolution(rng, &[[3, 3, 3], [4, 1, 2], [5, 6, 7], [1, 1, 1], [13, 12, 2]]),
        },
        Family::Graph => {
            let size = pick(rng, &[Family::SmallRank, Family::Rank]);
            Filter::tophat(window(rng, size), pick(rng, &[Which::Bright, Which::Dark]))
        }
        Family::Long => match rng.u8(..5) {
            0 => Filter::gaussian([0.4, 17.0, 0.0]),
            1 => Filter::gaussian([12.1, 0.0, 0.3]),
            2 => Filter::mean(Window::size([1, 2, 96])),
            3 => Filter::max(Window::size([65, 1, 2])),
            _ => Filter::min(Window::size([1, 50, 3])),
        },
        Family::Chords => {
            pick::<fn(_) -> _>(rng, &[Filter::min, Filter::max, Filter::mean])(rounded_window(rng))
        }
        Family::LargeBall => {
            pick::<fn(_) -> _>(rng, &[Filter::min, Filter::mean])(Window::ball([25.0, 21.0, 33.0]))
        }
        Family::Mode => {
            let size = pick(rng, &[Family::SmallRank, Family::Rank]);
            Filter::mode(window(rng, size))
        }
        Family::Formula => {
            let levels =
                [pick(rng, &[-1.5, 0.0, 0.4]), pick(rng, &[1.0, 100.0, 1e9])].map(Level::Number);
            match rng.u8(..8) {
                0 => Filter::threshold(Some(levels[0]), rng.bool().then_some(levels[1]))
                    .value(pick(rng, &[1.0, 300.0])),
                // A comparison with a window's maximum, as `peaks` makes before it finds plateaus.
                1 => Filter::max(window(rng, Family::SmallRank))
                    .then(Filter::calc(format!("input == v and input > {}", levels[0]))),
                2 | 3 => Filter::rescale(levels, rng.bool().then_some([90.0, -3.0])),
                4 => Filter::std(window(rng, Family::SmallRank)),
                5 => Filter::mean(window(rng, Family::SmallRank)).divide(),
                6 => Filter::unsharp(0.6, 1.5),
                _ => pick::<fn(_) -> _>(rng, &[Filter::gradient, Filter::gaussian_laplace])([
                    0.6, 0.0, 0.8,
                ]),
            }
        }
        Family::LargeKernel => convolution(rng, &[[11, 12, 13], [33, 17, 3], [2, 41, 19]]),
        _ if rng.u8(..5) == 0 => Filter::outliers(
            window(rng, family),
            pick(rng, &[0.0, 0.4, 2.0, 90.0, 1e30]),
            pick(rng, &[Which::Bright, Which::Dark, Which::Both]),
        ),
        _ => {
            let (percent, rank, window) = (rng.f64() * 100.0, rng.usize(..30), window(rng, family));
            match rng.usize(..8) {
                0 | 1 => Filter::median(window),
                2 => Filter::median(window).even(Even::Lower),
                3 | 4 => Filter::median(window).even(Even::Mean),
                5 => Filter::percentile(window, percent),
                6 => Filter::percentile(window, 100.0),
                _ => Filter::rank(window, rank),
            }
        }
    };
    with_edges(rng, filter)
}

fn with_edges(rng: &mut Rng, filter: Filter) -> Filter {
    use Border::*;
    use NanRule::{Error, Omit, Propagate};
    let border = pick(rng, &[Reflect, Mirror, Nearest, Wrap, Constant, Shrink]);
    let fill = pick(rng, &[0.0, 99.0, 1503.0]);
    let filter = if border == Constant { filter.fill(fill) } else { filter }.border(border);
    match pick(rng, &[Omit, Omit, Omit, Omit, Propagate, Propagate, Error]) {
        // This is the default of the filters that can omit.
        Omit => filter,
        rule => filter.nan(rule),
    }
}

fn window(rng: &mut Rng, family: Family) -> Window {
    let sizes: &[Extent] = match family {
        Family::SmallRank => {
            &[[3, 3, 3], [3, 3, 3], [5, 5, 1], [2, 2, 2], [1, 1, 1], [1, 3, 8], [4, 1, 3]]
        }
        Family::LargeRank => &[[17, 17, 17], [13, 14, 15], [70, 9, 8], [3, 40, 41], [19, 20, 21]],
        _ => &[
            [7, 7, 7],
            [5, 5, 5],
            [4, 6, 3],
            [9, 2, 11],
            [3, 3, 3],
            [7, 7, 1],
            [1, 3, 18],
            [15, 5, 3],
        ],
    };
    let size @ [width, height, depth] = pick(rng, sizes);
    let (style, scatter) = (rng.u8(..4), rng.u64(..));
    let holds = |(z, y, x)| {
        x + y + z == 0 || Rng::with_seed(scatter ^ (x + 99 * y + 9999 * z) as u64).u8(..3) > 0
    };
    match style {
        0 => Window::ball(size.map(|width| (width - 1) as f64 / 2.0)),
        1 => Window::footprint(Array3::from_shape_fn((depth, height, width), holds).view()),
        _ => Window::size(size),
    }
}

/// A ball, or a lopsided shell, whose chords and sections are not nested.
fn rounded_window(rng: &mut Rng) -> Window {
    let radii = [[4.0; 3], [6.5, 3.0, 5.0], [9.0, 9.0, 0.0], [0.0, 7.0, 8.0], [1.0, 2.0, 40.0]];
    let in_shell = |(z, y, x): (usize, usize, usize)| {
        let distance = x.abs_diff(4).pow(2) + y.abs_diff(5).pow(2) + z.abs_diff(11).pow(2) / 4;
        (3..40).contains(&distance) || (x, y) == (6, 5)
    };
    match rng.u8(..4) {
        0 => Window::footprint(Array3::from_shape_fn((22, 10, 12), in_shell).view()),
        _ => Window::ball(pick(rng, &radii)),
    }
}

/// A kernel that is asymmetric and of mixed signs. It often has zeros, and is sometimes an outer
/// product.
fn convolution(rng: &mut Rng, sizes: &[Extent]) -> Filter {
    let size @ [width, height, depth] = pick(rng, sizes);
    let (zero_share, is_product) = (pick(rng, &[0.0, 0.2]), rng.u8(..4) == 0);
    let mut weight = || if rng.f64() < zero_share { 0.0 } else { rng.f64() - 0.3 };
    let values = match is_product {
        true => outer_product(&size.map(|width| (0..width).map(|_| weight()).collect())).collect(),
        false => (0..voxel_count(size)).map(|_| weight()).collect(),
    };
    let kernel = Array3::from_shape_vec((depth, height, width), values).unwrap();
    if rng.bool() { Filter::convolve(kernel.view()) } else { Filter::correlate(kernel.view()) }
}
