//! Folders of slices, in and out.

use tempfile::TempDir;

use super::{forge::Forged, *};

/// s1.tif to s12.tif, each holding its number.
fn twelve_slices() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for number in 1..=12 {
        let slice = Forged::new().strip(1, &[number; 16]).file();
        fs::copy(slice, folder.path().join(format!("s{number}.tif"))).unwrap();
    }
    folder
}

#[test]
fn slices_are_in_numeric_order_and_strays_are_skipped() {
    let folder = twelve_slices();
    for stray in ["scan.log", "._s1.tif", "scan_rec_spr.tif"] {
        fs::write(folder.path().join(stray), "not a slice").unwrap();
    }
    let input = Loaded::from(&folder);
    assert_eq!(input.voxels, (1..=12).flat_map(|number| [number; 16]).collect::<Vec<u8>>());
    assert_eq!(input.notes, [r#"skipped what is not a slice: "scan_rec_spr.tif""#]);
}

#[test]
fn a_bad_slice_is_named() {
    let folder = twelve_slices();
    let seventh = folder.path().join("s7.tif");
    fs::write(&seventh, "not a slice at all").unwrap();
    assert_refused(folder.path(), "s7.tif: it is not a TIFF");
    fs::copy(Forged::new().set(256, &[2]).file(), &seventh).unwrap();
    assert_refused(folder.path(), "s7.tif: this slice differs");
    fs::remove_file(&seventh).unwrap();
    assert_refused(folder.path(), r#"between "s6.tif" and "s8.tif""#);
    fs::create_dir(&seventh).unwrap();
    assert_refused(folder.path(), "s7.tif: it is named like a slice");
}

#[test]
fn what_is_not_one_sequence_of_slices_is_refused() {
    let holding = |names: &[&str], source: &Path| {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            fs::copy(source, folder.path().join(name)).unwrap();
        }
        folder
    };
    let slice = Forged::new().file();
    assert_refused(holding(&[], &slice).path(), "no TIFF slices");
    assert_refused(
        holding(&["a1.tif", "a2.tif", "b1.tif", "b2.tif"], &slice).path(),
        "several sequences",
    );
    assert_refused(holding(&["z1.tif", "z2.tif", "z2.tiff"], &slice).path(), "same slice number");
    assert_refused(holding(&["a1.tif", "a2.tif"], &fixture("plain.tif")).path(), "--recursive");
}

#[test]
fn folder_to_folder_keeps_the_names() {
    let (slices, parent) = (twelve_slices(), tempfile::tempdir().unwrap());
    let input = Loaded::from(&slices);
    let output = input.save(parent.path().join("out/"));
    assert_eq!(names_in(&output), names_in(slices.path()));
    assert_eq!(
        (Loaded::from(output).voxels, names_in(parent.path())),
        (input.voxels, vec!["out".into()])
    );
}

#[test]
fn shards_fill_one_folder_as_a_single_run_would() {
    let (input, parent) =
        (Loaded::from(fixture("imagej_hyperstack.tif")), tempfile::tempdir().unwrap());
    let (single, shared) =
        (input.save(parent.path().join("single/")), parent.path().join("shared/"));
    let shard = |planes| WriteOptions {
        region: planes_of(input.header.extent(), planes),
        share: Some(ShardedJob { all_planes: 0..5, job: 1 }),
        ..input.options()
    };
    input.save_changed(shared.clone(), &shard(3..5));
    input.save_changed(shared.clone(), &shard(0..3));
    assert_eq!(names_in(&shared), names_in(&single));
    for name in names_in(&single) {
        assert_eq!(fs::read(shared.join(&name)).unwrap(), fs::read(single.join(&name)).unwrap());
    }
    assert!(input.save_with(&shared, Compression::None, &shard(0..3)).is_err());
}
