//! An output keeps what an instrument's file says, and is never misread because of it.

use super::{forge::file_of, instruments::*, vendors::assert_steps, *};
use crate::volume::{X, Y, Z};

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn micrometres(header: &Header) -> [f64; 3] {
    let scale = header.spacing.unit.map_or(0.0, |unit| unit.nanometres() / 1e3);
    header.spacing.steps.map(|step| step.unwrap_or(0.0) * scale)
}

#[test]
fn axes_spacing_and_names_come_back() {
    for (name, bytes) in all() {
        let (input, folder) = (Loaded::from(file_of(&bytes)), tempfile::tempdir().unwrap());
        for output in ["a.tif", "a.ome.tif"] {
            let once = Loaded::from(input.save(folder.path().join(output)));
            let back = Loaded::from(once.save(folder.path().join(format!("again {output}"))));
            let facts = |it: &Header| {
                let found = it.describe();
                let names = Some(it.channel_names.clone()).filter(|_| it.channels() > 1);
                (found.axes, found.shape, found.time_step, names)
            };
            assert_eq!(facts(&back.header), facts(&input.header), "{name} as {output}");
            assert_eq!(back.voxels, input.voxels, "{name} as {output}");
            assert_steps(&back, micrometres(&input.header));
        }
    }
}

#[test]
fn a_part_or_a_bin_is_read_as_what_it_is() {
    for (name, bytes) in all() {
        let (input, folder) = (Loaded::from(file_of(&bytes)), tempfile::tempdir().unwrap());
        let last = input.header.channels() - 1;
        let mut options = input.binned([1..2, 0..1, 0..1], [2, 2, 1]);
        options.subset.channels = (last > 0).then(|| vec![last]);
        for output in ["a.tif", "a.ome.tif"] {
            let path = folder.path().join(output);
            let mut sink = input.start(&path, Compression::None, &options).unwrap().sink;
            for volume in 0..input.header.time_points() {
                sink.write(volume, &[0..1, 0..1, 0..1], &[7]).unwrap();
            }
            sink.finish().unwrap();
            let (back, steps) = (Loaded::from(&path), micrometres(&input.header));
            assert_eq!(back.voxels, vec![7; input.header.time_points()], "{name} as {output}");
            assert_steps(&back, [2.0 * steps[X], 2.0 * steps[Y], steps[Z]]);
            if let Some(kept) = input.header.channel_names.get(last) {
                let label =
                    if output == "a.tif" { utf16(kept) } else { kept.replace('&', "&amp;").into() };
                assert!(contains(&fs::read(path).unwrap(), label), "{name} as {output}");
            }
        }
    }
}

#[test]
fn a_tag_of_text_stays_a_tag_while_it_is_true_and_is_quoted_after_that() {
    let (input, folder) =
        (Loaded::from(file_of(&tagged(34682, FEI_TEXT))), tempfile::tempdir().unwrap());
    let kept = input.save(folder.path().join("kept.tif"));
    assert!(contains(&fs::read(&kept).unwrap(), FEI_TEXT));
    let again = Loaded::from(kept);
    let options = again.binned([0..2, 0..1, 0..1], [2, 2, 1]);
    let binned = fs::read(again.save_changed(folder.path().join("binned.tif"), &options)).unwrap();
    assert!(!contains(&binned, FEI_TEXT) && contains(&binned, utf16(FEI_TEXT)));
}

#[test]
fn settings_are_quoted_in_any_flavour_but_not_obeyed() {
    let settings = "hChannels.channelSave = 1, hStackManager.numSlices = 2, \
                    hStackManager.stackZStepSize = 3, hStackManager.framesPerSlice = 2";
    let folder = tempfile::tempdir().unwrap();
    for (count, flavour) in [(4, "ImageJ"), (8, "tifffile")] {
        let input = Loaded::from(file_of(&scanimage("SI.", settings, 1, count)));
        let path = input.save(folder.path().join(format!("{count}.tif")));
        let (back, bytes) = (Loaded::from(&path), fs::read(&path).unwrap());
        assert_eq!((back.header.flavour.as_str(), &back.voxels), (flavour, &input.voxels));
        assert!(contains(&bytes, "framesPerSlice") || contains(&bytes, utf16("framesPerSlice")));
        assert_steps(&back, [0.0, 0.0, 3.0]);
    }
    // As the first release wrote a range of slices.
    let description = text(270, "state.acq.numberOfChannelsSave=2");
    let old = pages(vec![vec![description, text(305, "volfilter")]; 3]);
    assert_eq!(Loaded::from(file_of(&old)).header.extent(), [4, 2, 3]);
}

#[test]
fn a_part_of_a_shard_keeps_the_makers_metadata() {
    for (name, bytes) in all() {
        let header = Loaded::from(file_of(&bytes)).header;
        let json = serde_json::to_string(&header).unwrap();
        assert_eq!(serde_json::from_str::<Header>(&json).unwrap(), header, "{name}");
    }
}
