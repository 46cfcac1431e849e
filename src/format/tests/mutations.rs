//! Seeded mutations of the fixtures: none may panic, and what can be read can be written and read
//! again. The targets in fuzz/ search further.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use super::{forge::file_of, *};

fn survives(bytes: &[u8]) {
    const MOST_BYTES: u64 = 1 << 20;
    let (file, options) = (file_of(bytes), ReadOptions { series: Some(0), ..Default::default() });
    if !open(&Location::Path(file.to_path_buf()), &options)
        .is_ok_and(|input| input.header.data_bytes() <= MOST_BYTES)
    {
        return;
    }
    let Ok(input) = Loaded::with(&file, &options) else { return };
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Loaded::from(input.save(folder.path().join("out"))).voxels, input.voxels);
}

fn fixtures(is_wanted: fn(&str) -> bool) -> impl Strategy<Value = String> {
    select(names_in(&fixture("")).into_iter().filter(|name| is_wanted(name)).collect::<Vec<_>>())
}

fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    let byte = prop_oneof![any::<u8>(), 0..9_u8, Just(255), b'0'..=b'9'];
    prop::collection::vec((any::<Index>(), byte), 1..4)
}

/// Edits fall within the first `placement` bytes.
fn mutated(name: &str, placement: usize, edits: &[(Index, u8)]) -> Vec<u8> {
    let mut bytes = fs::read(fixture(name)).unwrap();
    let placement = placement.min(bytes.len());
    edits.iter().for_each(|(place, byte)| bytes[place.index(placement)] = *byte);
    bytes
}

proptest! {
    #![proptest_config(Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn tiff_directories_and_chunks(
        name in fixtures(|name| name.ends_with(".tif")),
        placement in select(vec![300, usize::MAX]),
        edits in edits(),
    ) {
        survives(&mutated(&name, placement, &edits));
    }

    #[test]
    fn imagej_metadata(name in fixtures(|name| name.starts_with("imagej")), edits in edits()) {
        survives(&mutated(&name, 700, &edits));
    }

    #[test]
    fn ome_metadata(edits in edits()) {
        survives(&mutated("pyramid.ome.tif", usize::MAX, &edits));
    }

    #[test]
    fn vendors_metadata(file in select(super::instruments::all()), edits in edits()) {
        let (_, mut bytes) = file;
        let length = bytes.len();
        edits.iter().for_each(|(place, byte)| bytes[place.index(length)] = *byte);
        survives(&bytes);
    }

    #[test]
    fn nifti_headers(name in fixtures(|name| name.ends_with(".nii")), edits in edits()) {
        survives(&mutated(&name, 128, &edits));
    }

    #[test]
    fn mrc_headers(edits in edits()) {
        let mut bytes = super::mrc::map(&[(12, 1), (92, 4), (128, 0x0001_0002)], &[7; 200]);
        edits.iter().for_each(|(place, byte)| bytes[place.index(224)] = *byte);
        survives(&bytes);
    }
}
