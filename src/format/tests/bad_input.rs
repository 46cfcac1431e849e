//! Damaged, hostile and unsupported files are refused with their name and the cause.

use std::io::Write;

use flate2::write::{GzEncoder, ZlibEncoder};

use super::{
    forge::{Forged, file_of, ome_xml},
    *,
};

#[track_caller]
fn assert_named(path: impl AsRef<Path>, cause: &str) {
    assert!(assert_refused(path.as_ref(), cause).starts_with(path.as_ref().to_str().unwrap()));
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn patched(name: &str, offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = fs::read(fixture(name)).unwrap();
    bytes[offset..offset + patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn the_forged_file_is_sound_until_it_is_spoiled() {
    assert_eq!(Loaded::from(Forged::new().file()).voxels, Forged::VOXELS);
    assert_eq!(Loaded::from(Forged::new().set(279, &[0]).file()).voxels, Forged::VOXELS);
    let reversed = Loaded::from(Forged::new().set(266, &[2]).file());
    assert_eq!(reversed.voxels, Forged::VOXELS.map(u8::reverse_bits));
}

#[test]
fn unsupported_kinds_are_named() {
    assert_named(fixture("lzma.tif"), "LZMA");
    assert_named(Forged::new().set(258, &[24]).file(), "24-bit integers");
    assert_named(Forged::new().set(258, &[64]).set(339, &[6]).file(), "complex");
    assert_named(Forged::new().set(277, &[3]).set(258, &[5, 6, 5]).file(), "different types");
    assert_named(Forged::new().set(277, &[3]).set(262, &[6]).file(), "subsampled");
    assert_named(file_of(&patched("nan.nii", 70, &[32, 0])), "complex");
    assert_named(file_of(b"\x89PNG\r\n"), "PNG");
    assert_named(file_of(b""), "empty");
    assert_named(file_of(b"just words"), "--raw");
}

#[test]
fn huge_claims_are_refused() {
    assert_named(Forged::new().set(256, &[u32::MAX]).set(257, &[u32::MAX]).file(), "limit");
    assert_named(Forged::new().set(256, &[60000]).set(257, &[60000]).file(), "cannot hold");
    assert_named(
        Forged::new().set(256, &[60000]).set(257, &[60000]).set(259, &[8]).file(),
        "cannot hold",
    );
    let sparse = Forged::new().set(256, &[60000]).set(257, &[60000]).set(273, &[0]).set(279, &[0]);
    assert_named(sparse.file(), "limit");
    assert_named(Forged::new().set(322, &[1 << 30]).set(323, &[1 << 30]).file(), "limit");
    let sparse_tile = Forged::new().set(322, &[1 << 28]).set(323, &[4]).set(279, &[0]);
    assert_named(sparse_tile.file(), "limit");
    assert_named(Forged::new().set(256, &[0]).file(), "no voxels");
    assert_named(Forged::new().described("ImageJ=1\nimages=2000000000\n").file(), "truncated");
    assert_named(
        Forged::new().described(&ome_xml(r#"SizeZ="2000000000""#, "<TiffData/>")).file(),
        "limit",
    );
    let huge = patched("nan.nii", 42, &[0xff, 0x7f].repeat(3));
    assert_named(file_of(&huge), "truncated");
    assert_named(file_of(&gzip(&huge)), "more than");
    assert_named(file_of(&patched("two.nii", 24, &[0x7f; 24])), "limit");
    assert_named(file_of(&patched("nan.nii", 108, &1e30_f32.to_le_bytes())), "vox_offset");
}

#[test]
fn loops_and_overlaps_are_refused() {
    assert_named(Forged::new().pages(3).looping().file(), "loop");
    let two_strips = || Forged::new().set(278, &[2]).set(279, &[8, 8]);
    assert_named(two_strips().set(273, &[8, 12]).file(), "overlap");
    assert_named(two_strips().set(273, &[8, 8]).file(), "overlap");
    assert_named(two_strips().file(), "needs 2 strips");
    assert_named(Forged::new().set(279, &[u32::MAX]).file(), "outside");
    assert_named(Forged::new().set(256, &[1000]).strip(1, &[0; 4000]).pages(50).file(), "overlap");
}

#[test]
fn bombs_stop_at_the_size_of_their_strip() {
    let zeros = vec![0; 1 << 20];
    let mut deflate = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    deflate.write_all(&zeros).unwrap();
    let lzw = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8).encode(&zeros);
    let zstd = zstd::bulk::compress(&zeros, 1);
    for (code, bomb) in [
        (8, deflate.finish().unwrap()),
        (5, lzw.unwrap()),
        (50000, zstd.unwrap()),
        (32773, [129, 0].repeat(99)),
    ] {
        assert_named(Forged::new().strip(code, &bomb).file(), "expands to more than");
    }
    // Rows that pad a strip beyond the image would make it 4 GiB.
    let row = zstd::bulk::compress(&[&zeros[..], &[0]].concat(), 1).unwrap();
    let padded = Forged::new().set(256, &[1 << 20]).set(257, &[1]).set(278, &[4097]);
    assert_named(padded.strip(50000, &row).file(), "more than its 1048576 bytes");
    let mut trailing = gzip(&fs::read(fixture("nan.nii")).unwrap());
    trailing.extend(gzip(&zeros).repeat(65));
    assert_named(file_of(&trailing), "follow its last voxel");
}

#[test]
fn a_strip_that_ends_early_is_not_filled_in() {
    assert_named(Forged::new().strip(32773, &[249, 1]).file(), "holds 8 of 16 bytes");
}

#[test]
fn deep_or_entity_laden_xml_is_refused() {
    let described = |xml: &str| Forged::new().described(xml).file();
    assert_named(described(&format!("<OME>{}", "<a>".repeat(100_000))), "nests deeper");
    assert_named(
        described(r#"<!DOCTYPE OME [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><OME>&b;</OME>"#),
        "DOCTYPE",
    );
    assert_named(described("<OME>&b;</OME>"), "entity");
    assert_named(described("<OME><Image></OME>"), "malformed");
}

#[test]
fn ome_references_stay_in_the_folder() {
    let link = |name| {
        format!(r#"<TiffData FirstZ="1"><UUID FileName="{name}">urn:uuid:2</UUID></TiffData>"#)
    };
    let referring = |name| {
        let planes = format!(r#"<TiffData IFD="0"/>{}"#, link(name));
        Forged::new().described(&ome_xml(r#"SizeZ="2""#, &planes)).file()
    };
    assert_named(referring("../other.tif"), "outside its folder");
    assert_named(referring("/other.tif"), "outside its folder");
    assert_named(referring("no such plane.tif"), "missing");
    let companion = Forged::new().described(r#"<OME><BinaryOnly MetadataFile="../a.ome"/></OME>"#);
    assert_named(companion.file(), "outside its folder");
    assert_named(
        Forged::new().described(&ome_xml(r#"SizeZ="2""#, "<TiffData/>")).file(),
        "1 of 2 planes",
    );
}

#[test]
fn a_flipped_bit_in_gzip_is_noticed_even_past_the_planes_that_are_read() {
    let mut bytes = fs::read(fixture("five_axes.nii.gz")).unwrap();
    let place = bytes.len() - 100;
    bytes[place] ^= 4;
    let file = file_of(&bytes);
    let OpenInput { mut source, header, .. } =
        open(&Location::Path(file.to_path_buf()), &ReadOptions::default()).unwrap();
    source.read(0, &planes_of(header.extent(), 0..1), &mut [0; 42]).unwrap();
    assert!(source.finish().unwrap_err().to_string().contains("gzip data is damaged"));
}

#[test]
fn a_cut_file_is_an_error_or_still_whole() {
    for name in [
        "plain.tif",
        "imagej_one_directory.tif",
        "tiles_lzw.tif",
        "zstd.tif",
        "scaled.nii",
        "five_axes.nii.gz",
    ] {
        let (bytes, whole) = (fs::read(fixture(name)).unwrap(), Loaded::from(fixture(name)));
        for length in (0..bytes.len()).rev().step_by(13) {
            if let Ok(cut) = Loaded::with(&file_of(&bytes[..length]), &ReadOptions::default()) {
                assert_eq!(cut.voxels, whole.voxels, "{name} cut to {length}");
            }
        }
    }
}

#[test]
fn a_file_that_shrinks_while_it_is_read_is_an_error() {
    for name in ["plain.tif", "zlib.tif", "scaled.nii"] {
        let file = file_of(&fs::read(fixture(name)).unwrap());
        let mut input = open(&Location::Path(file.to_path_buf()), &ReadOptions::default()).unwrap();
        fs::File::options().write(true).open(&file).unwrap().set_len(400).unwrap();
        let error = input.source.read(
            0,
            &planes_of(input.header.extent(), 0..5),
            &mut vec![0; input.header.data_bytes() as usize],
        );
        assert!(error.unwrap_err().to_string().contains("truncated"), "{name}");
    }
}

#[test]
fn a_raw_file_must_have_exactly_its_size() {
    for shape in ["4,2,1:u8", "4,2,2:u16"] {
        let error = Loaded::with(&file_of(&Forged::VOXELS), &raw(shape)).unwrap_err();
        assert!(error.to_string().contains("it has 16 bytes"), "{error}");
    }
    assert!(
        ["4,2:u8", "4,2,0:u8", "4,2,2", "4,2,2:u12"]
            .iter()
            .all(|shape| shape.parse::<RawShape>().is_err())
    );
}
