//! Formats that are left to other tools get their name and a next step, wherever they turn up.

use crate::support::{SAMPLE, Scratch, feed};

/// The ending, the first bytes, and what the message must say.
fn formats() -> Vec<(&'static str, Vec<u8>, [&'static str; 2])> {
    let at = |offset: usize, mark: &[u8]| [&vec![0; offset], mark, &[b' '; 400]].concat();
    // But for its mark, it is a sound MRC file from before 2000.
    let mut delta_vision = vec![0; 1024 + 8];
    for (offset, byte) in
        [(0, 2), (4, 2), (8, 2), (64, 1), (68, 2), (72, 3), (96, 0xa0), (97, 0xc0)]
    {
        delta_vision[offset] = byte;
    }
    vec![
        ("h5", at(0, b"\x89HDF\r\n\x1a\n"), ["HDF5", "h5py"]),
        ("dcm", at(128, b"DICM"), ["DICOM", "dcm2niix"]),
        ("nrrd", at(0, b"NRRD0004\n"), ["NRRD", "SimpleITK"]),
        ("mha", at(0, b"ObjectType = Image\n"), ["MetaImage", "SimpleITK"]),
        ("czi", at(0, b"ZISRAWFILE"), ["CZI", "bioformats2raw"]),
        ("nd2", at(0, b"\xda\xce\xbe\x0a"), ["ND2", "bfconvert"]),
        ("lif", at(0, b"p\0\0\0\x09\x01\0\0*\x82\0\0\0<\0L\0"), ["LIF", "bfconvert"]),
        ("txm", at(0, b"\xd0\xcf\x11\xe0"), ["TXM", "TIFF"]),
        ("dv", delta_vision, ["DeltaVision", "bfconvert"]),
        ("isq", at(0, b"CTDATA-HEADER_V1"), ["ISQ", "NIfTI"]),
    ]
}

#[test]
fn a_file_a_pipe_a_folder_and_a_batch_name_the_format() {
    for (ending, content, message) in formats() {
        let (scratch, file) = (Scratch::new(), format!("scan/a.{ending}"));
        scratch.write(&file, &content);
        scratch.write("scan/look.png", b"\x89PNG\r\n");
        for words in
            ["info FILE", "min --out-dir o FILE", "min scan o.nii", "min -r --out-dir o scan"]
        {
            scratch.fails(&words.replace("FILE", &file), 1, &message);
        }
        feed(&mut scratch.command("min - o.nii"), &content).exits(1).says(&message);

        scratch.write("scan/b.tif", SAMPLE);
        let ran = scratch.ok("min -r --dry-run --out-dir o scan").says(&message);
        assert!(!ran.stderr().contains("PNG"));
        scratch.fails(&format!("min scan/b.tif o.{ending}"), 2, &[message[0], "not written"]);
        assert_eq!(scratch.names(""), ["scan"]);
    }
}

#[test]
fn a_name_tells_formats_apart_but_never_overrules_the_content() {
    let scratch = Scratch::new();
    scratch.write("a.IMS", b"\x89HDF\r\n\x1a\n");
    scratch.fails("info a.IMS", 1, &["Imaris", "h5py"]);
    scratch.write("b/attributes.json", r#"{"n5": "2.0.0"}"#);
    scratch.fails("info b/", 1, &["N5", "volfilter.run"]);
    scratch.write("c/s1.png", b"\x89PNG\r\n");
    scratch.fails("info c", 1, &["PNG", "mogrify"]);

    scratch.write("tiff.h5", SAMPLE);
    scratch.ok("convert --out-dir out tiff.h5");
    scratch.fails("convert tiff.h5 out.n5/", 2, &["N5", "not written"]);
    scratch.write("d.nrrd", b"NRRD0004\n\n12345678");
    scratch.fails("convert --raw 2,2,2:u8 --raw-offset 10 d.nrrd e.nrrd", 2, &["NRRD"]);
    scratch.ok("convert --raw 2,2,2:u8 --raw-offset 10 --format raw d.nrrd e.nrrd");
    assert_eq!(scratch.read("e.nrrd"), b"12345678");
}
