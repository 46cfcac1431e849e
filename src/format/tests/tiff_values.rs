//! A TIFF says whether it holds a mask or labels, and a mask shows in a viewer.

use ::tiff::{decoder::Decoder, tags::Tag};

use super::{
    forge::{Forged, file_of, ome_xml},
    *,
};
use crate::volume::{Effect, Values};

/// The colours of the first indices; the others are black.
fn with_palette(colours: impl IntoIterator<Item = [u32; 3]>) -> Forged {
    let colours: Vec<_> = colours.into_iter().chain(std::iter::repeat([0; 3])).take(256).collect();
    let ramps = (0..3).flat_map(|ramp| colours.iter().map(move |colour| colour[ramp] << 8));
    Forged::new().set(262, &[3]).set(320, &Vec::from_iter(ramps))
}

fn scattered() -> Forged {
    with_palette((0..256).map(|it| [it * 97 % 256, it * 57 % 256, it * 151 % 256]))
}

fn fire() -> Forged {
    with_palette(
        (0..256_u32)
            .map(|it| [(2 * it).min(255), it.saturating_sub(96), it.abs_diff(64).abs_diff(64)]),
    )
}

fn made(input: &Loaded, values: Values) -> WriteOptions {
    let mask_value = (values == Values::Mask).then_some(1.0);
    WriteOptions { values, effect: Effect::Scales, mask_value, ..input.options() }
}

fn saved(input: &Loaded, options: &WriteOptions) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::read(input.save_changed(folder.path().join("out.tif"), options)).unwrap()
}

/// The photometric interpretation, and whether there is a colour map.
fn looks(bytes: &[u8]) -> (u32, bool) {
    // The crate opens no image with a palette.
    let Ok(mut decoder) = Decoder::new(std::io::Cursor::new(bytes)) else { return (3, true) };
    let meaning = decoder.get_tag_u32(Tag::PhotometricInterpretation).unwrap();
    (meaning, decoder.find_tag(Tag::ColorMap).unwrap().is_some())
}

#[test]
fn bits_and_palettes_tell_the_values() {
    let values = |page: Forged| Loaded::from(page.file()).header.values;
    let few = with_palette([[0; 3], [255, 0, 0], [0, 255, 0]]);
    for page in [scattered(), scattered().described("ImageJ=1\n"), few] {
        assert_eq!(values(page), Values::Labels);
    }
    let grey = || (0..256).map(|it| [it; 3]);
    let ends_marked =
        [[0, 0, 255]].into_iter().chain(grey().skip(1).take(254)).chain([[255, 0, 0]]);
    for page in [Forged::new(), fire(), with_palette(grey().rev()), with_palette(ends_marked)] {
        assert_eq!(values(page), Values::Intensity);
    }
    assert_eq!(values(Forged::new().bytes(285, b"mask")), Values::Intensity);
    for name in ["packed_1.tif", "fax4.tif"] {
        assert_eq!(Loaded::from(fixture(name)).header.values, Values::Mask);
    }
}

#[test]
fn every_flavour_records_its_values() {
    let names = "plain.tif z_fastest.tif imagej_hyperstack.tif pyramid.ome.tif palette.tif rgb.tif \
                 packed_1.tif scaled.nii";
    for name in names.split(' ') {
        let input = Loaded::from(fixture(name));
        for values in [Values::Mask, Values::Labels, Values::Intensity] {
            let folder = tempfile::tempdir().unwrap();
            for output in ["a.tif", "b/"] {
                let path = input.save_changed(folder.path().join(output), &made(&input, values));
                let back = Loaded::from(path);
                assert_eq!(back.header.values, values, "{name} as {output}");
                assert_eq!(back.header.extent(), input.header.extent(), "{name} as {output}");
            }
        }
    }
}

#[test]
fn a_mask_is_grey_and_has_a_display_range() {
    let calibrated = "ImageJ=1\nmin=40\nmax=90\ncf=3\nc0=1\nc1=2\nvunit=OD\n";
    let white = Forged::new().set(262, &[0]).described("mouse 3");
    for page in [Forged::new(), white, scattered(), fire().described(calibrated)] {
        let input = Loaded::from(page.file());
        let bytes = saved(&input, &made(&input, Values::Mask));
        assert_eq!(looks(&bytes), (1, false));
        assert!(contains(&bytes, "min=0\nmax=1\n") && !contains(&bytes, "vunit"));
    }
    let channels = r#"<Channel ID="C" Color="16711935"/><TiffData/>"#;
    let ome = Forged::new().described(&ome_xml("", channels)).file();
    for input in [Loaded::from(fixture("imagej_hyperstack.tif")), Loaded::from(ome)] {
        let bytes = saved(&input, &made(&input, Values::Mask));
        assert!(!input.header.channel_colours.is_empty());
        assert!(Loaded::from(file_of(&bytes)).header.channel_colours.is_empty());
        let ranges = [0.0, 1.0, 0.0, 1.0].map(f64::to_le_bytes).concat();
        assert_eq!(contains(&bytes, ranges), input.header.channels() == 2);
    }
}

#[test]
fn a_palette_stays_while_it_suits_the_values() {
    let (labels, ramp) = (Loaded::from(scattered().file()), Loaded::from(fire().file()));
    assert_eq!(looks(&saved(&labels, &labels.options())), (3, true));
    assert_eq!(looks(&saved(&ramp, &made(&ramp, Values::Intensity))), (3, true));
    assert_eq!(looks(&saved(&ramp, &made(&ramp, Values::Labels))), (1, false));

    let options = ReadOptions { values: Some(Values::Intensity), ..ReadOptions::default() };
    let corrected = Loaded::with(&scattered().file(), &options).unwrap();
    let bytes = saved(&corrected, &corrected.options());
    assert_eq!(looks(&bytes), (3, true));
    assert_eq!(Loaded::from(file_of(&bytes)).header.values, Values::Intensity);
}
