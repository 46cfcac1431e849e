//! `--force` replaces one image and nothing else, and gives nobody more rights.

use crate::support::{Scratch, Volume};

fn with_input() -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [9, 8, 7]));
    scratch
}

/// Neither a single run nor shards and their merge change anything in the output.
#[cfg(feature = "zarr")]
#[track_caller]
fn assert_spared(scratch: &Scratch, output: &str, named: &str) {
    let before = scratch.tree(output);
    scratch.fails(&format!("max --force in.nii {output}"), 1, &[named, "never replaced"]);
    let both = format!("volfilter max -f --shard 0/1 in.nii {output}; volfilter merge -f {output}");
    crate::support::run(&mut scratch.shell(&both)).exits(1).says(&[named]);
    assert!(scratch.tree(output) == before);
}

#[cfg(feature = "zarr")]
#[test]
fn what_else_a_store_holds_is_never_replaced() {
    for version in [2, 3] {
        for other in ["notes.txt", "tables/cells.csv", "0/notes.txt", "labels/cells", "nuclei"] {
            let scratch = with_input();
            let convert =
                format!("convert --format zarr --zarr-version {version} --levels 2 in.nii");
            scratch.ok(&format!("{convert} out.zarr"));
            scratch.write("out.zarr/labels/.zgroup", r#"{"zarr_format": 2}"#);
            scratch.write("out.zarr/.DS_Store", "what a file manager leaves");
            match other.contains('.') {
                true => scratch.write(format!("out.zarr/{other}"), "weeks of work"),
                false => drop(scratch.ok(&format!("{convert} out.zarr/{other}"))),
            }
            assert_spared(&scratch, "out.zarr", other);
            std::fs::rename(scratch.path("out.zarr").join(other), scratch.path("moved")).unwrap();
            scratch.ok("max --force in.nii out.zarr");
        }
    }
}

#[cfg(feature = "zarr")]
#[test]
fn labels_are_replaced_only_by_labels_of_the_same_names() {
    let scratch = with_input();
    scratch.ok("convert in.nii in.zarr");
    scratch.write("in.zarr/labels/zarr.json", r#"{"zarr_format": 3, "node_type": "group"}"#);
    let label =
        |path: &str| scratch.ok(&format!("convert --format zarr --values labels in.nii {path}"));
    label("in.zarr/labels/cells");
    scratch.ok("min in.zarr out.zarr");
    for words in ["max -f in.zarr", "min -f --shard 0/1 in.zarr", "merge -f"] {
        scratch.ok(&format!("{words} out.zarr"));
        assert!(scratch.tree("out.zarr/labels/cells") == scratch.tree("in.zarr/labels/cells"));
    }
    scratch.fails("max -f --z-range 1:3 in.zarr out.zarr", 1, &["labels/cells"]);
    label("out.zarr/labels/mine");
    scratch.fails("max -f --dry-run in.zarr out.zarr", 1, &["labels/mine"]);

    // The labels that one job's shard copied are not passed off as another's.
    scratch.ok("max --shard 0/1 in.zarr new.zarr");
    scratch.fails("max -f --shard 0/1 in.nii new.zarr", 1, &["labels/cells", "another job"]);
}

#[cfg(feature = "zarr")]
#[test]
fn what_appears_in_a_store_during_the_run_is_spared() {
    use std::{io::Write, process::Stdio, thread, time::Duration};

    let scratch = with_input();
    scratch.ok("min in.nii out.zarr");
    let input = scratch.read("in.nii");
    let (start, rest) = input.split_at(input.len() - 1);
    let mut run = scratch.command("max -f - out.zarr").stdin(Stdio::piped()).spawn().unwrap();
    run.stdin.as_mut().unwrap().write_all(start).unwrap();
    while !scratch.names("").iter().any(|name| name.ends_with(".tmp")) {
        assert!(run.try_wait().unwrap().is_none(), "the run ended early");
        thread::sleep(Duration::from_millis(2));
    }
    scratch.write("out.zarr/notes.txt", "weeks of work");
    let before = scratch.tree("out.zarr");
    run.stdin.take().unwrap().write_all(rest).unwrap();
    crate::support::Ran::of(run).exits(1).says(&["notes.txt"]);
    assert!(scratch.tree("out.zarr") == before);
}

#[cfg(feature = "zarr")]
#[test]
fn a_root_is_replaced_only_if_it_has_one_series() {
    let scratch = with_input();
    scratch.write("slide.zarr/.zgroup", r#"{"zarr_format": 2}"#);
    scratch.write("slide.zarr/.zattrs", r#"{"bioformats2raw.layout": 3}"#);
    scratch.write("slide.zarr/OME/METADATA.ome.xml", "<OME/>");
    for series in [0, 1] {
        scratch.ok(&format!("convert --format zarr in.nii slide.zarr/{series}"));
    }
    assert_spared(&scratch, "slide.zarr", "holds 1");
    scratch.ok("max --force --format zarr in.nii slide.zarr/1");
    std::fs::remove_dir_all(scratch.path("slide.zarr/1")).unwrap();
    scratch.ok("max --force in.nii slide.zarr");
}

#[cfg(feature = "zarr")]
#[test]
fn a_level_of_an_image_is_never_replaced() {
    let scratch = with_input();
    scratch.ok("convert --levels 2 in.nii image.zarr");
    let before = scratch.tree("image.zarr");
    for output in ["zarr image.zarr/0", "zarr image.zarr/1/", "raw image.zarr/0/c/0/0/0"] {
        scratch.fails(&format!("max --force in.nii --format {output}"), 1, &["a level of"]);
    }
    assert!(scratch.tree("image.zarr") == before);
}

#[test]
fn a_file_of_several_series_is_never_replaced() {
    let scratch = with_input();
    let older = include_bytes!("../../../testdata/files/two_series.tif");
    scratch.write("out.tif", older);
    scratch.fails("max --force in.nii out.tif", 1, &["2 series", "never replaced"]);
    assert!(scratch.read("out.tif") == older);
}

#[test]
fn one_file_of_a_set_is_never_replaced() {
    let scratch = with_input();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/files/set"))
        .unwrap()
        .flatten()
    {
        scratch.write(file.file_name(), std::fs::read(file.path()).unwrap());
    }
    let before = scratch.tree("");
    let member = scratch.names("").into_iter().find(|name| name.ends_with(".tif")).unwrap();
    scratch.fails(&format!("max --force in.nii {member}"), 1, &["files of an image"]);
    assert!(scratch.tree("") == before);
}

#[test]
fn new_slices_never_join_older_ones_of_another_size_or_type() {
    let scratch = with_input();
    scratch.ok("min --z-range 0:5 in.nii out/");
    let before = scratch.tree("out");
    for other in [
        "--force --crop 0:4,:,3:5",
        "--force --z-range 3:5 --type f32",
        "--force --z-range 3:5 --type f32 --shard 0/2",
        "--z-range 5:7 --type f32 --shard 0/1",
    ] {
        scratch.fails(&format!("max {other} in.nii out/"), 1, &["another size or type"]);
        assert!(scratch.tree("out") == before, "{other}");
    }
    scratch.ok("max --force --type f32 in.nii out/");
}

#[cfg(target_os = "linux")]
mod access_lists {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::{MetadataExt, PermissionsExt},
        path::Path,
    };

    use rustix::fs::{XattrFlags, getxattr, setxattr};
    use walkdir::WalkDir;

    use super::with_input;
    use crate::support::skip;

    const ACCESS: &str = "system.posix_acl_access";

    /// Lets in the owner and one other user, but not the group. Says whether it could.
    fn admit_one_user(path: &Path, attribute: &str) -> bool {
        let entries = [(1, 7, -1), (2, 6, 12345), (4, 0, -1), (0x10, 6, -1), (0x20, 0, -1)];
        let words = entries.map(|(tag, rights, id): (i32, i32, i32)| [tag | (rights << 16), id]);
        let list =
            Vec::from_iter([2].iter().chain(words.as_flattened()).flat_map(|it| it.to_le_bytes()));
        let is_set = setxattr(path, attribute, &list, XattrFlags::empty()).is_ok();
        if !is_set {
            skip("the file system has no access lists", "VOLFILTER_REQUIRE_TOOLS");
        }
        is_set
    }

    fn rights(path: &Path) -> (u32, Option<Vec<u8>>) {
        let mut list = [0; 256];
        let length = getxattr(path, ACCESS, &mut list[..]).ok();
        (path.metadata().unwrap().mode() & 0o777, length.map(|it| list[..it].to_vec()))
    }

    #[test]
    fn every_new_file_and_folder_has_the_list_of_the_older_ones() {
        let store = cfg!(feature = "zarr").then_some("out.zarr");
        for output in ["out.tif", "out/"].into_iter().chain(store) {
            for shard in ["", "--shard 0/1"] {
                let scratch = with_input();
                let all = || WalkDir::new(scratch.path(output)).into_iter().flatten();
                scratch.ok(&format!("min --z-range 0:3 in.nii {output}"));
                if !all().all(|entry| admit_one_user(entry.path(), ACCESS)) {
                    return;
                }
                let expected = rights(&scratch.path(output));
                let chunks = if output == "out.zarr" { "--chunks 4" } else { "" };
                scratch.ok(&format!("max --force {shard} {chunks} in.nii {output}"));
                if !shard.is_empty() && output != "out/" {
                    let mut unmerged = scratch.names("");
                    unmerged.retain(|it| it.starts_with(output));
                    assert!(unmerged.iter().all(|it| rights(&scratch.path(it)) == expected));
                    scratch.ok(&format!("merge --force {output}"));
                }
                all().for_each(|entry| assert_eq!(rights(entry.path()), expected, "{entry:?}"));
            }
        }
    }

    #[test]
    fn the_default_list_of_the_folder_lets_nobody_new_in() {
        let scratch = with_input();
        scratch.ok("min in.nii out.tif");
        fs::set_permissions(scratch.path("out.tif"), Permissions::from_mode(0o640)).unwrap();
        if admit_one_user(&scratch.path(""), "system.posix_acl_default") {
            scratch.ok("max --force in.nii out.tif");
            assert_eq!(rights(&scratch.path("out.tif")), (0o640, None));
        }
    }
}
