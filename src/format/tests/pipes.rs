//! Named pipes on either side.

use std::{os::unix::fs::FileTypeExt, process::Command, thread};

use super::*;

fn named_pipe(path: PathBuf) -> PathBuf {
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

/// Runs `read` on a pipe that delivers `bytes`.
fn through_pipe<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let pipe = named_pipe(folder.path().join("pipe"));
    thread::scope(|scope| {
        // A reader that refuses the data may close its end early.
        scope.spawn(|| fs::write(&pipe, bytes).ok());
        read(&pipe)
    })
}

#[test]
fn any_format_is_read_from_a_pipe() {
    for name in
        ["scaled.nii", "five_axes.nii.gz", "rgb.nii", "imagej_hyperstack.tif", "tiles_lzw.tif"]
    {
        let piped = through_pipe(&fs::read(fixture(name)).unwrap(), |pipe| Loaded::from(pipe));
        assert_eq!(piped.voxels, Loaded::from(fixture(name)).voxels, "{name}");
    }
}

#[test]
fn a_pipe_goes_backwards_only_when_that_was_announced() {
    let whole = Loaded::from(fixture("scaled.nii"));
    for out_of_order in [false, true] {
        let first = through_pipe(&fs::read(fixture("scaled.nii")).unwrap(), |pipe| {
            let mut source = announced(pipe, &ReadOptions::default(), out_of_order);
            let mut plane = vec![0; whole.plane_bytes()];
            source.read(0, &planes_of(whole.header.extent(), 4..5), &mut plane).unwrap();
            source.read(0, &planes_of(whole.header.extent(), 0..1), &mut plane).ok().map(|()| plane)
        });
        assert_eq!(first, out_of_order.then(|| whole.planes(0..1)));
    }
}

#[test]
fn a_stream_of_the_wrong_length_is_an_error() {
    for (length, cause) in [(23, "truncated"), (25, "more than the 24 bytes")] {
        let error = through_pipe(&vec![1; length], |pipe| Loaded::with(pipe, &raw("4,3,2:u8")))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_pipe_gets_the_same_bytes_as_a_file_and_stays_a_pipe() {
    let outputs = [
        ("tif", Compression::None),
        ("tif", Compression::Deflate),
        ("nii", Compression::None),
        ("raw", Compression::None),
    ];
    for name in ["plain.tif", "imagej_hyperstack.tif", "rgb.nii"] {
        for (ending, compression) in outputs {
            let (input, folder) = (Loaded::from(fixture(name)), tempfile::tempdir().unwrap());
            let [file, pipe] =
                ["file", "pipe"].map(|stem| folder.path().join(stem).with_extension(ending));
            let pipe = named_pipe(pipe);
            input.save_with(&file, compression, &input.options()).unwrap();
            let piped = thread::scope(|scope| {
                let reader = scope.spawn(|| fs::read(&pipe).unwrap());
                input.save_with(&pipe, compression, &input.options()).unwrap();
                reader.join().unwrap()
            });
            assert_eq!(piped, fs::read(file).unwrap(), "{name} as {ending}");
            assert!(pipe.metadata().unwrap().file_type().is_fifo());
        }
    }
}
