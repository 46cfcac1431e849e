//! Tests of the table, from text to steps.

mod calc;
mod chains;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    error::ErrorKind,
    graph::{
        compile::{GraphInput, INPUT},
        facts::Facts,
        footprint::Footprint,
        stage::{Even, Which},
        step::{Stencil, Step, Work},
        whole::{Graph, Shape},
    },
    spec::json,
    volume::{Grid, LengthUnit, Spacing},
};

/// As a NIfTI header stores it.
fn spacing(step: f32) -> Spacing {
    Spacing { steps: [Some(step.into()); 3], unit: Some(LengthUnit::Millimetre) }
}

const EXTENT: [usize; 3] = [40, 30, 20];

fn stages(filter: &Filter, spacing: &Spacing) -> Result<Vec<Stage>> {
    let (spacing, grid) = (Some(*spacing), Some(Grid::of(EXTENT)));
    let facts = Facts { spacing, grid, ..Facts::of(SampleType::F64) };
    filter.stages(&StageInput { facts, ..Default::default() })
}

fn graph(filter: &Filter, spacing: &Spacing) -> Result<Graph> {
    let shape =
        Shape { sample: SampleType::F64, extent: EXTENT, has_time: false, is_binary: false };
    let names = [INPUT].into_iter().chain(filter.with.keys().map(String::as_str));
    let inputs =
        Vec::from_iter(names.map(|name| GraphInput { name: name.into(), shape, scale: None }));
    Graph::compile(&stages(filter, spacing)?, &inputs, SampleType::F64, None)
}

fn steps(filter: &Filter, spacing: &Spacing) -> Result<Vec<Step>> {
    let graph = graph(filter, spacing)?;
    Ok((0..graph.nodes.len()).filter_map(|value| graph.step(value).cloned()).collect())
}

fn last_step(words: &str, spacing: &Spacing) -> Result<Step> {
    Ok(steps(&words.parse()?, spacing)?.pop().unwrap())
}

fn footprint(window: &str) -> Footprint {
    match last_step(&format!("median {window}"), &spacing(0.8)).unwrap().work {
        Work::Select(selection) => selection.footprint,
        other => panic!("{other:?}"),
    }
}

/// The error for a chain, as the command words it.
fn mistake(text: &str) -> String {
    match ChainDraft::from_text(OPS, text, Path::new("")).and_then(|draft| draft.build()) {
        Err(error) if error.kind() == ErrorKind::Usage => error.to_string(),
        other => panic!("{text} gave {other:?}"),
    }
}

#[test]
fn windows_are_given_in_xyz_order() {
    for (window, size) in [
        ("", [3, 3, 3]),
        ("--size 7", [7, 7, 7]),
        ("--size 7,4,3", [7, 4, 3]),
        ("--size=7x4x3", [7, 4, 3]),
        ("--radius 3,1.9,0", [7, 3, 1]),
        ("--footprint [[[1,0,1],[0,0,1]]]", [3, 2, 1]),
    ] {
        assert_eq!(footprint(window).size(), size, "{window}");
    }
}

#[test]
fn balls_hold_the_documented_voxels() {
    for (radius, count) in [("1", 7), ("1.5", 19), ("2", 33), ("3", 123), ("13", 9171)] {
        assert_eq!(footprint(&format!("--shape ball --radius {radius}")).count(), count);
    }
    assert_eq!(footprint("--shape ball --radius 6,6,2").count(), 293);
    assert_eq!(footprint("--shape ball --size 7,7,1"), footprint("--shape ball --radius 3,3,0"));
}

#[test]
fn lengths_forgive_the_rounding_of_a_stored_spacing() {
    for length in ["2.4mm", "2400um", "2400µm", "2400μm", "2400000nm,2400um,2.4mm", "2.4x2.4x2.4mm"]
    {
        assert_eq!(footprint(&format!("--radius {length}")).size(), [7; 3], "{length}");
    }
    assert_eq!(footprint("--radius 2.39999mm").size(), [5; 3]);
    assert_eq!(footprint("--shape ball --radius 10.4mm").count(), 9171);
    assert_eq!(footprint("--radius 0.6,0.6,2um --voxel-size 0.3,0.2,2um").size(), [5, 7, 3]);
    let gaussian = |width| last_step(&format!("gaussian {width}"), &spacing(0.6)).unwrap();
    assert_eq!(gaussian("--sigma 1.2mm"), gaussian("--sigma 2"));
    assert_eq!(gaussian("--sigma 0.5mm --truncate 3").size, [7; 3]);
    let Work::Sum { stencil: Stencil::Separable([row, ..]), .. } = gaussian("--fwhm 2.35482").work
    else {
        panic!("a Gaussian is separable")
    };
    let sigma = (2.0 * (row[4] / row[5]).ln()).sqrt().recip();
    assert!((sigma - 1.0).abs() < 1e-6);
}

#[test]
fn a_length_needs_the_spacing_of_its_own_axis_only() {
    let flat = Spacing { steps: [Some(1.0), Some(1.0), None], ..spacing(1.0) };
    assert!(last_step("median --radius 1,1,0mm", &flat).is_ok());
    let message = last_step("median --radius 1mm", &flat).unwrap_err().to_string();
    assert!(message.contains("along z") && message.contains("--voxel-size"), "{message}");
}

#[test]
fn mistakes_are_named_with_their_stage_and_word() {
    for (text, parts) in [
        ("min | gausian --sigma 1", &["stage 2", "'gausian'", "mean 'gaussian'"][..]),
        ("min | gaussian --sgima 1", &["stage 2 (gaussian)", "'--sgima'", "mean '--sigma'"]),
        ("median --border reflct", &["stage 1 (median)", "'reflct'", "mean 'reflect'"]),
        ("median --sigma 1", &["belongs to gaussian", "--size"]),
        ("median --size 3 gaussian", &["put a |"]),
        ("median size=3", &["mean '--size'"]),
        ("median |", &["stage 2 is empty"]),
        ("median --size", &["--size needs a value"]),
        ("median --size 3 --size 5", &["twice"]),
        ("median --size 3 --radius 1", &["together"]),
        ("median --size 5,5", &["5,5,1"]),
        ("median --size 2mm", &["--radius"]),
        ("median --size 0", &["empty"]),
        ("median --size 256", &["255"]),
        ("median --radius 1e300", &["255"]),
        ("median --radius 1mm,1,1mm", &["mixes"]),
        ("median --size 4 --shape ball", &["even"]),
        ("median --fill 3", &["--border constant"]),
        ("median --border constant --fill 9007199254740993", &["exactly"]),
        ("median --type f32 | min", &["stage 1", "last"]),
        ("median --mask m.tif | min", &["every stage"]),
        ("median --voxel-size 1", &["unit"]),
        ("percentile --percentile 101", &["0 to 100"]),
        ("outliers", &["needs --threshold"]),
        ("outliers --threshold -1", &["0 or more"]),
        ("gaussian --sigma -1", &["0 or more"]),
        ("tophat --which both", &["'both'", "bright, dark"]),
        ("median --which dark", &["belongs to outliers, tophat"]),
        ("bin", &["needs --factor"]),
        ("bin --factor 2,0,2", &["--factor", "at least 1"]),
        ("bin --factor 256", &["--factor", "255"]),
        ("bin --factor 2um", &["--factor", "not in voxels"]),
        ("convolve --kernel 'a b", &["never closed"]),
        ("convolve --kernel [[[1,2],[3]]]", &["ragged", "[0][1]"]),
        ("convolve --kernel [[[1,[2]]]]", &["ragged"]),
        ("convolve --kernel [[[]]]", &["empty"]),
        ("convolve --kernel [[[1,NaN]]]", &["not finite"]),
        ("convolve --kernel [[[1,-Infinity]]]", &["not finite"]),
        ("convolve --kernel [[[1e999]]]", &["not finite"]),
        ("convolve --kernel [[[1,-1]]] --normalize", &["sums to zero"]),
        ("mean --footprint [[[0]]]", &["empty"]),
        (r#"{"stages": [{"filter": "min", "szie": 3}]}"#, &["stage 1 (min)", "mean 'size'"]),
        (r#"{"stage": []}"#, &["mean 'stages'"]),
        (r#"{"version": 2, "stages": []}"#, &["version 2"]),
        (r#"[{"size": 3}]"#, &["stage 1", "needs a filter"]),
    ] {
        let message = mistake(text);
        assert!(parts.iter().all(|part| message.contains(part)), "{text}: {message}");
    }
}

#[test]
fn a_method_on_the_wrong_stage_is_refused() {
    let filter = Filter::min(Window::size([3; 3])).even(Even::Mean);
    assert!(steps(&filter, &Spacing::default()).unwrap_err().to_string().contains("median"));
}

#[test]
fn constructors_equal_their_words() {
    let tophat = |which| Filter::tophat(Window::ball(2.0), which);
    let words = "tophat --radius 2 --shape ball --which dark | bin --factor 2,2,1 --by max";
    assert_eq!(
        tophat(Which::Dark).then(Filter::bin([2, 2, 1], BinBy::Max)),
        words.parse().unwrap()
    );
    let refusal = steps(&tophat(Which::Both), &Spacing::default()).unwrap_err();
    assert!(refusal.to_string().contains("bright, dark"), "{refusal}");
}

#[test]
fn lengths_after_a_bin_use_the_grown_spacing() {
    let words = "bin --factor 2,1,3 | bin --factor 1,1,2 | median --radius 4.8mm";
    assert_eq!(last_step(words, &spacing(0.8)).unwrap().size, [7, 13, 3]);
    let given = format!("{words} --voxel-size 2.4mm");
    assert_eq!(last_step(&given, &spacing(0.8)).unwrap().size, [3, 5, 1]);
}

#[test]
fn json_reads_the_same_however_it_was_saved() {
    let filter: Filter = "median --radius 1.5µm | convolve --kernel [0.1,0.2,3]".parse().unwrap();
    let windows = format!("\u{feff}{}", filter.to_json().replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        assert_eq!(Filter::from_json(&json::decode(bytes).unwrap()).unwrap(), filter);
    }
}

#[test]
fn json_holds_no_control_character() {
    let text = crate::text::pretty_json(&serde_json::json!({ "name": "a\u{1b}\u{9b}\u{7f}" }));
    assert_eq!(text, "{\n  \"name\": \"a\\u001b\\u009b\\u007f\"\n}\n");
}

fn stage() -> impl Strategy<Value = String> {
    // Those that need an option get one.
    let filters = [
        "percentile --rank 2",
        "percentile --percentile 33.3",
        "outliers --threshold 0.1",
        "gaussian --sigma 0.7,1,0",
        "gaussian --fwhm 2mm",
        "bin --factor 2,3,1",
        "resample --factor 2,0.3,1",
        "calc v - input > x",
        "convolve --kernel [[0.1,-2],[1e-30,7]]",
    ];
    let filters: Vec<_> = filters.into_iter().chain(OPS.0.iter().map(|op| op.name)).collect();
    let values = "0 1 3 -1 2.5 1e9 nan inf 3,2,1 1x2 1.6mm 2,2,0um ball mean dark wrap constant \
                  error f32 [[1,0,1]] [[1],[]] | ' é";
    let values: Vec<_> = values.split_whitespace().collect();
    let mut names: std::collections::BTreeSet<_> =
        OPS.0.iter().flat_map(|op| op.all_parameters()).map(|it| it.name).collect();
    // JSON spells its path otherwise, and so does the error for a file that is missing.
    names.remove("like");
    let option = (prop::sample::select(Vec::from_iter(names)), prop::sample::select(values))
        .prop_map(|(name, value)| format!(" --{name} {value}"));
    (prop::sample::select(filters), prop::collection::vec(option, 0..3))
        .prop_map(|(filter, options)| filter.to_owned() + &options.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_accepted_survives_json(stages in prop::collection::vec(stage(), 1..3)) {
        if let Ok(filter) = stages.join(" | ").parse::<Filter>() {
            let again = Filter::from_json(&filter.to_json()).unwrap();
            prop_assert_eq!(again.to_json(), filter.to_json());
            let resolved = |filter: &Filter| format!("{:?}", steps(filter, &spacing(0.8)));
            prop_assert_eq!(resolved(&again), resolved(&filter));
        }
    }

    #[test]
    fn damaged_json_is_read_or_refused_with_a_reason(place in 0..300usize, junk in ".{0,3}") {
        let filter: Filter = "outliers --threshold 5 | convolve --kernel [[1,2]]".parse().unwrap();
        let mut text = filter.to_json();
        let place = place % text.len();
        text.replace_range(place..=place, &junk);
        match Filter::from_json(&text) {
            Ok(read) => prop_assert!(read.stages(&StageInput::default()).is_ok()),
            Err(error) => prop_assert!(error.kind() == ErrorKind::Usage, "{error}"),
        }
    }
}
