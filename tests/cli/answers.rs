//! The answers of other tools, as testdata/answers/make_answers.py recorded them.

use serde_json::Value;

use crate::support::{Scratch, Volume};

const CASES: &str = include_str!("../../testdata/answers/cases.jsonl");
const VOXELS: &[u8] = include_bytes!("../../testdata/answers/voxels.bin");
const EXTENT: [usize; 3] = [11, 7, 5];

on_each_engine!(ranks_equal_scipy, linear_filters_agree_with_scipy, other_tools_are_reproduced);

fn stored(place: &Value) -> Volume {
    let bytes = &VOXELS[place["offset"].as_u64().unwrap() as usize..];
    Volume::from_raw(place["type"].as_str().unwrap(), EXTENT, bytes, EXTENT.iter().product())
}

/// Runs the cases that `chooses` takes, by tool and by whether they are linear, and counts them.
fn check(scratch: &Scratch, chooses: impl Fn(&str, bool) -> bool) -> usize {
    let mut count = 0;
    for case in CASES.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let [tool, words] = ["tool", "words"].map(|field| case[field].as_str().unwrap());
        let (input, answer) = (stored(&case["input"]), stored(&case["answer"]));
        let is_linear = answer.sample == "f64";
        if chooses(tool, is_linear) {
            // The largest result is at most the largest sum of |weight x value|.
            let largest = answer.values.iter().fold(0.0, |most, value| value.abs().max(most));
            let tolerance = if is_linear { 1e-5 * largest } else { 0.0 };
            let output = scratch.filter(words, &input);
            output.assert_near(&answer.values, tolerance, &format!("{tool}: {words}"));
            count += 1;
        }
    }
    count
}

fn ranks_equal_scipy(scratch: &Scratch) {
    assert_eq!(check(scratch, |tool, is_linear| tool == "SciPy" && !is_linear), 46);
}

fn linear_filters_agree_with_scipy(scratch: &Scratch) {
    assert_eq!(check(scratch, |_, is_linear| is_linear), 21);
}

fn other_tools_are_reproduced(scratch: &Scratch) {
    assert_eq!(check(scratch, |tool, _| tool != "SciPy"), 8);
}
