//! Properties of the planner, under small made-up limits.

use proptest::prelude::*;

use super::*;
use crate::{
    graph::{
        border::Border,
        expression::{Bits, Expression, Term},
        footprint::Footprint,
        program::{Program, ProgramInput},
        stage::{Edges, Rank, Stage},
        step::{Step, Work},
        tests::{input, one_pass, repeated_gaussian},
        tiling::Tiling,
        whole::Graph,
    },
    volume::{Extent, SampleType, X, Y, Z, voxel_count},
};

const AMPLE: DeviceLimits =
    DeviceLimits { image: None, allocation: usize::MAX, memory: usize::MAX };

struct MadeUpDevice<'a>(&'a Program, DeviceLimits);

impl Demands for MadeUpDevice<'_> {
    fn staging_slabs(&self) -> usize {
        3
    }

    fn preferred_depth(&self, _: [usize; 2]) -> (usize, usize) {
        (16, 4)
    }

    fn host_bytes(&self, _: &BlockBounds) -> usize {
        100
    }

    fn device_needs(&self, block: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)> {
        let mut allocations = block.buffer_bytes(self.0, &buffer_numbers(self.0, |_| false));
        allocations.extend([block.input_bytes(self.0), block.output_bytes(self.0)]);
        Some((self.1, allocations))
    }
}

/// For one volume, with no other demands.
pub fn planner(program: &Program, output: Extent, memory: usize) -> Planner<'_> {
    Planner {
        program,
        output,
        volumes: 1,
        memory,
        slab_depth: None,
        has_chunks: false,
        has_cheap_bands: false,
        spare: None,
    }
}

/// The program for a volume of this extent. An axis of its mask that is one voxel long stays so.
fn sized(mut program: Program, extent: Extent) -> Program {
    program.inputs[0].extent = extent;
    for mask in &mut program.inputs[1..] {
        mask.extent = [X, Y, Z].map(|axis| if mask.extent[axis] == 1 { 1 } else { extent[axis] });
    }
    program
}

fn program(windows: &[(Extent, Border)]) -> Program {
    let stage = |&(size, border): &(Extent, Border)| {
        let edges = Edges { border, ..Edges::default() };
        Stage { edges, ..Stage::rank(Footprint::cuboid(size).unwrap(), Rank::Nth(1)) }
    };
    let stages: Vec<Stage> = windows.iter().map(stage).collect();
    one_pass(
        &Graph::compile(&stages, &[input(SampleType::U16, [2; 3])], SampleType::U16, None).unwrap(),
    )
}

fn programs() -> impl Strategy<Value = Program> {
    use Border::*;
    let borders = prop::sample::select(vec![Reflect, Mirror, Nearest, Wrap, Constant, Shrink]);
    let windows = prop::collection::vec(([1..8usize, 1..8, 1..8], borders), 1..4);
    let extras =
        prop::collection::vec((0..3usize, [1..4usize, 1..4, 1..4], prop::bool::weighted(0.3)), 3);
    let mask = prop::option::of([1..3usize, 1..3, 1..3]);
    (windows, extras, mask).prop_map(|(windows, extras, mask)| {
        // After each window may come a subtraction of its input, or a stride.
        let (mut program, mut steps) = (program(&windows), Vec::<Step>::new());
        program.inputs.extend(mask.map(|extent| ProgramInput { sample: SampleType::U8, extent }));
        let (mut read, inputs) = (0, program.inputs.len());
        for (window, (kind, stride, has_tiles)) in program.steps.drain(..).zip(extras) {
            let masked = mask.is_some() && steps.iter().all(|it| it.stride == [1; 3]);
            let voxel = |value| Expression::from(Term::Voxel(value, SampleType::U16, Bits::All));
            let pointwise = |expression: Expression| Step {
                inputs: expression.values(),
                work: Work::Pointwise { expression, float: SampleType::F32 },
                size: [1; 3],
                centre: [0; 3],
                border: Border::Nearest,
                ..window.clone()
            };
            // Only the FFT's outputs matter to the planner.
            let outputs = [stride[Y] * stride[Z], stride[X] + 2];
            let tiling = (has_tiles && !masked).then_some(Tiling {
                outputs,
                lengths: [0; 2],
                points_per_output: 1.0,
            });
            let (result, reads) =
                (inputs + steps.len(), [read].into_iter().chain(masked.then_some(1)));
            steps.push(Step { inputs: reads.collect(), tiling, ..window.clone() });
            steps.extend(match kind {
                0 => Some(pointwise(voxel(read) - voxel(result))),
                1 => Some(Step { stride, ..pointwise(voxel(result)) }),
                _ => None,
            });
            read = inputs + steps.len() - 1;
        }
        Program { steps, ..program }
    })
}

fn config() -> ProptestConfig {
    let rng_seed = prop::test_runner::RngSeed::Fixed(7);
    ProptestConfig { cases: 1000, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_voxel_is_written_once_within_every_limit(
        program in programs(),
        (output, rest) in ([1..30usize, 1..30, 1..30], 0..27usize),
        image in [6..40usize, 6..40, 6..40],
        (allocation, device_memory, memory) in (500..20_000usize, 1000..40_000usize, 10_000..400_000usize),
        slab_depth in prop::option::of(1..40usize),
    ) {
        let limits = DeviceLimits { image: Some(image), allocation, memory: device_memory };
        let bin = program.bin();
        let output = [X, Y, Z].map(|axis| output[axis].div_ceil(bin[axis]));
        let extent = [X, Y, Z].map(|axis| output[axis] * bin[axis] + rest % bin[axis]);
        let program = sized(program, extent);
        let device = MadeUpDevice(&program, limits);
        let planner = Planner { slab_depth, ..planner(&program, output, memory) };
        let Ok(cut) = planner.cut(&[&device]) else {
            let [width, height] = planner.tile();
            let voxel = BlockBounds::new(&program, [width, height, 1]);
            let rows = output[Y].min((program.halo(Y) / 4).max(4).max(height));
            let band = BlockBounds::new(&program, [output[X], rows, 1]);
            let needs = device.device_needs(&voxel).unwrap().1;
            prop_assert!(
                 (0..3).any(|axis| voxel.largest_held()[axis] > image[axis])
                    || needs.iter().any(|&bytes| bytes > allocation)
                    || needs.iter().sum::<usize>() > device_memory
                    || 3 * (band.input_bytes(&program) + band.output_bytes(&program)) + 100 + band.map_bytes() > memory,
                "refused although one voxel or tile at a time would fit"
            );
            return Ok(());
        };

        let bounds = &cut.blocks[0];
        let needs = device.device_needs(bounds).unwrap().1;
        prop_assert!(needs.iter().all(|&bytes| bytes <= allocation));
        prop_assert!(needs.iter().sum::<usize>() <= device_memory && cut.host_bytes <= memory);
        prop_assert!(slab_depth.is_none_or(|depth| bounds.block[Z] <= depth));
        prop_assert_eq!(bounds.block[Z], cut.slab.block[Z]);

        let mut writes = vec![0; voxel_count(output)];
        let [xs, ys, zs] = [X, Y, Z].map(|axis| spans(0..output[axis], bounds.block[axis]));
        for z in zs.clone().flatten() {
            for y in ys.clone().flatten() {
                xs.clone().flatten().for_each(|x| writes[(z * output[Y] + y) * output[X] + x] += 1);
            }
        }
        prop_assert!(writes.iter().all(|&count| count == 1));

        for (axis, ranges) in [xs, ys, zs].into_iter().enumerate() {
            // A crop or a band may start anywhere.
            let cropped = (axis != Z && bounds.block[axis] < output[axis]).then(|| bounds.spans(axis, rest % output[axis]..output[axis]));
            let ranges = ranges.chain(cropped.into_iter().flatten());
            for range in ranges {
                let layout = AxisLayout::new(&program, axis, range);
                for (input, held) in layout.held.iter().enumerate() {
                    prop_assert!(held.length() <= bounds.held[input][axis].min(image[axis]));
                    prop_assert!(axis != Z || held.length() <= cut.slab.held[input][Z]);
                }
                for ((map, most), tiles) in layout.steps.iter().zip(&bounds.outputs).zip(&bounds.tiles) {
                    prop_assert!(axis == Z || map[0].tiles.len() <= tiles[axis]);
                    prop_assert!(map[0].output_length <= most[axis]);
                }
            }
        }
    }

    #[test]
    fn maps_lead_to_the_voxels_that_the_borders_name(
        program in programs(),
        (length, start, count) in (1..30usize, 0..30usize, 1..30usize),
    ) {
        let output = start % length..(start % length + count).min(length);
        let length = (length + 1) * program.bin()[X] - 1 - count % program.bin()[X];
        let program = sized(program, [length, 99, 99]);
        let layout = AxisLayout::new(&program, X, output.clone());

        // Each step hashes its windows, once over the whole axis and once through the maps.
        let hashes = |inputs: Vec<Vec<u64>>, width| {
            let hash = |first| inputs.iter().flat_map(|it| &it[first..first + width]).fold(1u64, |sum, &value| sum.wrapping_mul(1_000_003) ^ value);
            (0..=inputs[0].len() - width).map(hash).collect::<Vec<_>>()
        };
        let mut whole: Vec<Vec<u64>> = program.inputs.iter().map(|it| (1..=it.extent[X] as u64).collect()).collect();
        let kept = |(held, all): (&Packed, &Vec<u64>)| held.ranges.iter().flat_map(|range| all[range.clone()].to_vec()).collect();
        let mut held: Vec<Vec<u64>> = layout.held.iter().zip(&whole).map(kept).collect();
        for (step, maps) in program.steps.iter().zip(&layout.steps) {
            let (width, before, stride) = (step.size[X], step.centre[X] as isize, step.stride[X]);
            let padded = |&input: &usize| {
                let length = whole[step.inputs[0]].len();
                let positions = -before..(length / stride + width - 1) as isize - before;
                positions.map(|at| step.border.fold(at * stride as isize, length).map_or(0, |at| whole[input][at % whole[input].len()])).collect()
            };
            let all = hashes(step.inputs.iter().map(padded).collect(), width);

            let mapped = |(&input, map): (&usize, &AxisMap)| {
                assert_eq!(held[input].len(), map.source_length);
                map.source.iter().map(|&at| if at == OUTSIDE { 0 } else { held[input][at as usize] }).collect()
            };
            let part = hashes(step.inputs.iter().zip(maps).map(mapped).collect(), width);
            for AxisTile { map, first_output } in &maps[0].tiles {
                let tile = hashes(vec![mapped((&step.inputs[0], map))], width);
                prop_assert!(all.chunks(step.tile(X).unwrap()).any(|whole| whole == tile));
                prop_assert_eq!(&tile[map.owned.clone()], &part[*first_output..][..map.owned.len()]);
            }
            let AxisMap { owned, bin, .. } = maps[0].clone();
            prop_assert_eq!(&part[owned], &all[output.start * bin..output.end * bin]);
            whole.push(all);
            held.push(part);
        }
        prop_assert_eq!(held[program.values() - 1].len(), output.len());
    }
}

#[test]
fn memory_does_not_grow_with_depth() {
    let [shallow, deep] = [100, 1_000_000].map(|planes| {
        let program = &sized(program(&[([7; 3], Border::Wrap)]), [64, 64, planes]);
        planner(program, [64, 64, planes], usize::MAX)
            .cut(&[&MadeUpDevice(program, AMPLE)])
            .unwrap()
    });
    assert_eq!(shallow, deep);
}

#[test]
fn planes_that_do_not_fit_are_cut_into_bands_of_useful_depth() {
    for (extent, cuts_rows) in [([30_000, 30_000, 100], false), ([1 << 24, 64, 100], true)] {
        let (program, memory) = (&sized(program(&[([7; 3], Border::Reflect)]), extent), 200 << 20);
        let cut = planner(program, extent, memory).cut(&[&MadeUpDevice(program, AMPLE)]).unwrap();
        let [width, _, depth] = cut.slab.block;
        assert!(cut.host_bytes <= memory && depth >= 4 && cut.slowdown < 1.5, "{cut:?}");
        assert!(width < extent[X] || !cuts_rows, "{cut:?}");
    }
}

#[test]
fn a_long_chain_is_one_slab_where_that_fits_and_else_tells_its_slowdown() {
    let (extent, program) = ([512; 3], &repeated_gaussian(30, [512; 3]));
    let cut = |limits| {
        planner(program, extent, 520 << 20).cut(&[&MadeUpDevice(program, limits)]).unwrap()
    };
    let whole = cut(AMPLE);
    assert_eq!((whole.slab.block, whole.blocks[0].block, whole.slowdown), (extent, extent, 1.0));
    let parts = cut(DeviceLimits { memory: 700 << 20, ..AMPLE });
    assert!(parts.host_bytes <= 520 << 20 && parts.slowdown > 2.0, "{parts:?}");
}
