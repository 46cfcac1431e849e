//! A crop and a bin keep every voxel at its place in the world.

use super::{
    forge::{Forged, ome_xml},
    *,
};
use crate::volume::{Extent, Region, Spacing, Values};

/// The output's bytes and the notes.
fn resized(input: &Loaded, name: &str, region: Region, bin: Extent) -> (Vec<u8>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let (path, options) = (folder.path().join(name), input.binned(region, bin));
    let notes = input.save_with(&path, Compression::None, &options).unwrap();
    (fs::read(path).unwrap(), notes)
}

#[test]
fn sizes_and_spacing_follow_in_every_flavour() {
    let (region, bin) = ([1..2, 0..1, 1..2], [2, 3, 2]);
    let names = "plain.tif unnamed.tif imagej_hyperstack.tif pyramid.ome.tif scaled.nii two.nii \
                 analyze.hdr";
    for name in names.split(' ') {
        let (input, folder) = (Loaded::from(fixture(name)), tempfile::tempdir().unwrap());
        let options = input.binned(region.clone(), bin);
        let back = Loaded::from(input.save_changed(folder.path().join(name), &options)).header;
        assert_eq!((back.extent(), back.volumes()), ([1; 3], input.header.volumes()), "{name}");
        assert_eq!(back.spacing.unit, input.header.spacing.unit, "{name}");
        for (axis, step) in input.header.spacing.steps.into_iter().enumerate() {
            let rounded = |step: f64| (step * 1e5).round();
            let grown = step.map(|step| rounded(step * bin[axis] as f64));
            assert_eq!(back.spacing.steps[axis].map(rounded), grown, "{name}");
        }
    }
}

#[test]
fn both_nifti_origins_move_to_the_first_blocks_centre() {
    let input = Loaded::from(fixture("scaled.nii"));
    let (header, _) = resized(&input, "out.nii", [1..2, 0..2, 1..2], [2, 1, 2]);
    let floats = |at: usize, count| -> Vec<_> {
        header[at..].as_chunks().0[..count].iter().map(|it| f32::from_le_bytes(*it)).collect()
    };
    let sform = [2.0, 0.0, 1.0, 2.75, 0.0, 2.0, 0.5, -1.375, 0.0, 0.0, 6.0, 4.5];
    assert_eq!(floats(280, 12), sform);
    assert_eq!(floats(268, 3), [10.0, 22.5, 22.5]);
}

#[test]
fn an_analyze_origin_moves_to_the_nearest_voxel() {
    let folder = tempfile::tempdir().unwrap();
    let mut header = fs::read(fixture("analyze.hdr")).unwrap();
    header[253] = 5;
    fs::write(folder.path().join("in.hdr"), header).unwrap();
    fs::copy(fixture("analyze.img"), folder.path().join("in.img")).unwrap();
    let input = Loaded::from(folder.path().join("in.hdr"));
    assert_eq!(resized(&input, "out.hdr", [0..1, 0..1, 0..1], [3, 1, 1]).0[253], 2);
    assert_eq!(resized(&input, "out.hdr", [0..1, 0..1, 0..1], [2, 1, 1]).0[253], 3);
}

#[test]
fn nifti_and_analyze_record_what_the_values_are() {
    for name in ["scaled.nii", "two.nii", "analyze.hdr"] {
        let (mut input, folder) = (Loaded::from(fixture(name)), tempfile::tempdir().unwrap());
        for values in [Values::Mask, Values::Labels, Values::Intensity] {
            let mask_value = (values == Values::Mask).then_some(255.0);
            let options = WriteOptions { values, mask_value, ..input.options() };
            let path = input.save_changed(folder.path().join(format!("{values}_{name}")), &options);
            input = Loaded::from(&path);
            assert_eq!(input.header.values, values, "{name}");
            if name == "scaled.nii" {
                let file = fs::read(path).unwrap();
                let intent: i16 = if values == Values::Labels { 1002 } else { 0 };
                assert_eq!(file[68..70], intent.to_le_bytes());
                assert_eq!(file[124..128], (mask_value.unwrap_or(0.0) as f32).to_le_bytes());
            }
        }
    }
}

#[test]
fn steps_without_a_unit_gain_none() {
    let (mut input, folder) = (Loaded::pattern("4,3,2:u8"), tempfile::tempdir().unwrap());
    let spacing = Spacing { steps: [Some(1.0), None, Some(3.0)], unit: None };
    input.header.spacing = spacing;
    let back = |name| Loaded::from(input.save(folder.path().join(name))).header.spacing;
    assert_eq!([back("out.nii"), back("out.mrc")], [spacing, Default::default()]);
}

#[test]
fn imagej_origins_move_and_what_is_tied_to_slices_goes() {
    let text = "ImageJ=1.54\nslices=4\nimages=4\nunit=um\nxorigin=5\n";
    let input = Loaded::from(Forged::new().described(text).pages(4).file());
    let (output, _) = resized(&input, "out.tif", [1..2, 1..3, 1..2], [2, 1, 2]);
    for line in ["xorigin=1.25\n", "yorigin=-1\n", "zorigin=-1.25\n", "spacing=2\n"] {
        assert!(contains(&output, line), "{line}");
    }
    let input = Loaded::from(fixture("imagej_hyperstack.tif"));
    let (output, _) = resized(&input, "out.tif", [0..2, 0..2, 0..2], [1, 1, 2]);
    assert!(!contains(&output, b"p\0l\0a\0n\0e\0"));
}

#[test]
fn tiff_positions_move_and_a_calibration_in_inches_stays_one() {
    let file = Forged::new().set(282, &[600]).set(283, &[600]).set(286, &[1]).file();
    let (input, folder) = (Loaded::from(file), tempfile::tempdir().unwrap());
    let options = input.binned([1..2, 0..2, 0..1], [2, 2, 1]);
    let back = Loaded::from(input.save_changed(folder.path().join("out.tif"), &options)).header;
    assert!((back.spacing.steps[0].unwrap() - 25.4 / 300.0).abs() < 1e-9);
    let (output, _) = resized(&input, "out.tif", [2..4, 0..2, 0..1], [1; 3]);
    assert!(contains(&output, [301_u32, 300].map(u32::to_le_bytes).concat()));
}

#[test]
fn ome_positions_and_rois_follow() {
    let plane = |z| {
        let height = 100 - 4 * z;
        format!(r#"<Plane TheZ="{z}" PositionX="7" PositionXUnit="mm" PositionZ="{height}"/>"#)
    };
    let roi = |z| format!(r#"<ROI ID="R{z}"><Union><Point TheZ="{z}" X="1"/></Union></ROI>"#);
    let planes = format!("<TiffData/>{}", String::from_iter((0..4).map(plane)));
    let rois = format!(r#"<ROIRef ID="R0"/><ROIRef ID="R3"/></Image>{}{}"#, roi(0), roi(3));
    let xml = ome_xml(r#"SizeZ="4" PhysicalSizeX="500""#, &planes).replace("</Image>", &rois);
    let input = Loaded::from(Forged::new().described(&xml).pages(4).file());

    let (output, notes) = resized(&input, "out.tif", [1..2, 0..4, 1..2], [2, 1, 2]);
    let moved = r#"<Plane TheZ="0" PositionX="8.25" PositionXUnit="mm" PositionZ="90"/></Pixels>"#;
    assert!(contains(&output, moved) && contains(&output, r#"PhysicalSizeX="1000""#));
    assert!(!contains(&output, "ROI") && notes[0].contains("ROIs are left out"));

    let (output, _) = resized(&input, "out.tif", [0..4, 0..4, 2..4], [1; 3]);
    assert!(contains(&output, r#"<Point TheZ="1""#) && !contains(&output, "R0"));
}

#[test]
fn binned_slices_are_numbered_anew() {
    let (input, folder) = (Loaded::pattern("4,4,6:u8"), tempfile::tempdir().unwrap());
    let slices = input.save(folder.path().join("in/"));
    for name in names_in(&slices) {
        fs::rename(slices.join(&name), slices.join(name.replace("slice", "scan"))).unwrap();
    }
    let input = Loaded::from(slices);
    let names = |name, bin| {
        let options = input.binned([0..2, 0..2, 1..3], bin);
        names_in(&input.save_changed(folder.path().join(name), &options))
    };
    assert_eq!(names("flat/", [2, 2, 1]), ["scan_0001.tif", "scan_0002.tif"]);
    assert_eq!(names("deep/", [2, 2, 2]), ["slice_0001.tif", "slice_0002.tif"]);
}

#[test]
fn origin_direction_and_time_step_are_described() {
    let nifti = Loaded::from(fixture("scaled.nii")).header.describe();
    assert_eq!((nifti.origin, nifti.time_step), (Some([-1.0, -2.0, -3.0]), None));
    let length = (0.25 + 0.0625 + 9.0_f64).sqrt();
    let rows = [[1.0, 0.0, 0.5 / length], [0.0, 1.0, 0.25 / length], [0.0, 0.0, 3.0 / length]];
    assert_eq!(nifti.direction, Some(rows));
    let imagej = Loaded::from(fixture("imagej_hyperstack.tif")).header.describe();
    assert_eq!((imagej.origin, imagej.direction, imagej.time_step), (None, None, Some(30.0)));
    let placed =
        Forged::new().described("ImageJ=1\nunit=um\nyorigin=6\n").set(282, &[4]).set(283, &[4]);
    assert_eq!(Loaded::from(placed.file()).header.describe().origin, Some([0.0, -1.5, 0.0]));
}
