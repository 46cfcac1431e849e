//! An output is whole or absent, and an older one stays whole.

use super::*;
use crate::Error;

#[test]
fn an_unfinished_output_leaves_nothing() {
    let (input, folder) = (Loaded::from(fixture("plain.tif")), tempfile::tempdir().unwrap());
    for name in ["a.tif", "a.nii.gz", "a.hdr", "a.raw", "a/"] {
        for finishes in [false, true] {
            let mut sink = input
                .start(&folder.path().join(name), Compression::None, &input.options())
                .unwrap()
                .sink;
            sink.write(0, &planes_of(input.header.extent(), 0..2), &input.planes(0..2)).unwrap();
            if finishes {
                assert!(sink.finish().is_err(), "{name} was finished with planes missing");
            } else {
                drop(sink);
            }
            assert!(names_in(folder.path()).is_empty(), "{name}");
        }
    }
}

#[test]
fn an_older_output_is_replaced_only_by_force_and_only_at_the_end() {
    let (input, folder) = (Loaded::from(fixture("plain.tif")), tempfile::tempdir().unwrap());
    let path = folder.path().join("out.tif");
    fs::write(&path, "older").unwrap();
    assert!(input.start(&path, Compression::None, &input.options()).is_err());
    let forced = WriteOptions { policy: FORCE, ..input.options() };
    let mut sink = input.start(&path, Compression::None, &forced).unwrap().sink;
    sink.write(0, &crate::volume::whole(input.header.extent()), &input.voxels).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"older");
    sink.finish().unwrap();
    assert_eq!(Loaded::from(path).voxels, input.voxels);
}

#[test]
fn names_and_options_that_disagree_are_usage_errors() {
    let header = Loaded::from(fixture("plain.tif")).header;
    let cases = [
        ("out.png", None, Compression::None),
        ("out.tif.gz", None, Compression::None),
        ("out.tif", Some(Format::Nifti), Compression::None),
        ("out.nii", None, Compression::Lzw),
    ];
    for (name, format, compression) in cases {
        let choice = OutputChoice { format, compression, ..Default::default() };
        let refusal = destination(&Location::from_argument(name), &header, choice).err();
        assert_eq!(refusal.map(|it| it.kind()), Some(crate::error::ErrorKind::Usage), "{name}");
    }
}

#[cfg(unix)]
#[test]
fn a_link_is_written_through_with_the_usual_permissions() {
    let (input, folder) = (Loaded::from(fixture("plain.tif")), tempfile::tempdir().unwrap());
    let [link, target, usual] =
        ["link.tif", "target.tif", "usual"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink("target.tif", &link).unwrap();
    fs::write(&usual, "").unwrap();
    assert!(input.save(link).is_symlink());
    assert_eq!(Loaded::from(&target).voxels, input.voxels);
    assert_eq!(target.metadata().unwrap().permissions(), usual.metadata().unwrap().permissions());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_in_every_format() {
    let (input, folder) = (Loaded::from(fixture("plain.tif")), tempfile::tempdir().unwrap());
    for (name, compression) in
        [("a.tif", Compression::None), ("b.tif", Compression::Lzw), ("c.nii.gz", Compression::None)]
    {
        let path = folder.path().join(name);
        std::os::unix::fs::symlink("/dev/full", &path).unwrap();
        let error = input.save_with(&path, compression, &input.options()).unwrap_err();
        assert!(
            matches!(error, Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::StorageFull),
            "{name}"
        );
    }
}
