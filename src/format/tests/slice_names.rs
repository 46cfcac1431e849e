//! The axes and the order that the names of a folder's files give.

use tempfile::TempDir;

use super::{forge::Forged, *};

/// Each file holds its place in `names`.
fn folder_of(names: &[impl AsRef<str>]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (place, name) in names.iter().enumerate() {
        let slice = Forged::new().strip(1, &[place as u8; 16]).file();
        fs::copy(slice, folder.path().join(name.as_ref())).unwrap();
    }
    folder
}

fn split(stems: &str) -> Vec<String> {
    stems.split(' ').map(|stem| format!("{stem}.tif")).collect()
}

fn summary(input: &Loaded) -> String {
    header::axes::summary(&input.header.axes)
}

fn places(input: &Loaded) -> Vec<usize> {
    input.voxels.iter().step_by(16).map(|&place| place.into()).collect()
}

/// `names` are in the order of the stream.
#[track_caller]
fn assert_reads_as(names: &[String], expected: &str) {
    let input = Loaded::from(folder_of(names));
    assert_eq!(summary(&input), expected, "{names:?}");
    assert_eq!(places(&input), Vec::from_iter(0..names.len()), "{names:?}");
}

/// `T`, `Z` and `C` in braces stand for indices from 1.
fn expand(pattern: &str, [times, depth, channels]: [usize; 3]) -> Vec<String> {
    let name = |place: usize| {
        let indices = [place / depth / channels, place % depth, place / depth % channels];
        let keys = ["{T}", "{Z}", "{C}"].into_iter().zip(indices);
        keys.fold(pattern.to_owned(), |name, (key, it)| name.replace(key, &(it + 1).to_string()))
    };
    (0..times * depth * channels).map(name).collect()
}

#[test]
fn makers_names_give_z_channels_and_time() {
    for pattern in [
        "s_z00{Z}_ch0{C}.tif",
        "Ch{C}_000{Z}.tif",
        "000{Z}_c{C}.TIFF",
        "stackZ{Z}C0{C}.btf",
        "plate-2C_D08_T0001F001L01A0{C}Z{Z}C0{C}.tif",
        "r01c02f01p{Z}-ch{C}sk1fk1fl1.tiff",
        "imgCh{C}-{Z}.tif",
        "ch{C}.{Z}.tif",
        "c_{C}_z_{Z}.tif",
        "w_s1_w{C}_z{Z}.tif",
    ] {
        assert_reads_as(&expand(pattern, [1, 11, 2]), "zcyx 11x2x4x4");
    }
    for pattern in [
        "Series003_t0{T}_z{Z}_ch0{C}.tif",
        "s_C00{C}Z00{Z}T00{T}.tif",
        "z{Z}_c{C}_t{T}.tif",
        "img_channel00{C}_position000_time00000000{T}_z00{Z}.tif",
        "run_Cycle0000{T}_Ch{C}_00000{Z}.tif",
        "{Z}{C}{T}7_t{T}_z{Z}_c{C}.tif",
    ] {
        assert_reads_as(&expand(pattern, [2, 4, 3]), "tzcyx 2x4x3x4x4");
    }
    assert_reads_as(&expand("a_t00{T}_{Z}.tif", [3, 2, 1]), "tzyx 3x2x4x4");
    assert_reads_as(&expand("s_z00_ch0{C}.tif", [1, 1, 3]), "cyx 3x4x4");
    assert_reads_as(&split("z1_ch488 z2_ch488 z1_ch561 z2_ch561"), "zcyx 2x2x4x4");
    assert_reads_as(&split("a_w1DAPI_t1 a_w2Cy5_t1 a_w1DAPI_t2 a_w2Cy5_t2"), "tcyx 2x2x4x4");
}

#[test]
fn metaxpress_guids_and_thumbnails_are_passed_over() {
    let guid = |first| format!("{first}78EB128-BD0D-4D94-A6AD-3FF28BB1B105.tif");
    let names = [("w1", 'E'), ("w2", '0'), ("w1_thumb", '3'), ("w2_thumb", 'A')];
    let input = Loaded::from(folder_of(&names.map(|(w, it)| format!("P_E07_s1_{w}{}", guid(it)))));
    assert_eq!((summary(&input), places(&input)), ("cyx 2x4x4".into(), vec![0, 1]));
    assert!(input.notes[0].contains("w1_thumb"));
}

#[test]
fn a_lone_number_counts_slices_unless_it_is_plainly_labelled() {
    for stems in [
        "z_0.0um z_0.5um z_1.0um z_1.5um",
        "z_0um z_0.25um z_0.5um z_0.75um",
        "z0.05 z0.10 z0.15 z0.20",
        "z0.0 z0.3 z0.7 z1.0",
        "z-1.5 z-0.5 z0.5 z1.5",
        "z-2 z-1 z+0 z+1",
        "z_-4 z_-3 z_-2 z_-1",
        "at_-2.5 at_-2.0 at_-1.5 at_-1.0",
        "slice-1 slice-2 slice-3 slice-4",
        "scan2.8 scan2.9 scan2.10 scan2.11",
        "ch00010 ch00011 ch00012 ch00013",
        "rat_C_001 rat_C_002 rat_C_003 rat_C_004",
        "microCT1 microCT2 microCT3 microCT4",
        "left_thumb_1 left_thumb_2 left_thumb_3 left_thumb_4",
        "1_t0931 2_t0947 3_t1002 4_t1002",
        "1_z30.1 2_z20.4 3_z9.9 4_z0.2",
    ] {
        assert_reads_as(&split(stems), "zyx 4x4x4");
    }
    let times = Loaded::from(folder_of(&split("a_t1 a_t2 a_t3")));
    assert!(summary(&times) == "tyx 3x4x4" && times.notes.is_empty());
}

/// The folder is refused for `cause`, and the `--axes` of the message reads these files.
#[track_caller]
fn assert_way_out(stems: &str, cause: &str, value: &str, expected: &[usize]) {
    let folder = folder_of(&split(stems));
    let message = assert_refused(folder.path(), cause);
    assert!(message.contains(&format!("--axes {value} ")), "{message}");
    let input = Loaded::with(folder.path(), &labelled(value)).unwrap();
    assert_eq!(places(&input), expected);

    let header_only = ReadOptions { is_header_only: true, ..ReadOptions::default() };
    let shown = open(&Location::Path(folder.path().into()), &header_only).unwrap();
    assert_eq!(shown.header.extent(), input.header.extent());
    assert!(shown.notes[0].to_string().contains(cause));
}

#[test]
fn ambiguous_names_are_refused_with_the_axes_that_read_them() {
    let (all, unclear) = ([0, 1, 2, 3, 4, 5], "do not say whether");
    assert_way_out("1_1 1_2 1_3 2_1 2_2 2_3", unclear, "c=2,z=3,y,x", &all);
    assert_way_out("z1_488 z2_488 z3_488 z1_561 z2_561 z3_561", unclear, "z=3,c=2,y,x", &all);
    assert_way_out("s1_w1 s1_w2 s2_w1 s2_w2 s3_w1 s3_w2", unclear, "t=3,c=2,y,x", &all);
    let several = "several sequences";
    assert_way_out("DAPI_1 DAPI_2 DAPI_3 GFP_1 GFP_2 GFP_3", several, "c=2,z=3,y,x", &all);
    assert_way_out("1_DAPI 2_DAPI 3_DAPI 1_GFP 2_GFP 3_GFP", several, "z=3,c=2,y,x", &all);
    let timed = "0_A_0 0_A_1 0_B_0 0_B_1 1_A_0 1_A_1 1_B_0 1_B_1";
    assert_way_out(timed, several, "t=2,c=2,z=2,y,x", &[0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_missing_plane_is_named_and_the_whole_stacks_can_be_read() {
    assert_way_out("z1c1 z2c1 z3c1 z1c2 z3c2", r#"no "z2c2.tif""#, "z=3,y,x", &[0, 1, 2]);
    assert_way_out("Ch1_1 Ch2_1 Ch2_2 Ch2_3", r#"no "Ch1_2.tif""#, "z=3,y,x", &[1, 2, 3]);
    let stopped = "t1z1 t1z2 t2z1 t2z2 t3z1";
    assert_way_out(stopped, r#"no "t3z2.tif""#, "t=2,z=2,y,x", &[0, 1, 2, 3]);
    assert_way_out("z-1c1 z0c1 z0c2", r#"no "z-1c2.tif""#, "z=2,y,x", &[0, 1]);
    let gap = r#"between "z0.5.tif" and "z1.5.tif""#;
    assert_way_out("z0.0 z0.5 z1.5", gap, "z=3,y,x", &[0, 1, 2]);
    let gap = r#"time point is missing: there is a gap in the numbers between "t2.tif" and"#;
    assert_way_out("t1 t2 t4", gap, "t=3,y,x", &[0, 1, 2]);
    let twice = folder_of(&split("z1c1 z2c1 z1c2 z2c2 z02c2"));
    assert_refused(twice.path(), r#""z02c2.tif" and "z2c2.tif" have the same"#);
}

#[test]
fn names_that_count_no_slices_need_axes() {
    for stems in ["DAPI GFP RFP", "a_pos1 a_pos2 a_pos3"] {
        for value in ["z=3,y,x", "c=3,y,x"] {
            let folder = folder_of(&split(stems));
            assert!(assert_refused(folder.path(), value).contains("count no slices"));
            for value in [value, &value.replace("=3,y,", "y")] {
                let input = Loaded::with(folder.path(), &labelled(value)).unwrap();
                assert_eq!(summary(&input), format!("{}yx 3x4x4", &value[..1]));
                assert_eq!(places(&input), [0, 1, 2]);
            }
        }
    }
    let notes = |stems| Loaded::from(folder_of(&split(stems))).notes;
    assert!(notes("a_zpos1 a_zpos2").is_empty() && notes("s1 s2").is_empty());
}

#[test]
fn sizes_override_the_names_with_a_note() {
    let folder = folder_of(&expand("z{Z}c{C}.tif", [1, 3, 2]));
    assert!(Loaded::with(folder.path(), &labelled("z,c=2,y,x")).unwrap().notes.is_empty());
    let input = Loaded::with(folder.path(), &labelled("c=2,z,y,x")).unwrap();
    assert_eq!(places(&input), [0, 3, 1, 4, 2, 5]);
    assert!(input.notes[0].contains("which say z=3,c=2,y,x"), "{:?}", input.notes);
}

#[test]
fn an_axis_in_both_the_names_and_the_files_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for name in split("c1 c2 c3") {
        let slice = Forged::new().pages(2).described("ImageJ=1\nimages=2\nchannels=2\n").file();
        fs::copy(slice, folder.path().join(name)).unwrap();
    }
    assert_refused(folder.path(), "--axes t=3,c=2,y,x ");
    let input = Loaded::with(folder.path(), &labelled("z=3,c=2,y,x")).unwrap();
    assert_eq!(summary(&input), "zcyx 3x2x4x4");
}

#[test]
fn each_channel_keeps_its_own_metadata_in_a_folder() {
    let (folder, parent) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let dye = |name: &str| if name.contains("c1") { "stained blue" } else { "stained green" };
    let names = expand("z{Z}c{C}.tif", [1, 2, 2]);
    for name in &names {
        fs::copy(Forged::new().described(dye(name)).file(), folder.path().join(name)).unwrap();
    }
    let output = Loaded::from(&folder).save(parent.path().join("out/"));
    for name in &names {
        assert!(contains(&fs::read(output.join(name)).unwrap(), dye(name)), "{name}");
        assert_eq!(Loaded::from(output.join(name)).header.flavour, "plain");
    }
}
