//! Properties of the planner, under small made-up limits.

use proptest::prelude::*;

use super::*;
use crate::{
    graph::{
        border::Border,
        footprint::Footprint,
        program::{Input, Program},
        stage::{NanRule, Operation, Rank, Stage},
    },
    volume::{Extent, SampleType, X, Y, Z, voxel_count},
};

struct MadeUpDevice<'a>(&'a Program, DeviceLimits);

impl Demands for MadeUpDevice<'_> {
    fn staged_slabs(&self) -> usize {
        3
    }

    fn preferred_depth(&self) -> (usize, usize) {
        (16, 4)
    }

    fn host_bytes(&self, _: &BlockBounds) -> usize {
        100
    }

    fn device_needs(&self, block: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)> {
        let [first, second] = block.intermediate_bytes(self.0);
        Some((self.1, vec![block.input_bytes(self.0), block.output_bytes(self.0), first, second]))
    }
}

fn program(windows: &[(Extent, Border)], masked: bool) -> Program {
    let stage = |&(size, border): &(Extent, Border)| {
        let operation =
            Operation::Rank { footprint: Footprint::cuboid(size).unwrap(), rank: Rank::Nth(1) };
        Stage { operation, border, fill: 0.0, nan: NanRule::Omit }
    };
    let stages: Vec<Stage> = windows.iter().map(stage).collect();
    Program::compile(&stages, Input { sample: SampleType::U16, scale: None, masked }, None).unwrap()
}

fn programs() -> impl Strategy<Value = Program> {
    use Border::*;
    let borders = prop::sample::select(vec![Reflect, Mirror, Nearest, Wrap, Constant, Shrink]);
    let windows = prop::collection::vec(([1..8usize, 1..8, 1..8], borders), 1..4);
    (windows, any::<bool>()).prop_map(|(windows, masked)| program(&windows, masked))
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
        extent in [1..30usize, 1..30, 1..30],
        image in [6..40usize, 6..40, 6..40],
        (allocation, device_memory, memory) in (500..20_000usize, 1000..40_000usize, 10_000..400_000usize),
        slab_depth in prop::option::of(1..40usize),
    ) {
        let limits = DeviceLimits { image: Some(image), allocation, memory: device_memory };
        let device = MadeUpDevice(&program, limits);
        let request = Request { program: &program, extent, planes: extent[Z], memory, slab_depth, spare: None };
        let Ok(cut) = request.cut(&[&device]) else {
            let voxel = BlockBounds::new(&program, extent, [1; 3]);
            let plane = BlockBounds::new(&program, extent, [extent[X], extent[Y], 1]);
            let needs = device.device_needs(&voxel).unwrap().1;
            prop_assert!(
                (0..3).any(|axis| voxel.held[axis] > image[axis])
                    || needs.iter().any(|&bytes| bytes > allocation)
                    || needs.iter().sum::<usize>() > device_memory
                    || 3 * (plane.input_bytes(&program) + plane.output_bytes(&program)) + 100 + plane.map_bytes() > memory,
                "refused although one voxel at a time would fit"
            );
            return Ok(());
        };

        let bounds = &cut.blocks[0];
        let needs = device.device_needs(bounds).unwrap().1;
        prop_assert!(needs.iter().all(|&bytes| bytes <= allocation));
        prop_assert!(needs.iter().sum::<usize>() <= device_memory && cut.host_bytes <= memory);
        prop_assert!(slab_depth.is_none_or(|depth| bounds.block[Z] <= depth));
        prop_assert_eq!(bounds.block[Z], cut.slab.block[Z]);

        let mut writes = vec![0; voxel_count(extent)];
        let [xs, ys, zs] = [X, Y, Z].map(|axis| spans(0..extent[axis], bounds.block[axis]));
        for z in zs.clone().flatten() {
            for y in ys.clone().flatten() {
                xs.clone().flatten().for_each(|x| writes[(z * extent[Y] + y) * extent[X] + x] += 1);
            }
        }
        prop_assert!(writes.iter().all(|&count| count == 1));

        for (axis, ranges) in [xs, ys, zs].into_iter().enumerate() {
            for range in ranges {
                let layout = AxisLayout::new(&program.steps, axis, extent[axis], range);
                prop_assert!(layout.held_length() <= bounds.held[axis].min(image[axis]));
                prop_assert!(axis != Z || layout.held_length() <= cut.slab.held[Z]);
                for (map, most) in layout.steps.iter().zip(&bounds.outputs) {
                    prop_assert!(map.output_length <= most[axis]);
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
        let layout = AxisLayout::new(&program.steps, X, length, output.clone());
        // Each step hashes its window, once over the whole axis and once through the maps.
        let hash = |window: &[u64]| window.iter().fold(1u64, |sum, &value| sum.wrapping_mul(1_000_003) ^ value);
        let mut whole: Vec<u64> = (1..=length as u64).collect();
        let mut held: Vec<u64> = layout.held.iter().flat_map(|range| whole[range.clone()].to_vec()).collect();
        for (step, map) in program.steps.iter().zip(&layout.steps) {
            let (width, before) = (step.size[X], step.centre[X] as isize);
            let positions = -before..(length + width - 1) as isize - before;
            let folded = |at| step.border.fold(at, length).map_or(0, |at| whole[at]);
            whole = positions.map(folded).collect::<Vec<_>>().windows(width).map(hash).collect();

            prop_assert_eq!(held.len(), map.source_length);
            let mapped = |&at: &i32| if at == OUTSIDE { 0 } else { held[at as usize] };
            held = map.source.iter().map(mapped).collect::<Vec<_>>().windows(width).map(hash).collect();
            prop_assert_eq!(&held[map.owned.clone()], &whole[output.clone()]);
        }
        prop_assert_eq!(held.len(), output.len());
    }
}

#[test]
fn memory_does_not_grow_with_depth() {
    let program = &program(&[([7; 3], Border::Wrap)], false);
    let device = MadeUpDevice(
        program,
        DeviceLimits { image: None, allocation: usize::MAX, memory: usize::MAX },
    );
    let request = |planes| Request {
        program,
        extent: [64, 64, planes],
        planes,
        memory: usize::MAX,
        slab_depth: None,
        spare: None,
    };
    assert_eq!(request(100).cut(&[&device]).unwrap(), request(1_000_000).cut(&[&device]).unwrap());
}
