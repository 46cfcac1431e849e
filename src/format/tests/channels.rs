//! The names and colours of channels, from each kind of input into each kind of output.

use super::{forge::file_of, instruments::*, *};

const RED: [u8; 3] = [255, 0, 0];
const GREEN: [u8; 3] = [0, 255, 0];
const BLUE: [u8; 3] = [0, 0, 255];
const ORANGE: [u8; 3] = [255, 128, 3];
const WHITE: [u8; 3] = [255; 3];

/// Each output is the input of the next.
const ROUTE: &[&str] = if cfg!(feature = "zarr") {
    &["a.ome.zarr", "b.tif", "c.ome.zarr", "d.ome.tif", "e.zarr", "f/", "g.tif"]
} else {
    &["a.ome.tif"]
};

/// It has a channel for each text of attributes.
fn ome(slices: usize, channels: &[&str]) -> Vec<u8> {
    let record = |(at, it)| format!(r#"<Channel ID="Channel:0:{at}" {it}/>"#);
    let records: String = channels.iter().enumerate().map(record).collect();
    let xml = format!(
        r#"<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
        <Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="4"
        SizeY="2" SizeZ="{slices}" SizeC="{}" SizeT="1">{records}<TiffData/></Pixels></Image></OME>"#,
        channels.len()
    );
    pages(vec![vec![text(270, &xml)]; slices * channels.len()])
}

#[track_caller]
fn assert_looks(found: &Loaded, names: &[&str], colours: &[[u8; 3]], what: &str) {
    assert_eq!(found.header.channel_names, names, "{what}");
    assert_eq!(found.header.channel_colours, colours, "{what}");
}

#[track_caller]
fn assert_survive(mut input: Loaded, names: &[&str], colours: &[[u8; 3]]) {
    let folder = tempfile::tempdir().unwrap();
    assert_looks(&input, names, colours, "the input");
    let json = serde_json::to_string(&input.header).unwrap();
    let in_part: Header = serde_json::from_str(&json).unwrap();
    assert_eq!(in_part.channel_names, names);
    assert_eq!(in_part.channel_colours, colours);
    for name in ["direct.tif", "direct.ome.tif"] {
        assert_looks(&Loaded::from(input.save(folder.path().join(name))), names, colours, name);
    }
    for name in ROUTE {
        let next = Loaded::from(input.save(folder.path().join(name)));
        assert_looks(&next, names, colours, name);
        assert_eq!(next.voxels, input.voxels, "{name}");
        input = next;
    }
}

#[test]
fn those_of_ome_survive() {
    let orange = format!(r#"Name="a &amp; &lt;µ" Color="{}""#, 0xff80_03ff_u32 as i32);
    let channels = [&*orange, r#"Name="b" Color="4278190335""#, r#"Name="c""#];
    let names = ["a & <µ", "b", "c"];
    assert_survive(Loaded::from(file_of(&ome(2, &channels))), &names, &[ORANGE, RED, WHITE]);
}

#[test]
fn a_label_names_a_single_channel_only_if_several_planes_share_it() {
    let folder = tempfile::tempdir().unwrap();
    for (slices, names) in [(2, &["dye0"][..]), (1, &[])] {
        let input = Loaded::from(file_of(&Lsm::new([1, 1, slices, 1]).bytes()));
        let back = Loaded::from(input.save(folder.path().join(format!("{slices}.tif"))));
        assert_looks(&back, names, &[RED], "one channel");
    }
}

#[test]
fn those_of_instruments_survive() {
    let lsm = Loaded::from(file_of(&Lsm::new([1, 1, 2, 2]).bytes()));
    assert_survive(lsm, &["dye0", "dye1"], &[RED, GREEN]);
    let colours = [[255, 0, 7], [255, 1, 7]];
    assert_survive(Loaded::from(file_of(&qptiff())), &["a&0", "a&1"], &colours);
}

#[test]
fn a_composite_without_luts_has_imagejs_own_colours() {
    let described = |mode| {
        let description = format!("ImageJ=1.54f\nimages=4\nchannels=2\nslices=2\nmode={mode}\n");
        Loaded::from(file_of(&pages(vec![vec![text(270, &description)]; 4])))
    };
    assert_survive(described("composite"), &[], &[RED, GREEN]);
    assert_looks(&described("grayscale"), &[], &[], "grey");
}

#[test]
fn the_lut_of_one_channel_of_16_bits_is_kept() {
    let ramps = (0..768_u16).flat_map(|at| (if at / 256 == 1 { at << 8 } else { 0 }).to_le_bytes());
    let fields = vec![
        text(270, "ImageJ=1.54f\nimages=2\nslices=2\n"),
        longs(256, &[2]),
        longs(258, &[16]),
        (320, 3, 768, ramps.collect()),
    ];
    let (input, folder) = (Loaded::from(file_of(&pages(vec![fields; 2]))), tempfile::tempdir());
    let copy = Loaded::from(input.save(folder.as_ref().unwrap().path().join("a.tif")));
    assert_survive(copy, &[], &[GREEN]);
}

#[test]
fn rgb_samples_have_their_colours() {
    for (name, count) in [("rgb.tif", 3), ("rgba.tif", 4), ("rgb.nii", 3)] {
        let colours = &[RED, GREEN, BLUE, WHITE][..count];
        let (input, folder) = (Loaded::from(fixture(name)), tempfile::tempdir().unwrap());
        assert_looks(&input, &[], colours, name);
        let output = Loaded::from(input.save(folder.path().join(ROUTE[0])));
        assert_looks(&output, &[], colours, name);
    }
    let slices = Loaded::with(&fixture("three_planes.tif"), &labelled("zyx")).unwrap();
    assert_looks(&slices, &[], &[], "slices");
}

#[test]
fn each_channel_of_a_folder_has_those_of_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let channels = [r#"Name="a" Color="65535""#, r#"Name="b" Color="16711935""#];
    for (z, c) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        fs::write(folder.path().join(format!("s_z{z}_ch{c}.tif")), ome(1, &[channels[c]])).unwrap();
    }
    let (input, out) = (Loaded::from(folder.path()), tempfile::tempdir().unwrap());
    let copy = Loaded::from(input.save(out.path().join("copy/")));
    assert_survive(copy, &["a", "b"], &[BLUE, GREEN]);
}

#[test]
fn chosen_channels_take_theirs_along() {
    let input = Loaded::from(file_of(&Lsm::new([1, 1, 2, 3]).bytes()));
    let folder = tempfile::tempdir().unwrap();
    for (number, name) in ["a.tif", "a.ome.tif", ROUTE[0]].into_iter().enumerate() {
        let (path, mut options) = (folder.path().join(format!("{number}{name}")), input.options());
        options.subset.channels = Some(vec![2, 0]);
        let mut sink = input.start(&path, Compression::None, &options).unwrap().sink;
        for volume in 0..2 {
            sink.write(volume, &[0..4, 0..2, 0..2], &[7; 16]).unwrap();
        }
        sink.finish().unwrap();
        assert_looks(&Loaded::from(path), &["dye2", "dye0"], &[BLUE, RED], name);
    }
}
