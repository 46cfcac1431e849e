//! Random masks and labels against the definitions, computed as plainly as can be.

use fastrand::Rng;
use ndarray::Array3;

use super::parabolas::{Offsets, REACH};
use crate::{
    Column, Device, Filter, Input, Options, Runner, Sample, Values,
    backend::cpu::{floats::Float, simd::InstructionSet},
    volume::Extent,
};

/// A voxel's indices along z, y and x.
type At = (usize, usize, usize);

const CASES: u64 = 60;

/// Boxes of a few labels, with some noise. Some volumes are flat, and some span several words.
fn random_labels(rng: &mut Rng) -> Array3<u8> {
    let most = rng.choice([(1, 30, 70), (40, 6, 7), (9, 11, 13), (3, 4, 140)]).unwrap();
    let shape = (rng.usize(1..=most.0), rng.usize(1..=most.1), rng.usize(1..=most.2));
    let mut labels = Array3::zeros(shape);
    for _ in 0..rng.usize(0..12) {
        let [z, y, x] = [shape.0, shape.1, shape.2]
            .map(|it| rng.usize(0..it))
            .map(|it| it..it + rng.usize(1..14));
        let label = rng.u8(0..4);
        labels
            .indexed_iter_mut()
            .filter(|(at, _)| z.contains(&at.0) && y.contains(&at.1) && x.contains(&at.2))
            .for_each(|it| *it.1 = label);
    }
    let share = rng.choice([0.0, 0.03, 0.5]).unwrap();
    labels.mapv(|label| if rng.f64() < share { rng.u8(0..4) / 2 } else { label })
}

fn options(rng: &mut Rng, values: Values) -> Options {
    let (threads, slab_depth) = (Some(rng.usize(1..4)), rng.bool().then(|| rng.usize(1..5)));
    Options { device: Device::Cpu, values: Some(values), threads, slab_depth, ..Options::default() }
}

fn run<T: Sample>(words: &str, input: Input, shape: At, options: &Options) -> Array3<T> {
    let mut output = Array3::from_elem(shape, T::zeroed());
    let filter: Filter = words.parse().unwrap();
    Runner::new(options)
        .unwrap()
        .run(&filter, input, output.view_mut(), options, &())
        .expect(words);
    output
}

fn for_each_case(check: impl Fn(&mut Rng, Array3<u8>)) {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let labels = random_labels(&mut rng);
        check(&mut rng, labels);
    }
}

fn offset(a: At, b: At) -> Extent {
    [a.2.abs_diff(b.2), a.1.abs_diff(b.1), a.0.abs_diff(b.0)]
}

fn square(a: At, b: At, steps: [f64; 3]) -> f64 {
    offset(a, b).iter().zip(steps).map(|(&it, step)| (it as f64 * step).powi(2)).sum()
}

/// The voxels that differ from `at` by 1 along at most so many axes.
fn around(volume: &Array3<u8>, at: At, axes: usize) -> Vec<At> {
    let near = |index: usize| index.saturating_sub(1)..index + 2;
    let all =
        near(at.0).flat_map(|z| near(at.1).flat_map(move |y| near(at.2).map(move |x| (z, y, x))));
    all.filter(|&it| volume.get(it).is_some() && offset(it, at).iter().sum::<usize>() <= axes)
        .collect()
}

/// The connected sets of equal values other than 0, in the order of their first voxels.
fn flooded(volume: &Array3<u8>, axes: usize) -> Vec<Vec<At>> {
    let (mut left, mut objects) = (volume.clone(), Vec::new());
    for (start, &value) in volume.indexed_iter() {
        let (mut open, mut object) = (vec![start], Vec::new());
        while let Some(at) = open.pop() {
            if value != 0 && left[at] == value {
                left[at] = 0;
                object.push(at);
                open.extend(around(volume, at, axes));
            }
        }
        objects.extend((!object.is_empty()).then_some(object));
    }
    objects
}

fn on_border((z, y, x): At, (depth, height, width): At) -> bool {
    let is_end = |at: usize, length: usize| at == 0 || at + 1 == length;
    is_end(x, width) || is_end(y, height) || depth > 1 && is_end(z, depth)
}

#[test]
fn labels_and_their_table_are_those_of_a_flood_fill() {
    for_each_case(|rng, labels| {
        let (axes, values) =
            (rng.usize(1..=3), rng.choice([Values::Mask, Values::Labels]).unwrap());
        let objects =
            flooded(&labels.mapv(|it| if values == Values::Mask { it.min(1) } else { it }), axes);
        let mut expected = Array3::<u32>::zeros(labels.dim());
        objects
            .iter()
            .zip(1..)
            .for_each(|(object, label)| object.iter().for_each(|&at| expected[at] = label));
        let (words, options) =
            (format!("label --connectivity {}", [6, 18, 26][axes - 1]), options(rng, values));
        assert_eq!(
            run::<u32>(&words, labels.view().into(), labels.dim(), &options),
            expected,
            "{words}"
        );

        let table = Runner::new(&options).unwrap().objects(
            &words.parse().unwrap(),
            labels.view(),
            &options,
            &(),
        );
        let columns = table.unwrap().columns().unwrap();
        let mean = |of: &dyn Fn(At) -> usize| {
            Column::Floats(
                objects
                    .iter()
                    .map(|it| it.iter().map(|&at| of(at)).sum::<usize>() as f64 / it.len() as f64)
                    .collect(),
            )
        };
        let most = |of: &dyn Fn(At) -> usize| {
            Column::Integers(
                objects
                    .iter()
                    .map(|it| it.iter().map(|&at| of(at) as i128).max().unwrap())
                    .collect(),
            )
        };
        for (name, column) in [
            ("voxels", Column::Integers(objects.iter().map(|it| it.len() as i128).collect())),
            ("x", mean(&|at| at.2)),
            ("z", mean(&|at| at.0)),
            ("y1", most(&|at| at.1 + 1)),
            ("touches_border", most(&|at| on_border(at, labels.dim()).into())),
            ("input_mean", mean(&|at| labels[at].into())),
        ] {
            assert_eq!(columns.iter().find(|it| it.0 == name).unwrap().1, column, "{name}");
        }
    });
}

#[test]
fn keep_and_fill_holes_test_each_object() {
    for_each_case(|rng, labels| {
        let (shape, values) =
            (labels.dim(), rng.choice([Values::Intensity, Values::Labels]).unwrap());
        let (least, largest, clears, options) =
            (rng.usize(0..6), rng.usize(1..5), rng.bool(), options(rng, values));
        let touched = labels.mapv(|_| u8::from(rng.f64() < 0.3));
        let of_label = |label| {
            Vec::from_iter(labels.indexed_iter().filter(|it| *it.1 == label).map(|it| it.0))
        };
        let mut objects = if values == Values::Labels {
            (1..4).map(of_label).collect()
        } else {
            flooded(&labels.mapv(|it| it.min(1)), 1)
        };
        objects.retain(|it| it.len() >= least && it.iter().any(|&at| touched[at] != 0));
        objects.retain(|it| !(clears && it.iter().any(|&at| on_border(at, shape))));
        objects.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let mut expected = Array3::zeros(shape);
        objects.iter().take(largest).flatten().for_each(|&at| expected[at] = labels[at]);
        let words = format!(
            "keep --min-size {least} --largest {largest} --touching t {}",
            if clears { "--clear-border" } else { "" }
        );
        assert_eq!(
            run::<u8>(
                &words,
                Input::from(labels.view()).with("t", touched.view()),
                shape,
                &options
            ),
            expected,
            "{words}"
        );

        let mut expected = labels.mapv(|it| it.min(1));
        let holes = flooded(&labels.mapv(|it| u8::from(it == 0)), 1);
        let filled = holes
            .iter()
            .filter(|it| it.len() <= least && !it.iter().any(|&at| on_border(at, shape)));
        filled.flatten().for_each(|&at| expected[at] = 1);
        assert_eq!(
            run::<u8>(
                &format!("fill-holes --max-size {least}"),
                labels.view().into(),
                shape,
                &options
            ),
            expected
        );
    });
}

#[test]
fn distances_and_thicknesses_are_those_of_all_pairs() {
    for_each_case(|rng, mut mask| {
        let shape = mask.dim();
        mask[(rng.usize(..shape.0), rng.usize(..shape.1), rng.usize(..shape.2))] = 0;
        let steps @ [x, y, z] = rng.choice([[1.0; 3], [0.3, 0.3, 0.6], [1.7, 0.5, 0.8]]).unwrap();
        let sites = Vec::from_iter(mask.indexed_iter().filter(|it| *it.1 == 0).map(|it| it.0));
        let radii = Array3::from_shape_fn(shape, |at| {
            sites.iter().map(|&it| square(at, it, steps)).fold(f64::MAX, f64::min).sqrt()
        });
        let thickness = Array3::from_shape_fn(shape, |at| {
            let holding = radii.indexed_iter().filter(|(centre, radius)| {
                square(at, *centre, steps).sqrt() < **radius * (1.0 - 1e-9)
            });
            holding.map(|it| 2.0 * it.1).fold(0.0, f64::max)
        });
        let options = options(rng, Values::Mask);
        let words = |filter: &str| format!("{filter} --voxel-size {x},{y},{z}mm");
        let narrow = |filter: &str| {
            run::<f32>(&words(filter), mask.view().into(), shape, &options).mapv(f64::from)
        };
        let wide = run::<f64>(&words("distance"), mask.view().into(), shape, &options);
        for (found, expected, share) in [
            (narrow("distance"), &radii, 3e-7),
            (wide, &radii, 1e-14),
            (narrow("thickness"), &thickness, 2e-7),
        ] {
            assert!(
                found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= share * b),
                "{found}\n{expected}"
            );
        }
    });
}

#[test]
fn far_sites_are_found_with_every_instruction_set() {
    fn check<F: Float>(rng: &mut Rng, isa: InstructionSet) {
        let (length, weight, share) =
            (rng.usize(1..900), rng.choice([1.0, 6.25]).unwrap(), rng.f64().powi(6));
        let value = |rng: &mut Rng| {
            if rng.f64() < share { rng.u32(..300).pow(2).into() } else { f64::INFINITY }
        };
        let line = Vec::from_iter((0..length).map(|_| value(rng)));
        let least = |at: usize| {
            (0..length)
                .map(|it| line[it] + weight * (it.abs_diff(at) as f64).powi(2))
                .fold(f64::INFINITY, f64::min)
        };
        let expected = Vec::from_iter((0..length).map(|at| F::cast(least(at))));
        let mut row = Vec::from_iter(line.iter().map(|&it| F::cast(it)));
        let mut column = row.clone();
        Offsets::new(weight, length, REACH[0]).along_x(isa, &mut row, |square| square);
        Offsets::new(weight, length, REACH[1]).along_y(isa, &mut column);
        assert_eq!([&row, &column], [&expected; 2]);
    }
    for (seed, isa) in
        (0..40).flat_map(|seed| InstructionSet::available().into_iter().map(move |it| (seed, it)))
    {
        check::<f32>(&mut Rng::with_seed(seed), isa);
        check::<f64>(&mut Rng::with_seed(seed), isa);
    }
}

#[test]
fn a_large_ball_gives_a_mask_the_voxels_that_its_chords_give() {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let shape = (rng.usize(2..45), rng.usize(20..40), rng.usize(20..40));
        let (value, share) =
            (rng.choice([1, 255]).unwrap(), rng.choice([0.0001, 0.0005, 0.9997]).unwrap());
        let mask = Array3::from_shape_simple_fn(shape, || value * u8::from(rng.f64() < share));
        let radius =
            rng.choice(["12", "12.5", "13", "5,12,13", "0,13,13", "7.3,11.1,14.9"]).unwrap();
        let filter = ["erode", "dilate", "open", "close", "close --border mirror", "tophat"]
            [seed as usize % 6];
        let (words, options) =
            (format!("{filter} --shape ball --radius {radius}"), options(&mut rng, Values::Mask));
        let mut found = Array3::<u8>::zeros(shape);
        let report = Runner::new(&options).unwrap().run(
            &words.parse().unwrap(),
            mask.view(),
            found.view_mut(),
            &options,
            &(),
        );
        assert!(report.unwrap().to_json().contains("distance"), "{words}");
        // Only a mask of bytes goes by the distance.
        assert_eq!(
            found,
            run::<u8>(&words, mask.mapv(u16::from).view().into(), shape, &options),
            "{words}"
        );
    }
}

#[test]
fn each_plateau_that_is_a_peak_gets_its_middle_voxel() {
    for_each_case(|rng, heights| {
        let mut expected = Array3::zeros(heights.dim());
        for mut plateau in flooded(&(&heights + 1), 3) {
            let near = plateau.iter().flat_map(|&at| around(&heights, at, 3)).map(|at| heights[at]);
            let height = heights[plateau[0]];
            if near.clone().max() == Some(height) && near.min() < Some(height) {
                let sum = plateau
                    .iter()
                    .fold((0, 0, 0), |sum, at| (sum.0 + at.0, sum.1 + at.1, sum.2 + at.2));
                let count = plateau.len();
                plateau.sort_by_key(|&at| {
                    (square((at.0 * count, at.1 * count, at.2 * count), sum, [1.0; 3]) as u64, at)
                });
                expected[plateau[0]] = 1;
            }
        }
        let options = options(rng, Values::Intensity);
        assert_eq!(run::<u8>("peaks", heights.view().into(), heights.dim(), &options), expected);
    });
}

/// Merges single voxels over their passes, highest first, which needs no basins.
#[test]
fn a_watershed_parts_the_summits_that_are_deep_enough() {
    for_each_case(|rng, mask| {
        let (shape, depth) = (mask.dim(), rng.choice([0.0, 0.2, 0.6]).unwrap());
        let mut order = Vec::from_iter(0..mask.len());
        rng.shuffle(&mut order);
        let heights =
            Array3::from_shape_vec(shape, order).unwrap().mapv(|it| it as f32 / mask.len() as f32);
        let inside = Vec::from_iter(mask.indexed_iter().filter(|it| *it.1 != 0).map(|it| it.0));
        let pairs =
            inside.iter().flat_map(|&at| around(&mask, at, 1).into_iter().map(move |it| (at, it)));
        let mut pairs = Vec::from_iter(
            pairs.filter(|&(low, high)| mask[high] != 0 && heights[low] < heights[high]),
        );
        pairs.sort_by(|a, b| {
            (heights[b.0], heights[b.1]).partial_cmp(&(heights[a.0], heights[a.1])).unwrap()
        });
        let mut parents = Array3::from_shape_fn(shape, |at| at);
        let summit = |parents: &Array3<At>, at| {
            std::iter::successors(Some(at), |&it| Some(parents[it]).filter(|up| *up != it))
                .last()
                .unwrap()
        };
        for (low, high) in pairs {
            let [a, b] = [low, high].map(|it| summit(&parents, it));
            let (lower, higher) = if heights[a] < heights[b] { (a, b) } else { (b, a) };
            if f64::from(heights[lower]) - f64::from(heights[low]) <= depth {
                parents[lower] = higher;
            }
        }
        let (mut expected, mut summits) = (Array3::zeros(shape), Vec::new());
        for at in inside {
            let own = summit(&parents, at);
            summits.extend((!summits.contains(&own)).then_some(own));
            expected[at] = 1 + summits.iter().position(|it| *it == own).unwrap() as u32;
        }
        let (input, options) =
            (Input::from(mask.view()).with("h", heights.view()), options(rng, Values::Mask));
        assert_eq!(
            run::<u32>(&format!("split --height h --depth {depth}"), input, shape, &options),
            expected
        );
    });
}
