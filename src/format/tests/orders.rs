//! Any order of axes: on reading, on writing, and between formats.

use super::*;

/// Where each element of the stream lies in an array of these axes.
fn stream_order(axes: &str, shape: &[usize]) -> Vec<usize> {
    let mut order: Vec<_> = (0..shape.len()).collect();
    order.sort_by_key(|&axis| "zyx".find(&axes[axis..=axis]));
    order.iter().fold(vec![0], |places, &axis| {
        let stride: usize = shape[axis + 1..].iter().product();
        places
            .iter()
            .flat_map(|place| (0..shape[axis]).map(move |index| place + index * stride))
            .collect()
    })
}

fn permutations(letters: &str) -> Vec<String> {
    if letters.is_empty() {
        return vec![String::new()];
    }
    let starting = |first: char| {
        permutations(&letters.replace(first, ""))
            .into_iter()
            .map(move |rest| format!("{first}{rest}"))
    };
    letters.chars().flat_map(starting).collect()
}

#[test]
fn every_labelling_reads_and_writes_back_the_same_array() {
    let folder = tempfile::tempdir().unwrap();
    for (name, output, letters) in
        [("unnamed.tif", "out.tif", "czyx"), ("five_axes.nii.gz", "out.nii", "tczyx")]
    {
        let stored = Loaded::from(fixture(name));
        let (shape, width) = (stored.header.describe().shape, stored.header.sample.bytes());
        for axes in permutations(letters) {
            let input = Loaded::with(&fixture(name), &labelled(&axes)).unwrap();
            let samples = stream_order(&axes, &shape)
                .into_iter()
                .flat_map(|at| &stored.voxels[at * width..][..width]);
            assert!(samples.eq(&input.voxels), "{name} as {axes}");
            let options = WriteOptions { policy: FORCE, ..input.options() };
            let path = input.save_changed(folder.path().join(output), &options);
            let back =
                Loaded::with(&path, &labelled(&stored.header.describe().axes.replace('q', "c")))
                    .unwrap();
            assert_eq!(back.voxels, stored.voxels, "{name} as {axes}");
            assert!(output == "out.nii" || Loaded::from(path).header.describe().axes == axes);
        }
    }
}

#[test]
fn an_array_larger_than_one_box_is_transposed() {
    let (stored, folder) = (Loaded::pattern("301,211,151:u8"), tempfile::tempdir().unwrap());
    let path = stored.save(folder.path().join("in.raw"));
    let input =
        Loaded::with(&path, &ReadOptions { raw: raw("301,211,151:u8").raw, ..labelled("xyz") })
            .unwrap();
    let expected = stream_order("xyz", &[151, 211, 301]).into_iter().map(|at| stored.voxels[at]);
    assert!(expected.eq(input.voxels.iter().copied()));
    assert!(fs::read(input.save(folder.path().join("out.raw"))).unwrap() == stored.voxels);
}

#[test]
fn channels_and_time_keep_their_places_between_formats() {
    let folder = tempfile::tempdir().unwrap();
    let tiff = Loaded::from(fixture("imagej_hyperstack.tif"));
    let nifti = Loaded::from(tiff.save(folder.path().join("out.nii")));
    assert_eq!(nifti.header.describe().axes, "ctzyx");
    let volumes: Vec<_> = tiff.voxels.chunks(tiff.voxels.len() / 4).collect();
    assert_eq!(nifti.voxels, [0, 2, 1, 3].map(|index| volumes[index]).concat());
    let back = Loaded::from(nifti.save(folder.path().join("out.tif")));
    assert_eq!(
        (back.header.describe().axes.as_str(), back.header.seconds_per_frame),
        ("tzcyx", Some(30.0))
    );
    assert_eq!(back.voxels, tiff.voxels);
}

#[test]
fn time_or_colour_can_be_called_z() {
    let folder = tempfile::tempdir().unwrap();
    for (name, depth) in [("imagej_time.tif", 5), ("three_planes.tif", 3)] {
        let input = Loaded::with(&fixture(name), &labelled("zyx")).unwrap();
        assert!(input.notes.is_empty());
        let back = Loaded::from(input.save(folder.path().join(name)));
        assert_eq!((back.header.extent(), back.header.volumes()), ([7, 3, depth], 1));
        assert_eq!(back.voxels, Loaded::from(fixture(name)).voxels);
    }
}

#[test]
fn wrong_labels_and_series_are_usage_errors() {
    let series = ReadOptions { series: Some(2), ..ReadOptions::default() };
    for (name, options) in
        [("plain.tif", labelled("tczyx")), ("two_series.tif", series.clone()), ("nan.nii", series)]
    {
        assert!(
            Loaded::with(&fixture(name), &options)
                .is_err_and(|it| it.kind() == crate::error::ErrorKind::Usage),
            "{name}"
        );
    }
    for letters in ["zzyx", "zy", "wyx"] {
        assert!(letters.parse::<AxisOrder>().is_err());
    }
}
