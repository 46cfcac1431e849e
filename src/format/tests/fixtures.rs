//! Every fixture reads as the array it was written from, and survives every kind of output.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::format::io::byte_order::ByteOrder;

/// Each fixture with the facts that its generator recorded.
pub fn all() -> Vec<(String, ReadOptions, Value)> {
    let expected = fs::read(fixture("expected.json")).unwrap();
    let expected: BTreeMap<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(expected.len() > 60);
    let split = |(key, facts): (&String, &Value)| {
        let first = if expected.contains_key(&format!("{key}#1")) { "0" } else { "" };
        let (name, series) = key.split_once('#').unwrap_or((key, first));
        (
            name.to_owned(),
            ReadOptions { series: series.parse().ok(), ..ReadOptions::default() },
            facts.clone(),
        )
    };
    expected.iter().map(split).collect()
}

#[test]
fn each_reads_as_it_was_written() {
    for (name, options, facts) in all() {
        let Loaded { header, mut voxels, notes } = Loaded::with(&fixture(&name), &options).unwrap();
        let found = json!(header.describe());
        for key in ["axes", "shape", "type", "unit", "scale"] {
            assert_eq!(found[key], facts[key], "{key} of {name}");
        }
        assert_eq!(
            &found["spacing"],
            facts.get("spacing").unwrap_or(&json!([null, null, null])),
            "{name}"
        );
        ByteOrder::NATIVE.convert(ByteOrder::Little, &mut voxels, header.sample.bytes());
        let mut crc = flate2::Crc::new();
        crc.update(&voxels);
        assert_eq!(crc.sum(), facts["crc"], "voxels of {name}");
        match facts["note"].as_str() {
            Some(word) => {
                assert!(notes.iter().any(|note| note.contains(word)), "{name}: {notes:?}")
            }
            None => assert!(notes.is_empty(), "{name}: {notes:?}"),
        }
    }
}

#[test]
fn planes_can_be_read_backwards() {
    for ((name, options, _), out_of_order) in
        all().iter().flat_map(|case| [(case, false), (case, true)])
    {
        let whole = Loaded::with(&fixture(name), options).unwrap();
        let mut source = announced(&fixture(name), options, out_of_order);
        let (depth, mut plane) = (whole.header.extent()[2], vec![0; whole.plane_bytes()]);
        for (index, expected) in whole.voxels.chunks(plane.len()).enumerate().rev() {
            source
                .read(
                    index / depth,
                    &planes_of(whole.header.extent(), index % depth..index % depth + 1),
                    &mut plane,
                )
                .unwrap();
            assert_eq!(plane, expected, "plane {index} of {name}");
        }
        source.finish().unwrap();
    }
}

fn sorted_volumes(loaded: &Loaded) -> Vec<&[u8]> {
    let mut volumes: Vec<_> =
        loaded.voxels.chunks(loaded.voxels.len() / loaded.header.volumes()).collect();
    volumes.sort();
    volumes
}

#[test]
fn each_survives_every_output() {
    use Compression::*;
    let outputs = [
        ("a.tif", None),
        ("b.tif", Lzw),
        ("c.tif", Deflate),
        ("d.tif", Zstd),
        ("e.ome.tif", None),
        ("f/", Deflate),
        ("g.nii", None),
        ("h.nii.gz", None),
        ("i.hdr", None),
    ];
    for (name, options, _) in all() {
        let (input, folder) =
            (Loaded::with(&fixture(&name), &options).unwrap(), tempfile::tempdir().unwrap());
        for (output, compression) in outputs {
            let (path, case) = (folder.path().join(output), format!("{name} as {output}"));
            input.save_with(&path, compression, &input.options()).expect(&case);
            let back = Loaded::with(&path, &ReadOptions::default()).expect(&case);
            let (before, after) = (input.header.describe(), back.header.describe());
            assert_eq!(
                (input.header.extent(), before.sample),
                (back.header.extent(), after.sample),
                "{case}"
            );
            // Another format has its own order of channels and time, which `orders` tests.
            assert_eq!(sorted_volumes(&input), sorted_volumes(&back), "{case}");
            if before.unit.is_some() {
                assert_eq!((before.spacing, before.unit), (after.spacing, after.unit), "{case}");
            }
            // That one is put in ImageJ's order.
            if before.format == after.format && name != "imagej_order.tif" && !output.ends_with('/')
            {
                assert_eq!((before.axes, before.shape), (after.axes, after.shape), "{case}");
                assert_eq!(input.voxels, back.voxels, "{case}");
                assert!(before.scale == after.scale || output.contains("ome"), "{case}");
            }
        }
    }
}

#[test]
fn a_range_of_slices_is_those_slices() {
    for (name, options, _) in all() {
        let (input, folder) =
            (Loaded::with(&fixture(&name), &options).unwrap(), tempfile::tempdir().unwrap());
        let depth = input.header.extent()[2];
        let output = if input.header.format() == Format::Tiff { "out.tif" } else { "out.nii" };
        for planes in [depth / 2..depth, depth - 1..depth] {
            let options = WriteOptions { policy: FORCE, ..input.options_for(planes.clone()) };
            let back = Loaded::from(input.save_changed(folder.path().join(output), &options));
            assert_eq!(back.header.extent()[2], planes.len(), "{name}");
            assert_eq!(back.voxels, input.planes(planes), "{name}");
        }
    }
}

#[test]
fn a_header_from_json_and_other_batches_give_the_same_bytes() {
    for (name, options, _) in all() {
        let (input, folder) =
            (Loaded::with(&fixture(&name), &options).unwrap(), tempfile::tempdir().unwrap());
        let header = serde_json::from_str(&serde_json::to_string(&input.header).unwrap()).unwrap();
        let copy = Loaded { header, voxels: Vec::new(), notes: Vec::new() };
        for (output, compression) in [("tif", Compression::Deflate), ("nii.gz", Compression::None)]
        {
            let [first, second] =
                ["a", "b"].map(|stem| folder.path().join(format!("{stem}.{output}")));
            input.save_with(&first, compression, &input.options()).unwrap();
            let mut sink = copy.start(&second, compression, &copy.options()).unwrap().sink;
            let extent @ [_, _, depth] = input.header.extent();
            for (index, plane) in input.voxels.chunks(input.plane_bytes()).enumerate() {
                let region = planes_of(extent, index % depth..index % depth + 1);
                sink.write(index / depth, &region, plane).unwrap();
            }
            sink.finish().unwrap();
            assert_eq!(fs::read(first).unwrap(), fs::read(second).unwrap(), "{name} as {output}");
        }
    }
}

#[test]
fn volumes_larger_than_the_buffers_survive() {
    let (input, folder) = (Loaded::pattern("1100,1000,9:u16"), tempfile::tempdir().unwrap());
    for (name, compression) in [
        ("a.tif", Compression::None),
        ("b.tif", Compression::Zstd),
        ("c.nii.gz", Compression::None),
    ] {
        let path = folder.path().join(name);
        input.save_with(&path, compression, &input.options()).unwrap();
        assert!(Loaded::from(path).voxels == input.voxels, "{name}");
    }
}

#[test]
fn formats_are_recognised_by_content() {
    let folder = tempfile::tempdir().unwrap();
    for (name, disguise) in [("plain.tif", "scan.nii"), ("five_axes.nii.gz", "scan.dat")] {
        let path = folder.path().join(disguise);
        fs::copy(fixture(name), &path).unwrap();
        assert_eq!(Loaded::from(&path).voxels, Loaded::from(fixture(name)).voxels);
        assert!(looks_like_volume(&path));
    }
    assert!(looks_like_volume(&fixture("pair.hdr")));
    assert!(
        !looks_like_volume(&fixture("pair.img")) && !looks_like_volume(&fixture("expected.json"))
    );
}

#[test]
fn every_file_that_is_read_is_listed() {
    let files = |name| {
        let mut files =
            open(&Location::Path(fixture(name)), &ReadOptions::default()).unwrap().files;
        files.sort();
        files
    };
    assert_eq!(files("pair.img"), ["pair.hdr", "pair.img"].map(fixture));
    assert_eq!(files("set/c1.ome.tif"), ["set/c0.ome.tif", "set/c1.ome.tif"].map(fixture));
}
