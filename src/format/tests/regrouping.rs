//! `--axes` with sizes, and the refusals and notes that name it.

use super::{
    forge::{Forged, file_of, ome_xml},
    *,
};

/// The value that a message gives for `--axes`.
#[track_caller]
pub fn advised(message: &str) -> &str {
    message.split("--axes ").last().and_then(|rest| rest.split([' ', ';']).next()).unwrap()
}

pub fn shape(loaded: &Loaded) -> String {
    header::axes::summary(&loaded.header.axes)
}

/// The file is refused, `info` works, and the value that both name reads it. Returns what it reads.
#[track_caller]
pub fn read_as_advised(path: &Path, cause: &str, value: &str) -> Loaded {
    assert_eq!(advised(&assert_refused(path, cause)), value);
    let options = ReadOptions { is_header_only: true, ..ReadOptions::default() };
    let notes = worded(&open(&Location::Path(path.into()), &options).unwrap().notes);
    assert!(notes.iter().any(|note| note.contains(cause) && advised(note) == value), "{notes:?}");
    Loaded::with(path, &labelled(value)).unwrap()
}

#[test]
fn sizes_are_parsed_and_printed() {
    for text in ["z,c=2,y,x", "t=2,z=3,y=4,x", "z,y,x", "z=2,y,x,s=3", "tzyx"] {
        assert_eq!(text.parse::<AxisOrder>().unwrap().to_string(), text);
    }
    assert_eq!("Z, C = 2, Y, X".parse::<AxisOrder>(), "z,c=2,y,x".parse());
    assert_eq!("t,z,y,x".parse::<AxisOrder>(), "tzyx".parse());
    for text in ["t,z,c=2,y,x", "z=0,y,x", "z=,y,x", "zc=2,y,x", "y,x,z=2", "z=2,z,y,x", "=2,y,x"] {
        assert!(text.parse::<AxisOrder>().is_err(), "{text}");
    }
}

#[test]
fn every_format_is_regrouped_and_the_output_says_so() {
    let (stored, folder) = (Loaded::pattern("3,2,6:u16"), tempfile::tempdir().unwrap());
    let planes: Vec<_> = stored.voxels.chunks(stored.plane_bytes()).collect();
    let by_channel = [0, 2, 4, 1, 3, 5].map(|page| planes[page]).concat();
    let with_store = |names: &[&'static str], store| {
        Vec::from_iter(names.iter().copied().chain(cfg!(feature = "zarr").then_some(store)))
    };
    for name in with_store(&["a.tif", "a.ome.tif", "a.nii", "a.mrc", "a.raw", "a/"], "a.zarr") {
        let path = stored.save(folder.path().join(name));
        let raw = raw("3,2,6:u16").raw.filter(|_| name == "a.raw");
        let input = Loaded::with(&path, &ReadOptions { raw, ..labelled("z,c=2,y,x") }).unwrap();
        assert_eq!(
            (shape(&input).as_str(), &input.voxels),
            ("zcyx 3x2x2x3", &by_channel),
            "{name}"
        );
        for output in with_store(&["b.tif", "b.ome.tif", "b.nii", "b.mrc"], "b.zarr") {
            let options = WriteOptions { policy: FORCE, ..input.options() };
            let back = Loaded::from(input.save_changed(folder.path().join(output), &options));
            assert_eq!(back.voxels, by_channel, "{name} to {output}");
            assert!(output == "b.mrc" || back.header.channels() == 2, "{name} to {output}");
        }
    }
}

#[cfg(feature = "zarr")]
#[test]
fn a_regrouped_store_keeps_its_spacing_and_origin() {
    use crate::volume::{LengthUnit, Spacing};
    let (stored, folder) = (Loaded::pattern("3,2,8:u16"), tempfile::tempdir().unwrap());
    let steps = [0.5, 0.25, 2.0].map(Some);
    let spacing = Spacing { steps, unit: Some(LengthUnit::Micrometre) };
    let options = WriteOptions { spacing: Some(spacing), ..stored.options_for(2..8) };
    let mut path = stored.save_changed(folder.path().join("a.zarr"), &options);
    // The last has the sizes of the one before, under other labels.
    for (number, value) in ["c=2,z=3,y,x", "z=2,c=3,y,x"].into_iter().enumerate() {
        let input = Loaded::with(&path, &labelled(value)).unwrap();
        path = input.save(folder.path().join(format!("{number}.zarr")));
        let back = Loaded::from(&path);
        assert_eq!((back.header.spacing, &back.voxels), (spacing, &input.voxels), "{value}");
        assert_eq!(back.header.position, header::Position::Origin([0.0, 0.0, 4.0]), "{value}");
    }
}

#[test]
fn sizes_that_do_not_fit_are_usage_errors() {
    for (value, cause) in [
        ("z,c=2,y,x", "a multiple of 2 planes, but it has 5"),
        ("z=4,y,x", "makes 4 planes, but it has 5"),
        ("z,y=3,x", "does not fit"),
        ("t=4294967296,z=4294967296,c,y,x", "multiple"),
    ] {
        let error = Loaded::with(&fixture("plain.tif"), &labelled(value)).unwrap_err();
        assert!(
            error.kind() == crate::error::ErrorKind::Usage && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn planar_colours_are_planes_if_the_sizes_count_them() {
    for value in ["z,y,x", "z=3,y,x"] {
        let input = Loaded::with(&fixture("three_planes.tif"), &labelled(value)).unwrap();
        assert_eq!(shape(&input), "zyx 3x3x7");
    }
}

#[test]
fn appended_slabs_are_joined_by_the_value_that_the_note_names() {
    let file = Forged::new().described(r#"{"shape": [2, 4, 4]}"#).pages(6).file();
    let options = ReadOptions { is_header_only: true, ..ReadOptions::default() };
    let first = open(&Location::Path(file.to_path_buf()), &options).unwrap();
    assert_eq!((first.header.extent()[2], advised(&first.notes[0].to_string())), (2, "z=6,y,x"));
    let refusal = Loaded::with(&file, &ReadOptions::default()).err().unwrap().to_string();
    assert!(refusal.contains("3 series") && advised(&refusal) == "z=6,y,x", "{refusal}");
    let all = Loaded::with(&file, &labelled("z=6,y,x")).unwrap();
    assert_eq!((shape(&all).as_str(), all.notes.len()), ("zyx 6x4x4", 0));
}

#[test]
fn appended_slices_are_a_stack_unless_they_differ_or_one_is_picked() {
    let file = Forged::new().described(r#"{"shape": [4, 4], "name": "a"}"#).pages(2).file();
    let mut bytes = fs::read(&file).unwrap();
    let second = ReadOptions { series: Some(1), ..ReadOptions::default() };
    assert_eq!(Loaded::from(&file).header.extent(), [4, 4, 2]);
    assert_eq!(Loaded::with(&file, &second).unwrap().header.extent(), [4, 4, 1]);
    // Both pages point at one description, after the voxels. The second gets its own.
    let pointer = bytes.windows(4).rposition(|it| it == 24_u32.to_le_bytes()).unwrap();
    let end = bytes.len() as u32;
    bytes[pointer..][..4].copy_from_slice(&end.to_le_bytes());
    bytes.extend(br#"{"shape": [4, 4], "name": "b"}"#);
    let refusal = Loaded::with(&file_of(&bytes), &ReadOptions::default()).unwrap_err();
    assert!(refusal.to_string().contains("2 series"), "{refusal}");
}

#[test]
fn metadata_that_needs_more_pages_names_the_way_out() {
    let text = "ImageJ=1\nimages=8\nchannels=2\nslices=4\nunit=um\nspacing=3\n";
    let file = Forged::new().described(text).pages(6).file();
    let input = read_as_advised(&file, "needs 8 pages", "z=3,c=2,y,x");
    assert_eq!(input.header.spacing.steps[2], Some(3.0));

    let xml = ome_xml(r#"SizeZ="4" PhysicalSizeZ="3""#, "<TiffData/>");
    read_as_advised(&Forged::new().described(&xml).pages(3).file(), "3 of 4 planes", "z=3,y,x");

    let member = r#"<OME><BinaryOnly MetadataFile="no master.ome.tif"/></OME>"#;
    read_as_advised(&Forged::new().described(member).pages(2).file(), "missing", "z=2,y,x");
}

#[test]
fn an_ome_acquisition_that_stopped_early_keeps_its_whole_stacks() {
    let planes: String = (0..4).map(|time| format!(r#"<Plane TheT="{time}"/>"#)).collect();
    for data in ["<TiffData/>", r#"<TiffData PlaneCount="8"/>"#] {
        let xml = ome_xml(r#"SizeZ="2" SizeT="4""#, &format!("{data}{planes}"));
        let input = Loaded::from(Forged::new().described(&xml).pages(5).file());
        assert_eq!(shape(&input), "tzyx 2x2x4x4");
        assert!(
            input.notes[0].contains("2 of 4 time points") && input.notes[1].contains("1 of its 5")
        );
        let folder = tempfile::tempdir().unwrap();
        let output = fs::read(input.save(folder.path().join("out.tif"))).unwrap();
        assert!(contains(&output, r#"TheT="1""#) && !contains(&output, r#"TheT="2""#));
    }
    let gap = r#"<TiffData IFD="0"/><TiffData IFD="1" FirstT="2"/>"#;
    let file = Forged::new().described(&ome_xml(r#"SizeT="4""#, gap)).pages(2).file();
    read_as_advised(&file, "2 of 4 planes", "t=2,y,x");
}

#[test]
fn a_page_that_the_ome_xml_leaves_out_is_never_dropped() {
    let cameras = r#"<TiffData IFD="0"/><TiffData IFD="1" FirstC="1"/>"#;
    let file = Forged::new().described(&ome_xml("", cameras)).pages(2).file();
    assert_eq!(shape(&read_as_advised(&file, "leaves out 1 of its 2", "c=2,y,x")), "cyx 2x4x4");
}

#[test]
fn a_description_that_does_not_fit_several_pages_needs_axes() {
    let unplaced = ome_xml(r#"SizeZ="3" SizeC="2""#, "");
    for (text, cause, value) in [
        ("ImageJ=1\nimages=6\nchannels=2\nslices=2\n", "make 4 planes", "z=3,c=2,y,x"),
        (r#"{"shape": [3, 2, 9, 9]}"#, "does not fit", "z=6,y,x"),
        (&unplaced, "places no planes", "z=6,y,x"),
    ] {
        let input = read_as_advised(&Forged::new().described(text).pages(6).file(), cause, value);
        assert_eq!(input.voxels, Forged::VOXELS.repeat(6));
    }
    let alone = Loaded::from(Forged::new().described(r#"{"shape": [3, 9, 9]}"#).file());
    assert_eq!((shape(&alone).as_str(), alone.notes.len()), ("yx 4x4", 0));
}

#[test]
fn an_ome_order_may_leave_out_axes_of_one_element() {
    let short = |sizes| {
        let xml = ome_xml(sizes, "<TiffData/>").replace("XYZCT", "XYCZ");
        Forged::new().described(&xml).pages(4).file()
    };
    assert_eq!(shape(&Loaded::from(short(r#"SizeZ="2" SizeC="2""#))), "zcyx 2x2x4x4");
    read_as_advised(&short(r#"SizeZ="2" SizeT="2""#), "DimensionOrder", "z=4,y,x");
}
