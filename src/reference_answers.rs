//! Holds the reference back end against the answers of SciPy and other tools, which
//! testdata/answers/make_answers.py recorded.

use serde_json::Value;

use crate::{
    Filter, SampleType,
    backend::tests::reference,
    graph::tests::{input, program},
    volume::{Extent, voxel_count},
};

const EXTENT: Extent = [11, 7, 5];

fn stored(place: &Value) -> (SampleType, Vec<u64>) {
    let sample: SampleType = place["type"].as_str().unwrap().parse().unwrap();
    let bytes = &include_bytes!("../testdata/answers/voxels.bin")
        [place["offset"].as_u64().unwrap() as usize..];
    let little_endian =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |raw, &byte| raw << 8 | u64::from(byte));
    (sample, bytes.chunks(sample.bytes()).take(voxel_count(EXTENT)).map(little_endian).collect())
}

#[test]
fn the_reference_gives_the_recorded_answers() {
    let cases = include_str!("../testdata/answers/cases.jsonl").lines();
    assert!(cases.clone().count() > 40);
    for case in cases.map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let words = case["words"].as_str().unwrap();
        let ((sample, samples), (answer_type, answers)) =
            (stored(&case["input"]), stored(&case["answer"]));
        let filter: Filter = words.parse().unwrap();
        let program = program(&filter, &[input(sample, EXTENT)], filter.output_type).unwrap();
        let (mut values, mut results) = (vec![samples], Vec::new());
        for step in &program.steps {
            let inputs: Vec<_> = step.inputs.iter().map(|&it| (EXTENT, &values[it][..])).collect();
            results = reference::run(step, &inputs);
            values.push(results.iter().map(|result| result.raw).collect());
        }
        assert_eq!(results.len(), answers.len());
        for (result, answer) in results.iter().zip(answers) {
            match result.exact {
                // The weights are rounded to f32, and nothing else is.
                Some((sum, magnitude)) => assert!(
                    (sum - answer_type.decode(answer).to_f64()).abs() <= 3e-7 * magnitude,
                    "{words}"
                ),
                None => {
                    assert_eq!((program.output(), result.raw), (answer_type, answer), "{words}")
                }
            }
        }
    }
}
