//! The `tiff` and `nifti` crates read what we write.

use ::nifti::{NiftiObject, NiftiType, ReaderOptions, Unit, XForm};
use ::tiff::{decoder::Decoder, tags::Tag};

use super::*;
use crate::format::io::byte_order::ByteOrder;

#[test]
fn the_tiff_crate_reads_every_type_compression_and_flavour() {
    use Compression::*;
    let types = "u1 i1 u2 i2 u4 i4 u8 i8 f4 f8".split(' ').map(|it| format!("big_endian_{it}.tif"));
    let others = ["plain.tif", "imagej_signed.tif", "scaled.nii"].map(String::from);
    for name in types.chain(others) {
        let (input, folder) = (Loaded::from(fixture(&name)), tempfile::tempdir().unwrap());
        let outputs = [("a.tif", None), ("b.tif", Lzw), ("c.ome.tif", Deflate), ("d.tif", Zstd)];
        for (output, compression) in outputs {
            // OME has no 64-bit integers.
            let is_wide = name.ends_with("u8.tif") || name.ends_with("i8.tif");
            let output = if is_wide { &output.replace(".ome", "") } else { output };
            let path = folder.path().join(output);
            input.save_with(&path, compression, &input.options()).unwrap();
            let mut decoder = Decoder::new(fs::File::open(path).unwrap()).unwrap();
            assert_eq!(decoder.get_tag_ascii_string(Tag::Software).unwrap(), "volfilter");
            let [width, height, _] = input.header.extent().map(|size| size as u32);
            for (z, expected) in input.voxels.chunks(input.plane_bytes()).enumerate() {
                decoder.seek_to_image(z).unwrap();
                assert_eq!(decoder.dimensions().unwrap(), (width, height));
                let mut plane = decoder.read_image().unwrap();
                assert_eq!(plane.as_buffer(0).as_bytes(), expected, "{name} as {output}");
            }
            assert!(!decoder.more_images());
        }
    }
}

#[test]
fn the_nifti_crate_reads_files_and_pairs() {
    let folder = tempfile::tempdir().unwrap();
    let read = |input: &Loaded, name: &str| {
        let object = ReaderOptions::new().read_file(input.save(folder.path().join(name))).unwrap();
        let (header, mut voxels) = (object.header().clone(), object.into_volume().into_raw_data());
        ByteOrder::Little.convert(ByteOrder::NATIVE, &mut voxels, 2);
        assert_eq!(voxels.len(), input.voxels.len(), "{name}");
        (header, voxels)
    };
    let scaled = Loaded::from(fixture("scaled.nii"));
    for name in ["a.nii", "b.nii.gz", "c.hdr"] {
        let (header, voxels) = read(&scaled, name);
        assert_eq!(
            (voxels, header.data_type().unwrap()),
            (scaled.voxels.clone(), NiftiType::Int16)
        );
        assert_eq!((header.scl_slope, header.sform().unwrap()), (0.5, XForm::AlignedAnat));
    }
    let hyperstack = Loaded::from(fixture("imagej_hyperstack.tif"));
    let (header, voxels) = read(&hyperstack, "d.nii");
    assert_eq!(
        (header.dim().unwrap(), &header.pixdim[1..5]),
        (&[7, 3, 5, 2, 2][..], &[0.25, 0.5, 2.0, 30.0][..])
    );
    assert_eq!(header.xyzt_units().unwrap(), (Unit::Micron, Unit::Sec));
    let first_volume = ..voxels.len() / 4;
    assert_eq!(voxels[first_volume], hyperstack.voxels[first_volume]);
}
