//! Names, colours, records and times follow a choice of channels and time points.

use super::{
    forge::{Forged, file_of, ome_xml},
    mrc::map,
    *,
};

fn subset(channels: &[usize], times: Option<Range<usize>>) -> Subset {
    Subset { channels: (!channels.is_empty()).then(|| channels.into()), times }
}

/// The output's bytes and notes.
fn saved(input: &Loaded, name: &str, subset: Subset) -> (Vec<u8>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let (path, extent) = (folder.path().join(name), input.header.extent());
    let (volumes, bytes) = (subset.volumes(&input.header), input.plane_bytes() * extent[2]);
    let options = WriteOptions { subset, ..input.options() };
    let Started { mut sink, notes } = input.start(&path, Compression::None, &options).unwrap();
    for (place, volume) in volumes.into_iter().enumerate() {
        sink.write(place, &options.region, &input.voxels[volume * bytes..][..bytes]).unwrap();
    }
    sink.finish().unwrap();
    (fs::read(path).unwrap(), notes)
}

#[track_caller]
fn assert_has(file: &[u8], present: &[&str], absent: &[&str]) {
    let text = String::from_utf8_lossy(file);
    present.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part} in {text}"));
}

fn float(file: &[u8], at: usize) -> f32 {
    f32::from_le_bytes(file[at..].as_chunks().0[0])
}

#[test]
fn imagej_labels_luts_and_ranges_follow() {
    let input = Loaded::from(fixture("imagej_hyperstack.tif"));
    let stored = fs::read(fixture("imagej_hyperstack.tif")).unwrap();
    let ranges = [100.0, 164.0, 5000.0, 5064.0].map(f64::to_be_bytes).concat();
    let end = stored.windows(32).position(|it| it == ranges).unwrap() + 32;
    let [first, second] = [0, 768].map(|at| &stored[end + at..][..768]);
    let labels = |planes: &[usize]| -> Vec<u8> {
        let text: String = planes.iter().map(|plane| format!("plane {plane:02}")).collect();
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };

    let (swapped, _) = saved(&input, "out.tif", subset(&[1, 0], Some(1..2)));
    assert!(contains(&swapped, labels(&[11, 10, 13, 12, 15, 14, 17, 16, 19, 18])));
    assert!(contains(&swapped, [5000.0, 5064.0, 100.0, 164.0].map(f64::to_le_bytes).concat()));
    assert!(contains(&swapped, [second, first].concat()));
    assert_has(&swapped, &["images=10\n", "channels=2\n"], &["frames="]);

    let (single, _) = saved(&input, "out.tif", subset(&[1], None));
    assert!(contains(&single, labels(&[1, 3, 5, 7, 9, 11])) && !contains(&single, first));
    assert!(contains(&single, Vec::from_iter(second.iter().flat_map(|&value| [0, value]))));
    assert_has(&single, &["min=5000\n", "max=5064\n", "frames=2\n"], &["channels=", "mode="]);
}

#[test]
fn channels_keep_the_colours_that_their_places_gave_them() {
    let ramp: Vec<u8> = (0..=255).collect();
    let blue_and_red = [&[0; 512][..], &ramp, &ramp, &[0; 512]].concat();
    let composite = Forged::new().described("ImageJ=1.54\nimages=3\nchannels=3\nmode=composite\n");
    for input in [Loaded::from(composite.pages(3).file()), Loaded::from(fixture("rgb.nii"))] {
        let (output, _) = saved(&input, "out.tif", subset(&[2, 0], None));
        assert!(contains(&output, &blue_and_red) && contains(&output, "mode=composite\n"));
    }
    let (output, _) = saved(&Loaded::from(fixture("rgb.tif")), "out.ome.tif", subset(&[2], None));
    assert_has(&output, &[r#"SizeC="1""#, r#"Color="65535""#], &[]);
}

#[test]
fn imagej_labels_follow_the_samples_that_they_name() {
    let page = Forged::new().described("ImageJ=1.54\nimages=3\nchannels=3\n").set(277, &[3]);
    let page = page.set(50838, &[12, 2, 2, 2]).bytes(50839, b"JIJIlbal\x03\0\0\0R\0G\0B\0");
    let input = Loaded::from(page.set(258, &[16]).strip(1, &[1; 96]).file());
    assert!(contains(&saved(&input, "out.tif", subset(&[2, 0], None)).0, b"B\0R\0"));
}

#[test]
fn imagej_rois_follow_or_go() {
    let roi = |page: i32, channel: i32, frame: i32| {
        let fields = [page, 64, 0, channel, 0, frame].map(i32::to_be_bytes).concat();
        [&b"Iout"[..], &[7; 52], &fields].concat()
    };
    let rois = [roi(0, 2, 2), roi(0, 1, 2), roi(0, 0, 1), roi(6, 0, 0), roi(0, 0, 0)];
    let extras = [b"JIJIrevo\x05\0\0\0".to_vec(), rois.concat()].concat();
    let file = Forged::new().described("ImageJ=1.54\nimages=6\nchannels=2\nframes=3\n").pages(6);
    let file = file.set(50838, &[12, 80, 80, 80, 80, 80]).bytes(50839, &extras).file();
    let (output, notes) = saved(&Loaded::from(file), "out.tif", subset(&[1], Some(1..3)));
    assert!(contains(&output, [roi(0, 1, 1), roi(2, 0, 0), roi(0, 0, 0)].concat()));
    assert!(contains(&output, b"revo\x03") && notes[0].contains("ROIs"), "{notes:?}");
}

#[test]
fn ome_channels_planes_and_rois_follow() {
    let channels = ["DAPI", "GFP", "RFP"].map(|name| format!(r#"<Channel Name="{name}"/>"#));
    let plane =
        |at| format!(r#"<Plane TheZ="0" TheC="{}" TheT="{}" DeltaT="{at}"/>"#, at % 3, at / 3);
    let records = channels.concat() + "<TiffData/>" + &(0..6).map(plane).collect::<String>();
    let rois = r#"<ROIRef ID="lost"/></Image><ROI ID="lost"><Union><Point TheC="1"/></Union></ROI>
        <ROI ID="kept"><Union><Point TheC="2" TheT="1"/><Line TheT="0"/></Union></ROI>"#;
    let xml = ome_xml(r#"SizeC="3" SizeT="2""#, &records).replace("</Image>", rois);
    let input = Loaded::from(Forged::new().described(&xml).pages(6).file());
    let (output, notes) = saved(&input, "out.tif", subset(&[2, 0], Some(1..2)));
    let records = concat!(
        r#"<Channel Name="RFP"/><Channel Name="DAPI"/><TiffData IFD="0" PlaneCount="2"/>"#,
        r#"<Plane TheZ="0" TheC="0" TheT="0" DeltaT="5"/>"#,
        r#"<Plane TheZ="0" TheC="1" TheT="0" DeltaT="3"/></Pixels>"#
    );
    let kept = [records, r#"SizeC="2" SizeT="1""#, r#"<Union><Point TheC="0" TheT="0"/></Union>"#];
    assert_has(&output, &kept, &["lost"]);
    assert!(notes[0].contains("ROIs"), "{notes:?}");
}

#[test]
fn samples_within_channels_are_counted_as_ome_does() {
    let channels = ["A", "B"].map(|it| format!(r#"<Channel ID="{it}" SamplesPerPixel="3"/>"#));
    let planes = r#"<TiffData/><Plane TheC="0" DeltaT="7"/><Plane TheC="1" DeltaT="8"/>"#;
    let xml = ome_xml(r#"SizeC="6""#, &(channels.concat() + planes));
    let page = Forged::new().described(&xml).set(262, &[2]).set(277, &[3]).strip(1, &[1; 48]);
    let input = Loaded::from(page.pages(2).file());
    for (channels, axes, part) in [
        (&[3, 4, 5][..], "yxs", r#"<Channel ID="B" SamplesPerPixel="3"/><TiffData"#),
        (&[4, 0], "cyx", r#"<Channel ID="B:1" SamplesPerPixel="1" Color="16711935"/>"#),
        (&[3, 5], "cyx", r#"<Plane TheC="0" DeltaT="8" TheZ="0"/><Plane TheC="1" DeltaT="8""#),
    ] {
        assert_eq!(subset(channels, None).volumes(&input.header), channels);
        let (output, _) = saved(&input, "out.tif", subset(channels, None));
        assert_has(&output, &[part], &[]);
        assert_eq!(Loaded::from(file_of(&output)).header.describe().axes, axes);
    }
}

#[test]
fn nifti_starts_later_and_forgets_its_vectors() {
    const DIM: usize = 40;
    const INTENT: usize = 68;
    const TIME_STEP: usize = 92;
    const TOFFSET: usize = 136;
    let (mut file, _) =
        saved(&Loaded::from(fixture("five_axes.nii.gz")), "out.nii", Subset::default());
    file[TIME_STEP..][..4].copy_from_slice(&2.5f32.to_le_bytes());
    file[TOFFSET..][..4].copy_from_slice(&10f32.to_le_bytes());
    file[INTENT..][..2].copy_from_slice(&1007i16.to_le_bytes());
    let input = Loaded::from(file_of(&file));
    let (later, _) = saved(&input, "out.nii", subset(&[], Some(1..2)));
    assert_eq!((float(&later, TOFFSET), later[DIM], later[INTENT]), (12.5, 5, file[INTENT]));
    let (single, _) = saved(&input, "out.nii", subset(&[2], None));
    assert_eq!((float(&single, TOFFSET), single[DIM], single[INTENT]), (10.0, 4, 0));

    let frames = Loaded::from(fixture("imagej_hyperstack.tif"));
    assert_eq!(float(&saved(&frames, "out.nii", subset(&[], Some(1..2))).0, TOFFSET), 30.0);
}

#[test]
fn mrc_keeps_the_records_of_the_chosen_images() {
    let extended = [(92, 8), (104, i32::from_le_bytes(*b"SERI")), (128, 4)];
    let file = file_of(&map(&extended, &[&b"tiltTILT"[..], &[0; 24]].concat()));
    let input = Loaded::with(&file, &labelled("tyx")).unwrap();
    let (output, _) = saved(&input, "out.mrc", subset(&[], Some(1..2)));
    assert_eq!(&output[1024..], [&b"TILT"[..], &[0; 12]].concat());
    let back = Loaded::from(file_of(&output)).header;
    assert_eq!((back.extent(), back.spacing), ([4, 3, 1], input.header.spacing));
}
