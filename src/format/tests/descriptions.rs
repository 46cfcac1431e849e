//! A TIFF's own words and steps are kept as they were meant, or a note says that they are not.

use super::{
    forge::{Forged, ome_xml},
    instruments::{PLANE_BYTES, longs, pages, text},
    vendors::assert_steps,
    *,
};
use crate::volume::{LengthUnit, SampleType, Spacing};

fn stack(description: &str) -> Forged {
    Forged::new().described(description).pages(2)
}

/// The output's bytes, and its notes as one text.
fn saved(input: &Loaded, name: &str, options: &WriteOptions) -> (Vec<u8>, String) {
    let folder = tempfile::tempdir().unwrap();
    let notes = input.save_with(&folder.path().join(name), Compression::None, options).unwrap();
    (fs::read(folder.path().join(name)).unwrap(), notes.concat())
}

#[test]
fn a_new_spacing_keeps_the_description_and_ome_says_that_it_does_not() {
    let spacing = Some(Spacing { steps: [Some(2.0); 3], unit: Some(LengthUnit::Micrometre) });
    for description in ["mouse 3", r#"{"shape": [2, 4, 4], "sample": "mouse 3"}"#] {
        let input = Loaded::from(stack(description).file());
        let (bytes, _) = saved(&input, "out.tif", &WriteOptions { spacing, ..input.options() });
        assert!(contains(&bytes, "mouse 3"));
        assert_eq!(Some(Loaded::from(forge::file_of(&bytes)).header.spacing), spacing);
        assert!(saved(&input, "out.ome.tif", &input.options()).1.contains("in place of"));
    }
}

#[test]
fn pythons_nan_is_mended_only_outside_strings() {
    let text = r#"{"shape": [2, 4, 4], "a": "\"NaNO3\\", "gain": NaN, "b": "Infinity"}"#;
    let input = Loaded::from(stack(text).file());
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert!(contains(&bytes, r#""a":"\"NaNO3\\","gain":null,"b":"Infinity""#));
}

#[test]
fn steps_follow_their_new_labels() {
    let text = r#"{"shape": [2, 4, 4], "axes": "ZYX", "spacing": 2, "unit": "um"}"#;
    let file = stack(text).set(282, &[4]).set(283, &[8]).file();
    let input = Loaded::with(&file, &labelled("xyz")).unwrap();
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert_eq!(
        Loaded::from(forge::file_of(&bytes)).header.spacing.steps,
        [2.0, 0.125, 0.25].map(Some)
    );
}

#[test]
fn an_unknown_step_along_z_is_never_made_up_in_silence() {
    let timed = stack("ImageJ=1\nimages=2\nslices=2\nunit=um\nzunit=ms\nspacing=5\n");
    let input = Loaded::from(timed.set(282, &[4]).set(283, &[4]).file());
    assert_eq!(input.header.spacing.steps, [Some(0.25), Some(0.25), None]);
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert_eq!(Loaded::from(forge::file_of(&bytes)).header.spacing, input.header.spacing);
}

#[test]
fn calibrated_slices_make_a_stack_whose_step_is_unknown() {
    let ome = ome_xml(r#"PhysicalSizeX="0.25" PhysicalSizeY="0.25""#, "<TiffData/>");
    for text in ["ImageJ=1\nunit=um\n", r#"{"shape": [4, 4], "unit": "um"}"#, &ome] {
        let slice = Forged::new().described(text).set(282, &[4]).set(283, &[4]).file();
        let folder = tempfile::tempdir().unwrap();
        for z in 0..2 {
            fs::copy(&slice, folder.path().join(format!("s{z}.tif"))).unwrap();
        }
        let input = Loaded::from(&folder);
        for name in ["out.tif", "out.ome.tif"] {
            let (bytes, _) = saved(&input, name, &input.options());
            assert_steps(&Loaded::from(forge::file_of(&bytes)), [0.25, 0.25, 0.0]);
        }
    }
    let frames = stack("ImageJ=1\nimages=2\nframes=2\nunit=um\n").set(282, &[4]).set(283, &[4]);
    let input = Loaded::with(&frames.file(), &labelled("zyx")).unwrap();
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert_steps(&Loaded::from(forge::file_of(&bytes)), [0.25, 0.25, 0.0]);
}

#[test]
fn an_imagej_output_is_in_imagejs_order_with_its_labels() {
    let labels = b"JIJIlbal\x04\0\0\0a\0b\0c\0d\0";
    let description = "ImageJ=1\nimages=4\nchannels=2\nslices=2\norder=zct\n";
    let extras = [longs(50838, &[12, 2, 2, 2, 2]), (50839, 1, labels.len(), labels.to_vec())];
    let first = [&[text(270, description)], &extras[..]].concat();
    let input = Loaded::from(forge::file_of(&pages([first, vec![], vec![], vec![]])));
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert!(contains(&bytes, [0, 2, 1, 3].map(|page| [page; PLANE_BYTES]).concat()));
    assert!(contains(&bytes, b"a\0c\0b\0d\0") && !contains(&bytes, "order="));
}

#[test]
fn another_format_tells_of_lost_metadata_only_if_there_is_some() {
    let notes = |text: &str| {
        let input = Loaded::from(stack(text).file());
        saved(&input, "out.nii", &input.options()).1
    };
    let ome = |more| ome_xml(r#"SizeZ="2""#, &format!("<TiffData/>{more}"));
    for text in ["", r#"{"shape": [2, 4, 4]}"#, "ImageJ=1\nimages=2\n", &ome("")] {
        assert!(!notes(text).contains("but not"), "{text}");
    }
    for (text, lost) in [
        ("mouse 3", "not the description"),
        (r#"{"shape": [2, 4, 4], "a": 1}"#, "not the description"),
        (&ome(r#"<Plane DeltaT="1"/>"#), "not the other OME records"),
    ] {
        assert!(notes(text).contains(lost), "{text}");
    }
}

#[test]
fn colours_that_are_called_channels_stay_in_their_pages() {
    let page = Forged::new().set(277, &[4]).set(257, &[2]).set(256, &[2]).pages(2);
    let input = Loaded::from(page.described(r#"{"shape": [2, 2, 2, 4], "axes": "ZYXC"}"#).file());
    assert_eq!(input.header.describe().axes, "zyxs");
    assert!(contains(&saved(&input, "out.tif", &input.options()).0, "ZYXC"));
}

#[test]
fn slices_may_differ_in_their_words_but_not_in_their_pixel_size() {
    let folder = tempfile::tempdir().unwrap();
    let save = |z: u32, per_centimetre: u32| {
        let slice = Forged::new().described(&format!("stage at {z}")).set(296, &[3]);
        let slice = slice.set(282, &[per_centimetre]).set(283, &[per_centimetre]).file();
        fs::copy(slice, folder.path().join(format!("s{z}.tif"))).unwrap();
    };
    (0..2).for_each(|z| save(z, 20000 + z));
    assert_eq!(Loaded::from(&folder).notes, [""; 0]);
    save(2, 10000);
    let cause = r#""s2.tif" has another pixel size"#;
    assert_steps(&regrouping::read_as_advised(folder.path(), cause, "zyx"), [0.5, 0.5, 0.0]);
}

#[test]
fn imagej_takes_centimetres_from_the_tags_only_beside_um() {
    for (unit, pixel) in [("um", 0.5), ("micron", 5e-5)] {
        let text = format!("ImageJ=1\nimages=2\nslices=2\nunit={unit}\nspacing=2\n");
        let file = stack(&text).set(282, &[20000]).set(283, &[20000]).set(296, &[3]).file();
        let input = Loaded::from(file);
        assert_steps(&input, [pixel, pixel, 2.0]);
        let options = input.binned([0..2, 0..2, 0..1], [2; 3]);
        let binned = Loaded::from(forge::file_of(&saved(&input, "out.tif", &options).0));
        assert_steps(&binned, [2.0 * pixel, 2.0 * pixel, 4.0]);
    }
}

#[test]
fn a_function_that_imagej_ignores_is_no_scale_and_never_becomes_one() {
    let text = "ImageJ=1\ncf=0\nc0=-100\nc1=2\nvunit=HU\n";
    let scale = |page: Forged| Loaded::from(page.file()).header.scale;
    assert!(scale(Forged::new().described(text)).is_some());
    assert!(scale(Forged::new().described(&text.replace("vunit=HU", ""))).is_none());
    let floats = Forged::new().described(text).set(257, &[1]).set(258, &[32]).set(339, &[3]);
    let input = Loaded::from(floats.file());
    let options = WriteOptions { sample: SampleType::U8, ..input.options() };
    let narrowed = Loaded::from(forge::file_of(&saved(&input, "out.tif", &options).0));
    assert_eq!([input.header.scale, narrowed.header.scale], [None; 2]);
}

#[test]
fn imagejs_48_bit_colour_keeps_its_channels_and_their_display_ranges() {
    let ranges = [3.0_f64; 6].map(f64::to_le_bytes).concat();
    let page = Forged::new().set(256, &[2]).set(257, &[1]).set(258, &[16]).set(277, &[3]);
    let page =
        page.set(50838, &[12, 48]).bytes(50839, &[b"JIJIgnar\x01\0\0\0", &ranges[..]].concat());
    let input = Loaded::from(page.described("ImageJ=1\nchannels=3\nmode=composite\n").file());
    let (bytes, _) = saved(&input, "out.tif", &input.options());
    assert!(contains(&bytes, "channels=3\nmode=composite") && contains(&bytes, ranges));
    assert_eq!(Loaded::from(forge::file_of(&bytes)).header.describe().axes, "yxs");
}
