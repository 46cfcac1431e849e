//! Rank filters on the CPU over several tiles. The reference would take too long for whole volumes,
//! so it checks some voxels, and another cut, with other tiles, checks the rest.

use fastrand::Rng;

use crate::{
    Border, Even, Filter, NanRule, Which, Window,
    backend::{
        cpu::{CpuBackend, InstructionSet},
        tests::reference::{self, Volume},
    },
    graph::tests,
    stream::tests::memory::{Trial, thread_pool},
    volume::{
        Extent, Number,
        SampleType::{self, F32, F64, I16, I64, U8, U16, U64},
        X, Y, voxel_count,
    },
};

#[derive(Clone, Copy, Debug)]
enum Data {
    /// A noisy slope from 0 to about this value.
    Slope(f64),
    /// The same, with a lone voxel at either end of the type's range now and then, and NaNs.
    Spoilt(f64),
    /// The same, under a mask with holes.
    Masked(f64),
    /// Noise with a bright and a dark spot, which samples of a few windows miss.
    Spots,
    /// Half is one value, and the rest has any bits.
    Ties,
    Constant,
}

const SPOTS: [Extent; 2] = [[8, 7, 8], [23, 8, 23]];

fn samples(rng: &mut Rng, data: Data, sample: SampleType, extent: Extent) -> Vec<u64> {
    let encode = |value: f64| sample.encode(Number::Float(value)).0;
    let draw = |index: usize| {
        let at =
            [index % extent[X], index / extent[X] % extent[Y], index / (extent[X] * extent[Y])];
        let along = at.iter().sum::<usize>() as f64 / extent.iter().sum::<usize>() as f64;
        let is_near = |spot: Extent| (0..3).all(|axis| at[axis].abs_diff(spot[axis]) <= 5);
        match data {
            Data::Spoilt(_) if rng.u16(..2000) == 0 => {
                encode([f64::INFINITY, f64::NEG_INFINITY, f64::NAN][rng.usize(..3)])
            }
            Data::Slope(top) | Data::Spoilt(top) | Data::Masked(top) => {
                encode(top * (0.8 * along + 0.2 * rng.f64()))
            }
            Data::Spots if is_near(SPOTS[0]) => encode(3000.0 + 99.0 * rng.f64()),
            Data::Spots if is_near(SPOTS[1]) => encode(99.0 * rng.f64()),
            Data::Spots => encode(1000.0 + 999.0 * rng.f64()),
            Data::Ties if rng.f64() < along => rng.u64(..) & sample.all_bits(),
            Data::Ties | Data::Constant => sample.all_bits() / 3,
        }
    };
    (0..voxel_count(extent)).map(draw).collect()
}

fn check(method: &str, filter: Filter, sample: SampleType, data: Data, extent: Extent) {
    let (rng, pool) = (&mut Rng::with_seed(voxel_count(extent) as u64), &thread_pool(2));
    let samples = &samples(rng, data, sample, extent);
    let holes = Vec::from_iter((0..samples.len()).map(|it| u8::from(it % 997 > 300 && rng.bool())));
    let mask = matches!(data, Data::Masked(_)).then_some(&holes[..]);
    let inputs = [tests::input(sample, extent), tests::mask(extent)];
    let program =
        &tests::program(&filter, &inputs[..1 + usize::from(mask.is_some())], None).unwrap();
    let flags = mask.map(|mask| mask.iter().map(|&flag| flag.into()).collect());
    let inputs: Vec<_> = [samples.clone()].into_iter().chain(flags).collect();
    let (uncut, step) = (Trial::new(program, &inputs), &program.steps[0]);
    let context = format!("{:?} on {sample:?} {data:?} {extent:?}", step.size);

    let spots = SPOTS.map(|[x, y, z]| ((z * extent[Y] + y) * extent[X] + x) % samples.len());
    let drawn = std::iter::repeat_with(|| rng.usize(..samples.len()));
    let mut checked = vec![0, samples.len() - 1, spots[0], spots[1]];
    checked.extend(drawn.take((500_000 / voxel_count(step.size)).min(500)));
    let expected = reference::windowed(step, &Volume { extent, samples, mask }, checked.clone());

    let run = |isa: InstructionSet, trial: &Trial| {
        let backend = CpuBackend::variants(program, pool, isa).next().unwrap();
        let (output, outcome) = trial.run(&backend).unwrap();
        assert_eq!(outcome.schedule.methods, [method], "{context}");
        (output, outcome.changed)
    };
    let band = Some([extent[X] * 2 / 3, extent[Y] * 3 / 4]);
    let cut = run(InstructionSet::best(), &Trial { band, slab_depth: Some(13), ..uncut.clone() });
    for (&index, answer) in checked.iter().zip(expected) {
        assert_eq!(cut.0[index], answer.raw, "voxel {index}, {context}");
    }
    for isa in InstructionSet::available() {
        assert!(run(isa, &uncut) == cut, "{}, {context}", isa.name());
    }
}

fn median(size: Extent) -> Filter {
    Filter::median(Window::size(size))
}

#[test]
fn bit_planes_after_counting_the_leading_bits() {
    let planes = |filter, sample, data| check("bit planes", filter, sample, data, [261, 35, 9]);
    planes(median([7, 7, 7]), U16, Data::Slope(65535.0));
    planes(median([6, 7, 8]).even(Even::Mean), F32, Data::Slope(1.0));
    planes(Filter::percentile(Window::size([7, 7, 7]), 70.0), U8, Data::Slope(255.0));
    planes(Filter::rank(Window::size([2, 9, 5]), 3), I64, Data::Ties);
    planes(median([70, 3, 1]), I16, Data::Spoilt(-300.0));
}

#[test]
fn counting_single_keys() {
    let count = |filter, sample, data| check("counting", filter, sample, data, [70, 67, 15]);
    count(median([15, 15, 15]), U8, Data::Slope(255.0));
    count(median([12, 14, 16]).even(Even::Mean), I16, Data::Slope(-500.0));
    count(median([33, 35, 1]), U64, Data::Masked(400.0));
    count(Filter::rank(Window::size([13, 13, 13]), 1), I16, Data::Spoilt(300.0));
    count(median([13, 13, 13]), U16, Data::Constant);
}

#[test]
fn counting_buckets() {
    let count = |filter, sample, data| check("counting", filter, sample, data, [70, 67, 15]);
    count(median([15, 16, 15]).border(Border::Shrink), U16, Data::Slope(65535.0));
    count(Filter::percentile(Window::size([11, 17, 9]), 97.0), F32, Data::Spoilt(-1.0));
    count(median([9, 16, 7]).nan(NanRule::Propagate), F64, Data::Spoilt(1e9));
    count(Filter::outliers(Window::size([31, 31, 3]), 0.05, Which::Both), F32, Data::Masked(1.0));
    count(median([13, 17, 13]), I64, Data::Ties);
}

#[test]
fn small_boxes_sweep_the_tiles_whose_keys_lie_far_apart() {
    let count = |filter, sample, data| check("counting", filter, sample, data, [131, 35, 33]);
    count(median([9, 9, 9]), U16, Data::Slope(1200.0));
    count(Filter::percentile(Window::size([11, 8, 15]), 20.0), F32, Data::Masked(1.0));
}

#[test]
fn counting_past_sixteen_bits() {
    let count = |filter, sample, data| check("counting", filter, sample, data, [30, 20, 10]);
    count(median([41, 41, 41]), U16, Data::Slope(65535.0));
    count(median([39, 39, 39]), U8, Data::Slope(255.0));
    count(median([35, 33, 33]), U8, Data::Masked(255.0));
    count(median([3, 255, 131]), U8, Data::Constant);
}

#[test]
fn sweeps_between_bounds() {
    let sweep = |filter, sample, data| check("sorted sweep", filter, sample, data, [67, 18, 35]);
    let ball = Window::ball;
    sweep(Filter::median(ball([7.0; 3])), F32, Data::Spots);
    sweep(Filter::median(ball([10.0; 3])), U16, Data::Slope(300.0));
    sweep(Filter::percentile(ball([8.0; 3]), 30.0), F32, Data::Masked(1.0));
    sweep(Filter::median(ball([25.0, 25.0, 0.0])), F64, Data::Ties);
}

#[test]
fn single_images_and_thin_volumes() {
    let disc = Window::ball([25.0, 25.0, 0.0]);
    for extent in [[131, 139, 1], [37, 75, 3]] {
        let check = |method, filter, sample, data| check(method, filter, sample, data, extent);
        check("bit planes", median([7, 5, 1]), U16, Data::Masked(999.0));
        check("sorting network", median([5, 5, 1]), U16, Data::Masked(999.0));
        check("sorting network", median([3, 3, 1]), F32, Data::Spoilt(1.0));
        check("sorting network", median([11, 1, 1]), U8, Data::Slope(255.0));
        check("sorting network", Filter::rank(Window::size([2, 2, 1]), 1), I64, Data::Ties);
        check("sorting network", Filter::rank(Window::size([4, 2, 2]), 12), I16, Data::Ties);
        check("sorting network", Filter::median(Window::ball([1.0; 3])), F64, Data::Slope(1.0));
        check("bit planes", Filter::median(Window::ball([3.0; 3])), F32, Data::Spoilt(1.0));
        check("sorting network", median([3, 3, 3]), I16, Data::Slope(-999.0));
        check(
            "bit planes",
            Filter::outliers(Window::size([3, 11, 4]), 9.0, Which::Both),
            U8,
            Data::Slope(255.0),
        );
        check("counting", median([15, 15, 14]).even(Even::Mean), F32, Data::Spoilt(1.0));
        check("counting", median([16, 15, 15]).border(Border::Shrink), U8, Data::Slope(255.0));
        check("counting", median([15, 15, 15]).border(Border::Constant), U16, Data::Ties);
        check(
            "counting",
            Filter::outliers(Window::size([15; 3]), 9.0, Which::Both),
            U8,
            Data::Slope(255.0),
        );
        check("sorted sweep", Filter::median(Window::ball([8.0; 3])), F32, Data::Masked(1.0));
        check("sorted sweep", Filter::median(disc.clone()), F32, Data::Slope(1.0));
    }
}
