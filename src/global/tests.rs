//! Random jobs against plain arithmetic.

use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{
    buffer,
    project::{Along, Project, Reduction},
    resample::{Interpolation, Resample},
};
use crate::{
    error::Result,
    graph::global::{GlobalOp, Upstream, Wanted},
    plan::{boxes, within},
    volume::{
        Extent, Grid, Number, ReadPlan, Region, SampleType, Sink, Source, X, Y, Z, extent_of,
        voxel_count, whole,
    },
};

const VOLUMES: usize = 4;
const AMPLE: usize = 1 << 30;

fn places(region: &Region) -> Vec<Extent> {
    let [x, y, z] = region.clone();
    let row = |y, z| x.clone().map(move |x| [x, y, z]);
    z.flat_map(|z| y.clone().flat_map(move |y| row(y, z))).collect()
}

fn index(extent: Extent, volume: usize, [x, y, z]: Extent) -> usize {
    ((volume * extent[Z] + z) * extent[Y] + y) * extent[X] + x
}

/// An input that holds its reader to the plan, and streams in pieces of any shape.
struct Input {
    extent: Extent,
    sample: SampleType,
    raw: Vec<u64>,
    rng: Rng,
    plan: Option<ReadPlan>,
    read_to: (usize, usize),
    streams: usize,
}

impl Input {
    fn new(rng: &mut Rng, extent: Extent, nan_share: f64) -> Self {
        let sample = rng.choice(SampleType::ALL).unwrap();
        let voxel = |_| match sample.is_float() {
            true if rng.f64() < nan_share => sample.nan_bits() | 1,
            true => sample.encode(Number::Float(rng.f64() * 600.0 - 200.0)).0,
            false => rng.u64(..) & sample.all_bits(),
        };
        let raw = (0..VOLUMES * voxel_count(extent)).map(voxel).collect();
        Self { extent, sample, raw, rng: rng.fork(), plan: None, read_to: (0, 0), streams: 0 }
    }

    fn raw(&self, volume: usize, at: Extent) -> u64 {
        self.raw[index(self.extent, volume, at)]
    }

    fn fill(&self, volume: usize, region: &Region, into: &mut [u8]) {
        for (place, at) in places(region).into_iter().enumerate() {
            self.sample.store(into, place, self.raw(volume, at));
        }
    }
}

impl Source for Input {
    fn prepare(&mut self, plan: &ReadPlan) {
        (self.plan, self.read_to) = (Some(plan.clone()), (0, 0));
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let plan = self.plan.as_ref().unwrap();
        assert!(region.iter().zip(&plan.region).all(|(a, b)| b.start <= a.start && a.end <= b.end));
        assert!(region[X].len() <= plan.band[X] && region[Y].len() <= plan.band[Y]);
        assert!(!plan.is_in_order || (volume, region[Z].start) >= self.read_to);
        self.read_to = (volume, region[Z].end);
        self.fill(volume, region, into);
        Ok(())
    }
}

impl Upstream for Input {
    fn stream(&mut self, volumes: &[usize], region: &Region, sink: &mut dyn Sink) -> Result<()> {
        self.streams += 1;
        let shape = extent_of(region).map(|length| self.rng.usize(length.div_ceil(3)..=length));
        for (place, &volume) in volumes.iter().enumerate() {
            for piece in boxes(region, shape) {
                let bytes = voxel_count(extent_of(&piece)) * self.sample.bytes();
                let mut words = buffer(bytes);
                self.fill(volume, &piece, cast_slice_mut(&mut words));
                sink.write(place, &within(&piece, region), &cast_slice(&words)[..bytes])?;
            }
        }
        Ok(())
    }

    fn source(&mut self) -> &mut dyn Source {
        self
    }
}

/// Checks that each voxel comes once, and in order.
struct Output {
    extent: Extent,
    sample: SampleType,
    raw: Vec<Option<u64>>,
    last: Option<[usize; 4]>,
}

impl Sink for Output {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let start = [volume, region[Y].start, region[X].start, region[Z].start];
        assert!(self.last.replace(start) < Some(start));
        assert_eq!(voxels.len(), voxel_count(extent_of(region)) * self.sample.bytes());
        for (place, at) in places(region).into_iter().enumerate() {
            let raw = self.sample.load(voxels, place);
            assert!(self.raw[index(self.extent, volume, at)].replace(raw).is_none());
        }
        Ok(())
    }
}

/// The raw samples, and how many were clipped.
fn run(op: &dyn GlobalOp, input: &mut Input, wanted: &Wanted) -> Result<(Vec<u64>, u64)> {
    let extent = extent_of(wanted.region);
    let raw = vec![None; wanted.volumes.len() * voxel_count(extent)];
    let mut output = Output { extent, sample: wanted.output, raw, last: None };
    let clipped = op.run(input, wanted, &mut output)?;
    Ok((output.raw.into_iter().map(Option::unwrap).collect(), clipped))
}

fn pools() -> [ThreadPool; 2] {
    [1, 3].map(|count| ThreadPoolBuilder::new().num_threads(count).build().unwrap())
}

fn some_region(rng: &mut Rng, extent: Extent) -> Region {
    extent.map(|length| {
        let start = rng.usize(..length) * rng.usize(..2);
        start..rng.usize(start + 1..=length).max(length * rng.usize(..2))
    })
}

fn some_output(rng: &mut Rng, input: &Input) -> SampleType {
    if rng.bool() { input.sample } else { rng.choice(SampleType::ALL).unwrap() }
}

/// The weight of each of the input's voxels along an axis.
fn weights(
    length: usize,
    grid: &Grid,
    axis: usize,
    index: usize,
    by: Interpolation,
) -> Vec<(usize, f64)> {
    let (at, width) = (grid.edge(axis, index as f64 + 0.5) - 0.5, grid.scale[axis].max(1.0));
    let is_whole_axis = grid.extent[axis] == 1 && grid.offset[axis] == 0.0;
    let mut weights = vec![0.0; length];
    for tap in (at - 3.0 * width) as i64..=(at + 3.0 * width) as i64 {
        let t = (tap as f64 - at).abs() / width;
        weights[tap.clamp(0, length as i64 - 1) as usize] += match by {
            Interpolation::Nearest => f64::from(tap as f64 == (at + 0.5).floor()),
            Interpolation::Linear => (1.0 - t).max(0.0),
            _ if t < 1.0 => 1.5 * t.powi(3) - 2.5 * t * t + 1.0,
            _ if t < 2.0 => -0.5 * t.powi(3) + 2.5 * t * t - 4.0 * t + 2.0,
            _ => 0.0,
        };
    }
    let is_inside = is_whole_axis || (-1e-9..length as f64 + 1e-9).contains(&(at + 0.5));
    let total: f64 = weights.iter().sum();
    let weighed = weights.into_iter().enumerate().filter(|it| is_inside && it.1.abs() > 1e-9);
    weighed.map(|(tap, weight)| (tap, weight / total)).collect()
}

#[test]
fn resampling_agrees_with_its_definition_however_it_is_cut() {
    let (pools, mut banded, mut refused) = (pools(), 0, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let extent =
            if seed % 50 == 0 { [130, 18, 2] } else { [7, 7, 14].map(|most| rng.usize(1..=most)) };
        let mut grid = Grid::of(extent);
        for axis in [X, Y, Z] {
            let scale =
                rng.choice([1.0, 1.0, 0.5, 2.0, 3.0, 1.0 / 3.0, 0.77, 0.5 / 0.3, 1000.0]).unwrap();
            grid.scale[axis] = if seed % 50 == 0 { 0.5 } else { scale };
            grid.offset[axis] = rng.choice([0.0, 0.0, 0.0, 0.0, -1.0, 0.5, -2.3]).unwrap();
            let length = (extent[axis] as f64 / grid.scale[axis] + 0.5) as usize;
            grid.extent[axis] = length.max(1) + rng.usize(..6) / 5 * 2;
        }
        let by = rng
            .choice([Interpolation::Linear, Interpolation::Cubic, Interpolation::Nearest])
            .unwrap();
        let (op, mut input) = (Resample::new(extent, grid, by), Input::new(rng, extent, 0.01));
        let (sample, output, all) = (input.sample, some_output(rng, &input), whole(grid.extent));
        let wanted = Wanted {
            volumes: &[1, 3],
            region: &all,
            input: sample,
            output,
            memory: AMPLE,
            threads: &pools[0],
        };
        let (found, clipped) = run(&op, &mut input, &wanted).unwrap();
        assert!(input.plan.as_ref().unwrap().is_in_order);

        let taps = [X, Y, Z].map(|axis| {
            Vec::from_iter(all[axis].clone().map(|it| weights(extent[axis], &grid, axis, it, by)))
        });
        let is_picked = by == Interpolation::Nearest || (0..3).all(|it| grid.keeps(it, extent));
        let is_single = [sample, output].map(SampleType::working_float) == [SampleType::F32; 2];
        let precision = if is_single || output == SampleType::F32 { 1e-5 } else { 1e-12 };
        let (mut surely, mut maybe) = (0, 0);
        for (place, &volume) in wanted.volumes.iter().enumerate() {
            for at in places(&all) {
                let (mut sum, mut size, mut last) = (0.0, 0.0, 0);
                for (z, wz) in &taps[Z][at[Z]] {
                    for (y, wy) in &taps[Y][at[Y]] {
                        for (x, wx) in &taps[X][at[X]] {
                            last = input.raw(volume, [*x, *y, *z]);
                            let term = wx * wy * wz * sample.decode(last).to_f64();
                            (sum, size) = (sum + term, size + term.abs());
                        }
                    }
                }
                let raw = found[index(grid.extent, place, at)];
                let ends = [-1.0, 1.0].map(|sign| match is_picked {
                    true => sample.cast(last, output),
                    false => output.encode(Number::Float(sum + sign * precision * size)),
                });
                let [low, high, value] = [ends[0].0, ends[1].0, raw].map(|it| output.decode(it));
                assert!(
                    raw == ends[0].0 || low <= value && value <= high,
                    "{seed} {at:?}: {value:?}, {sum}"
                );
                surely += u64::from(ends[0].1 && ends[1].1);
                maybe += u64::from(ends[0].1 || ends[1].1);
            }
        }
        assert!((surely..=maybe).contains(&clipped), "{seed}");

        let (region, memory) = (some_region(rng, grid.extent), 1 << rng.usize(10..17));
        let part = Wanted { volumes: &[3], region: &region, memory, threads: &pools[1], ..wanted };
        match run(&op, &mut input, &part) {
            Ok((part, _)) => {
                let same = places(&region).into_iter().map(|at| found[index(grid.extent, 1, at)]);
                assert!(same.eq(part), "{seed}");
                banded += usize::from(!input.plan.unwrap().is_in_order);
            }
            Err(error) => {
                assert!(error.to_string().contains("resample needs at least"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(banded > 20 && (1..100).contains(&refused), "{banded} in bands, {refused} refused");
}

#[test]
fn projections_agree_with_plain_arithmetic_however_they_are_cut() {
    use Reduction::*;
    let pools = pools();
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let extent = if seed % 50 == 0 { [1100, 2, 2] } else { [(); 3].map(|()| rng.usize(1..7)) };
        let (axis, by, omits_nan) =
            (rng.usize(..4), rng.choice([Max, Min, Mean, Sum]).unwrap(), rng.bool());
        let lists = rng.choice([[[0, 2], [1, 3]], [[0, 1], [2, 3]]]).unwrap();
        let along =
            if axis > Z { Along::Time(lists.map(Vec::from).into()) } else { Along::Axis(axis) };
        let (op, mut input) =
            (Project { input: extent, along, by, omits_nan }, Input::new(rng, extent, 0.3));
        let region = some_region(rng, [X, Y, Z].map(|it| if it == axis { 1 } else { extent[it] }));
        let (sample, output) = (input.sample, some_output(rng, &input));
        let memory = if rng.bool() { AMPLE } else { rng.usize(24..400) };
        let (volumes, threads) = (&lists.map(|it| it[0]), &pools[rng.usize(..2)]);
        let wanted = Wanted { volumes, region: &region, input: sample, output, memory, threads };

        let (mut expected, mut clipped) = (Vec::new(), 0);
        for (list, at) in
            lists.iter().flat_map(|list| places(&region).into_iter().map(move |at| (list, at)))
        {
            let mut line = at.map(|it| it..it + 1);
            line.iter_mut().zip(extent).skip(axis).take(1).for_each(|(it, length)| *it = 0..length);
            let volumes = &list[..if axis > Z { 2 } else { 1 }];
            let voxels = volumes
                .iter()
                .flat_map(|&volume| places(&line).into_iter().map(move |at| (volume, at)));
            let mut values: Vec<_> =
                voxels.map(|(volume, at)| sample.decode(input.raw(volume, at))).collect();
            values.retain(|it| !(omits_nan && it.is_nan()));
            let sum = values.iter().fold(0.0, |sum, it| sum + it.to_f64());
            let order = |a: &&Number, b: &&Number| a.partial_cmp(b).unwrap();
            let (raw, is_clipped) = output.encode(match by {
                _ if sum.is_nan() => Number::Float(sum),
                Sum => Number::Float(sum),
                _ if values.is_empty() => Number::Float(f64::NAN),
                Mean => Number::Float(sum / values.len() as f64),
                Max => *values.iter().max_by(order).unwrap(),
                Min => *values.iter().min_by(order).unwrap(),
            });
            expected.push(raw);
            clipped += u64::from(is_clipped && !values.is_empty());
        }
        assert_eq!(run(&op, &mut input, &wanted).unwrap(), (expected, clipped), "{seed}");
        assert!(memory < AMPLE || input.streams == 1, "{seed}");
    }
}
