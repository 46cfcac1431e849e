//! Tests of names, of grids along a chain, and of frozen levels.

use super::*;

fn filter(words: &str) -> Filter {
    words.parse().unwrap()
}

fn result(words: &str) -> Result<Facts> {
    Ok(stages(&words.parse()?, &spacing(0.8))?.pop().unwrap().result)
}

#[test]
fn a_result_has_the_grid_and_type_of_what_it_reads() {
    use SampleType::*;
    for (words, extent, sample) in [
        ("threshold --above 1 --as m | bin --factor 2 | calc m", EXTENT, U8),
        ("project | calc input - v", EXTENT, F64),
        ("project --as p | calc input | calc p * 2", [40, 30, 1], F64),
        ("project --as p | calc input | calc p > z", EXTENT, U8),
        ("resample --factor 2 | bin --factor 2 | calc v - input", EXTENT, F64),
        ("resample --factor 0.33,1,1.03", [13, 30, 21], F64),
        ("resample --spacing 1.6,0,0.4mm", [20, 30, 40], F64),
        ("threshold --above 1 | resample --spacing finest --voxel-size 1,1,3um", [40, 30, 60], U8),
        ("threshold --above 1 | project --axis x --by sum", [1, 30, 20], F64),
    ] {
        let facts = result(words).unwrap();
        assert_eq!((facts.grid.unwrap().extent, facts.sample), (extent, sample), "{words}");
    }
}

#[test]
fn wrong_names_and_grids_are_refused_with_the_cause() {
    for (words, cause) in [
        ("min --as clean | calc claen", "mean 'clean'"),
        ("calc later | min --as later", "unknown name 'later'"),
        ("min --as body | max --mask bdoy", "mean 'body'"),
        ("min --as a | max --as a", "twice"),
        ("min --as a --with a=a.tif", "twice"),
        ("min --with a=a.tif --with a=b.tif", "twice"),
        ("min --with a.tif", "NAME=FILE"),
        ("min --as x", "reserved"),
        ("min --with input=a.tif", "reserved"),
        ("min --as a-b", "cannot be a name"),
        ("bin --factor 2 | calc v - input", "another grid"),
        ("bin --factor 2 | min --mask input", "another grid"),
        ("calc v * w --with w=w.tif | bin --factor 2 | calc v * w", "another grid"),
        ("bin --factor 1,1,21 | project", "does not fit"),
        ("project --axis t", "time points"),
        ("resample --factor 256", "1/255 to 255"),
        ("resample --factor 0", "1/255 to 255"),
        ("resample --factor 17", "4096 times"),
        ("resample --spacing 1nm", "their units"),
        ("resample --spacing 1", "needs a unit"),
    ] {
        let message = result(words).unwrap_err().to_string();
        assert!(message.contains(cause), "{words}: {message}");
    }
}

#[test]
fn a_mask_is_a_name_before_it_is_a_file() {
    assert_eq!(filter("min --mask src | max --mask src").mask, Some("src".into()));
    let named = filter("min --as src | max --mask src");
    assert_eq!(named.mask, None);
    assert_eq!(Filter::from_json(&named.to_json()).unwrap(), named);
}

#[test]
fn further_inputs_are_looked_for_beside_their_spec() {
    let text = r#"{"stages": ["calc v / a / b"], "with": {"a": "a.tif", "b": "b.tif"}}"#;
    let with = crate::spec::op::SHARED.iter().find(|it| it.name == "with").unwrap();
    let draft = ChainDraft::from_text(OPS, text, Path::new("specs")).unwrap();
    let draft = draft.amended(vec![crate::spec::setting::Setting::typed(with, "b=c.tif")]).unwrap();
    let wanted = Filter::calc("v / a / b").with("a", "specs/a.tif").with("b", "c.tif");
    assert_eq!(draft.build().unwrap(), wanted);
}

#[test]
fn frozen_repetitions_become_stages_with_a_number_for_each_channel() {
    let measured =
        filter("rescale --to 0:9 --repeat 2 --as r | min | threshold --above li --below 8");
    let graph = graph(&measured, &Spacing::default()).unwrap();
    let numbers = [vec![[1.0, 2.0]], vec![[3.0, 4.0], [5.0, 6.0]], vec![[0.5, 8.0], [1.5, 8.0]]];
    let frozen = measured.frozen(&Vec::from_iter(graph.measurements.iter().zip(numbers)));
    let wanted = r#"["rescale --from 1:2 --to 0:9",
        {"filter": "rescale", "from": {"channels": ["3:4", [5, 6]]}, "to": "0:9", "as": "r"}, "min",
        {"filter": "threshold", "above": {"channels": [0.5, 1.5]}, "below": {"channels": [8, 8]}}]"#;
    assert_eq!(frozen, filter(wanted));
    assert_eq!(Filter::from_json(&frozen.to_json()).unwrap(), frozen);
}
