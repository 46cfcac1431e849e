//! An output keeps its input's metadata, updated where the job changes it.

use super::{
    forge::{Forged, ome_xml},
    *,
};
use crate::volume::{LengthUnit, SampleType, Spacing};

fn saved_bytes(input: &Loaded, name: &str, options: &WriteOptions) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::read(input.save_changed(folder.path().join(name), options)).unwrap()
}

fn floats(header: &[u8], offset: usize, count: usize) -> Vec<f32> {
    header[offset..].as_chunks().0[..count].iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn nifti_comes_back_byte_for_byte() {
    for name in [
        "scaled.nii",
        "nan.nii",
        "padded.nii",
        "big_endian.nii",
        "two.nii",
        "rgb.nii",
        "pair.hdr",
        "analyze.hdr",
    ] {
        let input = Loaded::from(fixture(name));
        assert_eq!(
            saved_bytes(&input, name, &input.options()),
            fs::read(fixture(name)).unwrap(),
            "{name}"
        );
    }
}

#[test]
fn extensions_survive_a_pair() {
    let folder = tempfile::tempdir().unwrap();
    let pair =
        Loaded::from(Loaded::from(fixture("scaled.nii")).save(folder.path().join("sub.01.IMG")));
    assert_eq!(names_in(folder.path()), ["sub.01.HDR", "sub.01.IMG"]);
    assert_eq!(
        saved_bytes(&pair, "out.nii", &pair.options()),
        fs::read(fixture("scaled.nii")).unwrap()
    );
}

#[test]
fn a_range_moves_both_origins() {
    let input = Loaded::from(fixture("scaled.nii"));
    let header = saved_bytes(&input, "out.nii", &input.options_for(2..4));
    assert_eq!(floats(&header, 268, 3), [10.0, 20.0, 24.0]);
    assert_eq!(
        floats(&header, 280, 12),
        [1.0, 0.0, 0.5, 0.0, 0.0, 2.0, 0.25, -1.5, 0.0, 0.0, 3.0, 3.0]
    );
}

#[test]
fn a_long_axis_needs_nifti_2() {
    let (input, folder) = (Loaded::pattern("70000,2,2:u8"), tempfile::tempdir().unwrap());
    let back = Loaded::from(input.save(folder.path().join("out.nii")));
    assert_eq!((back.header.flavour.as_str(), back.header.extent()), ("NIfTI-2", [70000, 2, 2]));
    assert_eq!(back.voxels, input.voxels);
}

#[test]
fn a_new_type_without_a_scale_is_stated_in_every_flavour() {
    let folder = tempfile::tempdir().unwrap();
    for name in [
        "scaled.nii",
        "rgb.nii",
        "analyze.hdr",
        "imagej_signed.tif",
        "pyramid.ome.tif",
        "palette.tif",
        "rgb.tif",
    ] {
        for sample in [SampleType::F32, SampleType::U64] {
            let input = Loaded::from(fixture(name));
            let options = WriteOptions { sample, scale: None, policy: FORCE, ..input.options() };
            // OME has no 64-bit integers.
            let output = name.replace(".ome", if sample == SampleType::U64 { "" } else { ".ome" });
            let back =
                Loaded::from(input.save_changed(folder.path().join(output), &options)).header;
            assert_eq!((back.sample, back.scale), (sample, None), "{name}");
            assert_eq!(
                (back.extent(), back.volumes()),
                (input.header.extent(), input.header.volumes())
            );
            assert_eq!(back.spacing, input.header.spacing, "{name}");
        }
    }
}

#[test]
fn a_given_spacing_is_written_in_every_flavour() {
    let folder = tempfile::tempdir().unwrap();
    let spacing = Spacing { steps: [0.3, 0.7, 2.5].map(Some), unit: Some(LengthUnit::Micrometre) };
    for name in
        ["plain.tif", "unnamed.tif", "imagej_hyperstack.tif", "pyramid.ome.tif", "scaled.nii"]
    {
        let input = Loaded::from(fixture(name));
        let options = WriteOptions { spacing: Some(spacing), ..input.options() };
        let back =
            Loaded::from(input.save_changed(folder.path().join(name), &options)).header.spacing;
        for (found, given) in back.steps.into_iter().zip(spacing.steps) {
            let ratio = found.unwrap() * back.unit.unwrap().nanometres() / (given.unwrap() * 1e3);
            assert!((ratio - 1.0).abs() < 1e-6, "{name}: {back:?}");
        }
    }
}

#[test]
fn only_nifti_and_imagej_hold_a_scale() {
    let holds = |input, output: &str| {
        let header = Loaded::from(fixture(input)).header;
        let to = Location::from_argument(output);
        destination(&to, &header, OutputChoice::default()).unwrap().holds_scale()
    };
    assert!(
        holds("scaled.nii", "a.nii.gz")
            && holds("imagej_signed.tif", "a.tif")
            && holds("imagej_signed.tif", "a.nii")
    );
    assert!(
        !holds("scaled.nii", "a.tif")
            && !holds("scaled.nii", "a.raw")
            && !holds("imagej_signed.tif", "a.ome.tif")
    );
}

#[test]
fn imagej_labels_follow_their_slices() {
    let input = Loaded::from(fixture("imagej_hyperstack.tif"));
    let output = saved_bytes(&input, "out.tif", &input.options_for(3..5));
    let labels = [6, 7, 8, 9, 16, 17, 18, 19].map(|index| format!("plane {index:02}")).concat();
    assert!(contains(&output, utf16(&labels)) && !contains(&output, utf16("plane 05")));
    assert!(contains(&output, [100.0, 164.0, 5000.0, 5064.0].map(f64::to_le_bytes).concat()));
    for line in ["images=8\n", "slices=2\n", "unit=\\u00B5m\n", "finterval=30\n"] {
        assert!(contains(&output, line), "{line}");
    }
}

#[test]
fn uncompressed_planes_lie_in_one_piece_as_imagej_assumes() {
    let input = Loaded::from(fixture("imagej_one_directory.tif"));
    assert_eq!(input.header.extent()[2], 6);
    let little: Vec<_> = input
        .voxels
        .as_chunks()
        .0
        .iter()
        .flat_map(|v| u16::from_ne_bytes(*v).to_le_bytes())
        .collect();
    assert!(contains(&saved_bytes(&input, "out.tif", &input.options()), little));
}

#[test]
fn descriptions_and_colour_tags_come_back() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["latin1.tif", "palette.tif", "min_is_white.tif", "rgba.tif"] {
        let input = Loaded::from(fixture(name));
        let back = Loaded::from(input.save(folder.path().join(name)));
        assert_eq!(back.header.native, input.header.native, "{name}");
    }
    assert!(contains(&fs::read(folder.path().join("latin1.tif")).unwrap(), b"gr\xf6\xdfe\0"));
}

#[test]
fn ome_describes_only_what_was_written() {
    let input = Loaded::from(fixture("pyramid.ome.tif"));
    let output = saved_bytes(&input, "out.tif", &input.options_for(3..5));
    let kept = [
        r#"SizeZ="2""#,
        r#"PlaneCount="4""#,
        r#"Name="GFP""#,
        r#"TheZ="0" TheT="0" PositionZ="703""#,
    ];
    for part in kept {
        assert!(contains(&output, part), "{part} in {}", String::from_utf8_lossy(&output));
    }
    for part in ["Image:1", "urn:uuid", r#"PositionZ="702""#] {
        assert!(!contains(&output, part), "{part}");
    }
    let set = Loaded::from(fixture("set"));
    assert!(!contains(&saved_bytes(&set, "out.tif", &set.options()), "FileName"));
}

#[test]
fn text_in_ome_stays_text() {
    let name = r#"&quot;/&gt;&lt;Evil a=&quot;&amp;&#10;"#;
    let xml = ome_xml(r#"SizeZ="1""#, "<TiffData/>")
        .replace("<Image ", &format!("<Image Name=\"{name}\" "));
    let input = Loaded::from(Forged::new().described(&xml).file());
    let output = saved_bytes(&input, "out.tif", &input.options());
    assert!(contains(&output, name) && !contains(&output, "<Evil"));
}

#[test]
fn a_renamed_ome_file_is_still_itself() {
    let planes = r#"<TiffData><UUID FileName="old name.ome.tif">urn:uuid:1</UUID></TiffData>"#;
    assert_eq!(
        Loaded::from(Forged::new().described(&ome_xml(r#"SizeZ="1""#, planes)).file()).voxels,
        Forged::VOXELS
    );
}

#[test]
fn angles_folded_into_z_are_filtered_apart() {
    let annotation = r#"<AnnotationRef ID="A"/></Image><StructuredAnnotations><XMLAnnotation ID="A"><Value>
        <Modulo><ModuloAlongZ Start="0" End="90" Step="90"/></Modulo></Value></XMLAnnotation></StructuredAnnotations>"#;
    let xml = ome_xml(r#"SizeZ="6""#, "<TiffData/>").replace("</Image>", annotation);
    let (input, folder) =
        (Loaded::from(Forged::new().described(&xml).pages(6).file()), tempfile::tempdir().unwrap());
    assert_eq!((input.header.extent()[2], input.header.volumes()), (3, 2));
    assert_eq!(
        Loaded::from(input.save(folder.path().join("out.tif"))).header.describe(),
        input.header.describe()
    );

    let with_channels = xml.replace(r#"SizeZ="6""#, r#"SizeZ="6" SizeC="2""#);
    let input = Loaded::from(Forged::new().described(&with_channels).pages(12).file());
    let slice = input.save(folder.path().join("slices/")).join("slice_0000.tif");
    assert!(contains(&fs::read(slice).unwrap(), r#"DimensionOrder="XYZCT""#));
}

#[test]
fn metamorph_planes_follow_one_directory() {
    let file =
        Forged::new().set(33629, &[0, 0]).set(257, &[2]).set(278, &[2]).set(279, &[8]).file();
    let input = Loaded::from(file);
    assert_eq!((input.header.extent(), &input.voxels[..]), ([4, 2, 2], &Forged::VOXELS[..]));
}

#[test]
fn a_resolution_counts_only_if_it_is_not_a_screens() {
    let spacing = |per_unit, unit| {
        let file =
            Forged::new().set(282, &[per_unit]).set(283, &[per_unit]).set(296, &[unit]).file();
        Loaded::from(file).header.spacing
    };
    assert_eq!(spacing(72, 2), Spacing::default());
    assert_eq!(
        spacing(20, 3),
        Spacing { steps: [Some(0.5), Some(0.5), None], unit: Some(LengthUnit::Millimetre) }
    );
}

#[test]
fn an_output_claims_no_resolution_that_its_input_lacked() {
    let (input, folder) =
        (Loaded::from(Forged::new().set(262, &[1]).file()), tempfile::tempdir().unwrap());
    let back = Loaded::from(input.save(folder.path().join("out.tif")));
    assert!(serde_json::to_string(&back.header).unwrap().contains(r#""resolution":[]"#));
}
