//! Expressions, further inputs, named results, and a mask for one stage.

use crate::support::{Scratch, Volume, run};

on_each_engine!(
    an_expression_has_the_precedence_and_the_types_that_are_stated,
    integers_compare_exactly,
    a_flat_field_serves_every_slice_and_volume,
    named_results_equal_files,
    a_stages_mask_holds_for_it_alone,
);

const EXTENT: [usize; 3] = [9, 7, 6];
const PLANE: usize = 9 * 7;

/// What `formula` gives for each voxel, from its value and its place.
fn each(volume: &Volume, formula: impl Fn(f64, usize) -> f64) -> Vec<f64> {
    volume.real_values().into_iter().zip(0..).map(|(value, at)| formula(value, at)).collect()
}

fn an_expression_has_the_precedence_and_the_types_that_are_stated(scratch: &Scratch) {
    let input = Volume::noise("u16", EXTENT).map("u16", |value| value % 50.0);
    type Formula = fn(f64, [f64; 3]) -> f64;
    let cases: [(&str, &str, Formula); 6] =
        [
            ("v", "u16", |v, _| v),
            ("1 - v^2 * 3 + -2^2 + 2^3^2", "f32", |v, _| 1.0 - v * v * 3.0 - 4.0 + 512.0),
            ("x + 10*y + 100*z", "f32", |_, [x, y, z]| x + 10.0 * y + 100.0 * z),
            ("v / x", "f32", |v, [x, ..]| if x == 0.0 { 0.0 } else { v / x }),
            ("not v > 9 or v >= 40 and z != 2", "u8", |v, [.., z]| {
                f64::from(v <= 9.0 || (v >= 40.0 && z != 2.0))
            }),
            ("where(y, clamp(v, 5, 30), -1)", "f32", |v, [_, y, _]| {
                if y == 0.0 { -1.0 } else { v.clamp(5.0, 30.0) }
            }),
        ];
    for (expression, sample, formula) in cases {
        let output = scratch.filter(&format!("calc '{expression}' --slab-depth 2"), &input);
        assert_eq!(output.sample, sample, "{expression}");
        let place = |at: usize| [at % 9, at / 9 % 7, at / PLANE].map(|it| it as f64);
        output.assert_near(&each(&input, |v, at| formula(v, place(at))), 1e-2, expression);
    }
    // Indices are those of the whole volume.
    let part = scratch.filter("calc 'x + 10*y + 100*z' --crop 7:,3:4,5:", &input);
    part.assert_values(&[537.0, 538.0], "a crop");
    scratch.filter("calc 'v > 9'", &input);
    assert_eq!(scratch.ok("info --json output.nii").json()["values"], "mask");
}

fn integers_compare_exactly(scratch: &Scratch) {
    let input = Volume::new("i32", [3, 1, 1], [16777216.0, 16777217.0, 16777218.0]);
    scratch.filter("calc 'v == 16777217'", &input).assert_values(&[0.0, 1.0, 0.0], "i32");
    let odd = (1_u64 << 60) + 1;
    scratch.write("in.raw", [odd - 1, odd, odd + 1].map(u64::to_le_bytes).as_flattened());
    scratch.ok(&format!("calc 'v >= {odd}' --raw 3,1,1:u64 in.raw out.raw"));
    assert_eq!(scratch.read("out.raw"), [0, 1, 1]);
    scratch.ok("calc 'v == 2^59 * 2 + 3 - 2' --raw 3,1,1:u64 in.raw sum.raw");
    assert_eq!(scratch.read("sum.raw"), [0, 1, 0]);
}

fn a_flat_field_serves_every_slice_and_volume(scratch: &Scratch) {
    let input = Volume::noise("u16", [9, 7, 12]).split_in_time(2);
    let dark = Volume::noise("u8", [9, 7, 1]);
    let flat = Volume { scale: [2.0, 1000.0], ..Volume::noise("i16", EXTENT) };
    scratch.save("dark.nii", &dark);
    scratch.save("flat.nii", &flat);
    let (dark, flat) = (dark.values, flat.real_values());
    let expected =
        each(&input, |v, at| (v - dark[at % PLANE]) / (flat[at % flat.len()] - dark[at % PLANE]));
    let words = "calc '(v - dark) / (flat - dark)' --with dark=dark.nii --with flat=flat.nii";
    let whole = scratch.filter(words, &input);
    whole.assert_near(&expected, 1e-4, "a flat field");
    assert_eq!(scratch.filter(&format!("{words} --slab-depth 1"), &input), whole);
    let part = scratch.filter(&format!("{words} --time 1 --z-range 2:4"), &input);
    part.assert_values(&whole.values[8 * PLANE..10 * PLANE], "a part");
}

fn named_results_equal_files(scratch: &Scratch) {
    let input = Volume::noise("u16", EXTENT);
    let median = scratch.filter("median", &input);
    let greatest = scratch.filter("max --size 5,1,3", &median).values;
    let expected = each(&input, |v, at| greatest[at] - median.values[at] + 2.0 * v);
    let chain = "run 'median --as clean | max --size 5,1,3 | calc \"v - clean + 2*input\"'";
    for cut in ["", "--slab-depth 1"] {
        scratch.filter(&format!("{chain} {cut}"), &input).assert_values(&expected, cut);
    }
    assert_eq!(scratch.filter("run 'median --as clean | max | calc clean'", &input), median);
}

fn a_stages_mask_holds_for_it_alone(scratch: &Scratch) {
    let input = Volume::noise("u16", EXTENT);
    scratch.save("own.nii", &input.map("u8", |value| value % 2.0));
    scratch.save("all.nii", &input.map("u8", |value| value % 3.0));
    let first = scratch.filter("max --mask own.nii", &input);
    let expected = scratch.filter("min --mask all.nii", &first);
    let chain = "run 'max --mask own | min' --with own=own.nii --mask all.nii";
    assert_eq!(scratch.filter(chain, &input), expected);

    let body = scratch.filter("threshold --above otsu", &input);
    scratch.save("body.nii", &body);
    let expected = scratch.filter("threshold --above otsu --mask body.nii", &input);
    assert_ne!(expected, body);
    let chain =
        "run 'threshold --above otsu --as body | calc input | threshold --above otsu --mask body'";
    assert_eq!(scratch.filter(chain, &input), expected);
}

#[cfg(unix)]
#[test]
fn a_further_input_serves_every_channel_from_a_file_or_a_pipe() {
    let scratch = Scratch::new();
    let channels = Volume::noise("u16", [9, 7, 18]).split_in_time(3);
    let gain = Volume::noise("u8", EXTENT);
    scratch.save("in.nii", &channels);
    scratch.save("gain.nii", &gain);
    scratch.ok("convert --axes czyx in.nii in.tif");
    scratch.ok("calc 'v * gain' --with gain=gain.nii --report r.json in.tif out.raw");
    let expected = each(&channels, |v, at| v * gain.values[at % gain.values.len()]);
    Volume::from_raw("f32", EXTENT, &scratch.read("out.raw"), usize::MAX)
        .assert_values(&expected, "channels");
    let mut command = scratch.command("calc 'v * gain' --with gain=/dev/stdin in.tif piped.raw");
    crate::support::feed(&mut command, &gain.to_nifti()).exits(0);
    scratch.assert_same_bytes("out.raw", "piped.raw");
    scratch.ok("run --spec r.json in.tif again.raw");
    scratch.assert_same_bytes("out.raw", "again.raw");
}

#[test]
fn a_further_input_lies_on_the_grid_of_the_stage_that_reads_it() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [8, 6, 4]);
    let small = scratch.filter("bin --factor 2 --by max", &input);
    scratch.save("small.nii", &small);
    let chain = "run 'bin --factor 2 --by max | calc v+other'";
    let sum = scratch.filter(&format!("{chain} --with other=small.nii"), &input);
    sum.assert_values(&each(&small, |v, _| 2.0 * v), "after bin");

    scratch.save("moved.nii", &Volume { origin: [0.5, 0.0, 0.0], ..input.clone() });
    for (words, file) in
        [(chain, "input.nii"), ("calc v+other", "small.nii"), ("calc v+other", "moved.nii")]
    {
        scratch.fails(&format!("{words} --with other={file} input.nii no.nii"), 1, &[file, "grid"]);
    }
    let words = "run 'median --as fine | bin --factor 2 | calc v+fine' input.nii no.nii";
    scratch.fails(words, 2, &["fine", "grid"]);
    assert!(!scratch.path("no.nii").exists());
}

#[test]
fn a_further_input_is_never_overwritten_or_mixed_among_shards() {
    let scratch = Scratch::new();
    let other = Volume::noise("u8", EXTENT);
    scratch.save("in.nii", &Volume::noise("u16", EXTENT));
    scratch.save("other.nii", &other);
    let words = "calc v+other --with other=other.nii";
    for rest in ["in.nii other.nii", "in.nii ./other.nii", "--report other.nii in.nii out.nii"] {
        let ran = run(&mut scratch.command(&format!("{words} --force {rest}")));
        assert!(!ran.says(&["other.nii"]).output.status.success(), "{rest}");
        assert_eq!(scratch.load("other.nii"), other);
    }
    scratch.ok(&format!("{words} --shard 0/2 in.nii out.nii"));
    scratch.save("other.nii", &other.map("u8", |value| 255.0 - value));
    scratch.ok(&format!("{words} --shard 1/2 in.nii out.nii"));
    scratch.fails("merge out.nii", 1, &["another"]);
}

#[test]
fn a_wrong_name_or_expression_is_refused_before_any_work() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", EXTENT));
    let long = format!("calc {}v", "v+".repeat(1000));
    let deep = format!("calc {}v{}", "(".repeat(500), ")".repeat(500));
    for (words, cause) in [
        ("calc v+flat", "flat"),
        ("calc sin(v)", "sin"),
        ("calc where(v,1)", "where"),
        ("run 'calc late | median --as late'", "late"),
        ("run 'median --mask body | max'", "body"),
        ("run 'min --as a | max --as a | calc a'", "'a' is given twice"),
        ("run 'min --as input | max'", "'input' is reserved"),
        ("calc x --with x=in.nii", "'x' is reserved"),
        ("calc v --with in.nii", "NAME=FILE"),
        ("calc --tpye u8 v", "unknown option '--tpye'; did you mean '--type'?"),
        ("run 'calc v --zzz 1'", "use one of --repeat"),
        ("calc v --size 3", "calc takes an expression"),
        ("calc", "calc needs an EXPRESSION before INPUT"),
        ("run 'min --as b | max' --mask b", "belongs on a stage"),
        (&long, "limit is 2000"),
        (&deep, "limit is 50 levels"),
    ] {
        scratch.fails(&format!("{words} in.nii out.nii"), 2, &[cause]);
    }
    scratch.fails("calc v+a --with a=absent.nii in.nii out.nii", 1, &["absent.nii"]);
    assert_eq!(scratch.names(""), ["in.nii"]);
}

#[test]
fn a_caret_stands_under_the_mistake() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", EXTENT));
    for (expression, mistake) in [("v + * 2", "*"), ("2 * (v $ 1)", "$"), ("v - darc", "darc")] {
        let said = scratch.fails(&format!("calc '{expression}' in.nii out.nii"), 2, &[]).stderr();
        let lines: Vec<_> = said.lines().collect();
        let caret = lines.iter().position(|line| line.trim().starts_with('^')).expect(&said);
        assert!(lines[caret - 1].contains(expression), "{said}");
        assert_eq!(lines[caret].find('^'), lines[caret - 1].rfind(mistake), "{said}");
    }
}

#[test]
fn a_folder_of_mask_slices_wins_over_the_name_input() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u16", EXTENT));
    scratch.save("mask.nii", &input.map("u8", |value| value % 2.0));
    let by_name = scratch.filter("median --mask input", &input);
    scratch.ok("convert --format tiff mask.nii input/");
    let by_folder = scratch.filter("median --mask input", &input);
    assert_eq!(by_folder, scratch.filter("median --mask mask.nii", &input));
    assert_ne!(by_folder, by_name);
}

#[test]
fn a_bare_name_under_a_mask_keeps_a_type_that_holds_both_sides() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u16", EXTENT));
    scratch.save("k.nii", &input.map("u8", |value| value % 2.0));
    for (sample, result) in [("u16", "u16"), ("i32", "i32"), ("u8", "u16"), ("i16", "f32")] {
        scratch.save("w.nii", &input.map(sample, |_| 7.0));
        let output = scratch.filter("calc w --mask k --with w=w.nii --with k=k.nii", &input);
        assert_eq!(output.sample, result);
        output.assert_values(&each(&input, |v, _| if v % 2.0 == 1.0 { 7.0 } else { v }), sample);
    }
}
