//! A store of three lines: a group's JSON, that of its array `0`, and the first chunk.

#![no_main]

use std::fs;

use volfilter::internal::{Header, ReadOptions};
use volfilter_fuzz::{load, save};

/// An output may store its volumes in another order.
fn sorted_volumes<'a>(header: &Header, voxels: &'a [u8]) -> Vec<&'a [u8]> {
    let mut volumes: Vec<_> = voxels.chunks(voxels.len() / header.volumes()).collect();
    volumes.sort();
    volumes
}

libfuzzer_sys::fuzz_target!(|store: &[u8]| {
    let lines: Vec<_> = store.splitn(3, |&byte| byte == b'\n').collect();
    let [group, array, chunk] = lines[..] else { return };
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.zarr", "out.zarr"].map(|name| folder.path().join(name));
    let files = match array.windows(7).any(|word| word == b"\"dtype\"") {
        true => vec![(".zgroup", &b"{}"[..]), (".zattrs", group), ("0/.zarray", array)],
        false => vec![("zarr.json", group), ("0/zarr.json", array)],
    };
    fs::create_dir_all(input.join("0")).unwrap();
    for (name, bytes) in files.into_iter().chain([("0/0.0.0", chunk), ("0/0.0.0.0", chunk)]) {
        fs::write(input.join(name), bytes).unwrap();
    }
    let Ok((header, voxels)) = load(&input, &ReadOptions::default()) else { return };
    save(&output, &header, &voxels);
    let (header_back, voxels_back) = load(&output, &ReadOptions::default()).unwrap();
    assert_eq!(header_back.extent(), header.extent());
    assert!(sorted_volumes(&header_back, &voxels_back) == sorted_volumes(&header, &voxels));
});
