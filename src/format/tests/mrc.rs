//! MRC files, built here from the offsets in the standard.

use std::io::Read;

use super::{forge::file_of, *};
use crate::volume::{Extent, LengthUnit, Region, SampleType, Values};

const IMOD: i32 = i32::from_le_bytes(*b"IMOD");

fn real(value: f32) -> i32 {
    value.to_bits() as i32
}

/// A map of 4x3x2 voxels of 1, 2 and 3 Å, with these words changed. `rest` follows the header.
pub fn map(changes: &[(usize, i32)], rest: &[u8]) -> Vec<u8> {
    let sizes = [(0, 4), (4, 3), (8, 2), (28, 4), (32, 3), (36, 2)];
    let cell = [(40, real(4.0)), (44, real(6.0)), (48, real(6.0))];
    let others =
        [(64, 1), (68, 2), (72, 3), (88, 1), (208, i32::from_le_bytes(*b"MAP ")), (212, 0x4144)];
    let mut bytes = vec![0; 1024];
    for &(at, word) in [&sizes[..], &cell, &others, changes].concat().iter() {
        bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
    }
    [&bytes, rest].concat()
}

fn load(changes: &[(usize, i32)], rest: &[u8]) -> Loaded {
    Loaded::from(file_of(&map(changes, rest)))
}

fn words<const N: usize>(file: &[u8], at: usize) -> [i32; N] {
    std::array::from_fn(|index| i32::from_le_bytes(file[at..].as_chunks().0[index]))
}

fn statistics(file: &[u8]) -> [f32; 4] {
    [76, 80, 84, 216].map(|at| f32::from_bits(words::<1>(file, at)[0] as u32))
}

fn saved(input: &Loaded, name: &str, region: Region, bin: Extent) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let options = input.binned(region, bin);
    fs::read(input.save_changed(folder.path().join(name), &options)).unwrap()
}

fn copied(input: &Loaded, name: &str) -> Vec<u8> {
    saved(input, name, input.options().region, [1; 3])
}

#[test]
fn bytes_are_signed_unless_imod_says_otherwise() {
    let sample = |changes| load(changes, &[200; 24]).header.sample;
    assert_eq!(sample(&[]), SampleType::I8);
    assert_eq!(sample(&[(152, IMOD)]), SampleType::U8);
    assert_eq!(sample(&[(152, IMOD), (156, 1)]), SampleType::I8);

    let output = copied(&load(&[(152, IMOD)], &[200; 24]), "out.mrc");
    assert_eq!((words(&output, 12), &output[1024..]), ([6], &[200, 0].repeat(24)[..]));
    let output = copied(&load(&[], &[200; 24]), "out.mrc");
    assert_eq!(statistics(&output), [-56.0, -56.0, -56.0, 0.0]);
    assert_eq!(Loaded::from(file_of(&output)).header.sample, SampleType::I8);
}

#[test]
fn a_maximum_that_signed_bytes_cannot_have_makes_them_unsigned() {
    let sample = |least, greatest| {
        load(&[(76, real(least)), (80, real(greatest))], &[200; 24]).header.sample
    };
    assert_eq!([sample(0.0, 127.0), sample(-56.0, 200.0)], [SampleType::I8; 2]);
    assert_eq!(sample(0.0, 200.0), SampleType::U8);
}

#[test]
fn a_mask_from_imod_counts_from_its_least_byte() {
    let as_mask = ReadOptions { values: Some(Values::Mask), ..ReadOptions::default() };
    for (least, stored) in [(-128.0, [128, 129]), (0.0, [0, 1])] {
        let file = file_of(&map(&[(152, IMOD), (156, 1), (76, real(least))], &stored.repeat(12)));
        assert_eq!(Loaded::with(&file, &as_mask).unwrap().voxels, [0, 1].repeat(12));
        assert_eq!(Loaded::from(&file).voxels, stored.repeat(12));
    }
}

#[test]
fn packed_bytes_are_two_pixels_each() {
    let input = load(&[(152, IMOD), (156, 16)], &[0x21; 24]);
    assert_eq!((input.header.extent(), &input.voxels), ([8, 3, 2], &[1, 2].repeat(24)));
    let back = Loaded::from(file_of(&copied(&input, "out.mrc"))).header;
    assert_eq!((back.extent(), back.spacing.steps[0]), ([8, 3, 2], Some(1.0)));
    assert_refused(&file_of(&map(&[(152, IMOD), (156, 17)], &[0; 24])), "4-bit");
}

#[test]
fn older_origins_are_written_as_the_standard_has_them() {
    let imod = [(152, IMOD), (196, real(10.0)), (200, real(20.0)), (204, real(30.0))];
    let old = [(208, real(30.0)), (212, real(10.0)), (216, real(20.0))];
    for changes in [&imod[..], &old] {
        let input = load(changes, &[0; 24]);
        let output = copied(&input, "out.mrc");
        assert_eq!(words(&output, 196), [-10.0, -20.0, -30.0].map(real));
        for header in [input.header, Loaded::from(file_of(&output)).header] {
            assert_eq!(header.describe().origin, Some([-10.0, -20.0, -30.0]));
        }
    }
    let versioned = load(&[(152, IMOD), (108, 20140), (196, real(10.0))], &[0; 24]);
    assert_eq!(versioned.header.describe().origin, Some([10.0, 0.0, 0.0]));
}

/// A file with two records of FEI1, whose pixels measure 3.
fn from_fei(version: i32, angles: [f64; 2]) -> Loaded {
    let mut rest = Vec::new();
    for angle in angles {
        let mut record = [0; 768];
        record[..4].copy_from_slice(&768_i32.to_le_bytes());
        record[100..108].copy_from_slice(&angle.to_le_bytes());
        record[156..164].copy_from_slice(&3_f64.to_le_bytes());
        rest.extend(record);
    }
    rest.extend([0; 24]);
    load(&[(92, 1536), (104, i32::from_le_bytes(*b"FEI1")), (108, version)], &rest)
}

#[test]
fn rows_from_the_top_stay_marked_and_no_others_become_so() {
    let inputs = [
        (from_fei(20140, [0.0; 2]), true),
        (load(&[(68, -2)], &[0; 24]), true),
        (from_fei(0, [0.0; 2]), false),
    ];
    for (input, is_from_top) in inputs {
        for (depth, bin) in [(2, [1; 3]), (2, [2, 1, 1]), (1, [2, 1, 2])] {
            let output = saved(&input, "out.mrc", [0..2, 0..3, 0..depth], bin);
            let found = Loaded::from(file_of(&output)).header.has_rows_from_top();
            assert_eq!(found == Some(true), is_from_top, "{bin:?}");
        }
    }
}

#[test]
fn a_binned_tilt_series_keeps_its_angles() {
    let output = saved(&from_fei(20140, [-3.0, 3.0]), "out.mrc", [0..2, 0..3, 0..1], [2, 1, 1]);
    let number = |at: usize| f64::from_le_bytes(output[1024 + at..].as_chunks().0[0]);
    assert_eq!([number(100), number(768 + 100), number(156)], [-3.0, 3.0, 6.0]);
    assert_eq!(Loaded::from(file_of(&output)).header.describe().axes, "tyx");
}

#[test]
fn old_fei_records_have_128_bytes() {
    let mut rest = vec![0; 128 * 1024 + 24];
    rest[128 + 4] = 7;
    let input = load(&[(92, 128 * 1024), (128, 0x0020_0080)], &rest);
    let output = saved(&input, "out.mrc", [0..4, 0..3, 1..2], [1; 3]);
    assert_eq!((words(&output, 92), words(&output, 128), output[1028]), ([128], [0x0020_0000], 7));
}

#[test]
fn the_last_label_records_a_mask_or_labels() {
    let (mut input, folder) = (Loaded::pattern("4,3,2:u8"), tempfile::tempdir().unwrap());
    for values in [Values::Mask, Values::Labels, Values::Intensity] {
        let path = folder.path().join(format!("{values}.mrc"));
        let options = WriteOptions { values, ..input.options() };
        assert_eq!(input.save_with(&path, Compression::None, &options).unwrap(), [""; 0]);
        input = Loaded::from(&path);
        assert_eq!(input.header.values, values);
        let mut edited = fs::read(path).unwrap();
        assert_eq!(words(&edited, 220), [if values == Values::Intensity { 1 } else { 2 }]);
        edited[224 + 160..][..6].copy_from_slice(b"smooth");
        assert_eq!(Loaded::from(file_of(&edited)).header.values, Values::Intensity);
    }
}

#[test]
fn four_bit_rows_are_padded_to_whole_bytes() {
    let rows = (0..6).flat_map(|row| [row | 7 << 4, 15]);
    let file = file_of(&map(&[(0, 3), (12, 101)], &Vec::from_iter(rows)));
    let input = Loaded::from(&file);
    assert_eq!(input.voxels, Vec::from_iter((0..6).flat_map(|row| [row, 7, 15])));
    let mut part = [0; 4];
    let mut source = announced(&file, &ReadOptions::default(), false);
    source.read(0, &[1..3, 1..3, 1..2], &mut part).unwrap();
    assert_eq!(part, [7, 15, 7, 15]);
    assert_eq!(Loaded::from(file_of(&copied(&input, "out.mrc"))).voxels[..4], [0, 0, 7, 0]);
}

#[test]
fn half_floats_and_big_endian_files_are_read_and_written() {
    let mut bytes = map(&[(12, 12)], &[0x3e, 0].repeat(24));
    bytes[..208].chunks_mut(4).for_each(<[u8]>::reverse);
    // The stamp is right, and then wrong.
    for stamp in [0x11, 0x44] {
        bytes[212..214].fill(stamp);
        let input = Loaded::from(file_of(&bytes));
        assert_eq!(input.voxels, 1.5_f32.to_ne_bytes().repeat(24));
        let output = copied(&input, "out.mrc");
        assert_eq!((output[212], &output[1024..1028]), (0x11, &1.5_f32.to_be_bytes()[..]));
    }
}

#[test]
fn axes_spacing_and_origin_are_those_of_the_cell() {
    let permuted = [(64, 3), (68, 1), (72, 2), (32, 12), (16, -2), (20, 5)];
    let found = load(&permuted, &[0; 24]).header.describe();
    assert_eq!(
        (found.spacing, found.unit),
        ([1.0, 0.5, 3.0].map(Some), Some(LengthUnit::Angstrom))
    );
    assert_eq!((found.origin, found.direction), (Some([5.0, 0.0, -6.0]), None));
    assert_eq!(found.axes, "yxz");
    let spacing = load(&[(40, 0), (44, real(-6.0)), (36, 0)], &[0; 24]).header.spacing;
    assert_eq!(spacing.steps, [None, Some(2.0), None]);
    let imod = load(&[(152, IMOD), (196, real(8.0))], &[0; 24]);
    assert_eq!(imod.header.describe().origin, Some([-8.0, 0.0, 0.0]));
}

#[test]
fn a_crop_and_a_bin_move_the_origin_or_nstart() {
    for (changes, start) in [(vec![], 0.0), (vec![(16, 7)], 7.0), (vec![(196, real(-9.0))], -9.0)] {
        let input = load(&changes, &[0; 24]);
        let back = |name, region, bin| {
            Loaded::from(file_of(&saved(&input, name, region, bin))).header.describe()
        };
        let cropped = back("out.mrc", [1..3, 0..3, 1..2], [1; 3]);
        assert_eq!(cropped.origin, Some([start + 1.0, 0.0, 3.0]));
        assert_eq!(cropped.spacing, [1.0, 2.0, 3.0].map(Some));
        let binned = back("out.mrc", [1..2, 0..1, 0..2], [2, 3, 1]);
        assert_eq!(binned.origin, Some([start + 2.5, 2.0, 0.0]));
        assert_eq!(binned.spacing, [2.0, 6.0, 3.0].map(Some));
    }
}

#[test]
fn spacing_and_origin_survive_a_tiff() {
    let input = load(&[(12, 6), (196, real(-10.0)), (204, real(30.0))], &[7; 48]);
    let tiff = Loaded::from(file_of(&copied(&input, "out.tif")));
    let back = Loaded::from(file_of(&copied(&tiff, "out.mrc")));
    let [before, after] = [&input, &back].map(|it| it.header.describe());
    assert_eq!(
        (after.spacing, after.unit, after.origin),
        (before.spacing, before.unit, before.origin)
    );
    assert_eq!(back.voxels, input.voxels);
}

#[test]
fn records_follow_their_sections_and_symmetry_stays() {
    let tilts = load(&[(92, 4), (128, 0x0001_0002)], &[&[1, 0, 2, 0], &[0; 24][..]].concat());
    let output = saved(&tilts, "out.mrc", [0..4, 0..3, 1..2], [1; 3]);
    assert_eq!(
        (words(&output, 92), &output[104..108], &output[1024..1026]),
        ([2], &b"SERI"[..], &[2, 0][..])
    );
    assert_eq!(words(&saved(&tilts, "out.mrc", [0..4, 0..3, 0..1], [1, 1, 2]), 92), [0]);

    let crystal = load(&[(88, 4), (92, 8)], &[b"X,  Y, Z", &[0; 24][..]].concat());
    let output = saved(&crystal, "out.mrc", [0..4, 0..3, 0..1], [1, 1, 2]);
    assert_eq!((&output[104..108], &output[1024..1032]), (&b"CCP4"[..], &b"X,  Y, Z"[..]));
}

#[test]
fn statistics_are_true_in_any_order_and_through_gzip() {
    // Summed as floats, the small ones would be lost or not, depending on their place.
    let mut values = [1e20_f32, 3.0, -1e20, 3.0].repeat(6);
    let load = |values: &[f32]| {
        load(&[(12, 2)], &Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes())))
    };
    let output = copied(&load(&values), "out.mrc");
    assert_eq!(
        statistics(&output),
        [-1e20, 1e20, 1.5, (f64::from(1e20_f32) / 2_f64.sqrt()) as f32]
    );
    let mut unzipped = Vec::new();
    let zipped = copied(&load(&values), "out.mrc.gz");
    flate2::read::MultiGzDecoder::new(&zipped[..]).read_to_end(&mut unzipped).unwrap();
    assert_eq!(unzipped, output);
    values.sort_by(f32::total_cmp);
    assert_eq!(statistics(&copied(&load(&values), "out.mrc")), statistics(&output));

    let on_an_offset = [16_777_214.0, 16_777_215.0].repeat(12);
    assert_eq!(statistics(&copied(&load(&on_an_offset), "out.mrc"))[3], 0.5);
    values[5] = f32::NAN;
    assert_eq!(statistics(&copied(&load(&values), "out.mrc")), [0.0, -1.0, -2.0, -1.0]);
}

#[test]
fn channels_become_a_stack_of_volumes_and_a_note_names_the_losses() {
    let (input, folder) = (Loaded::from(fixture("pyramid.ome.tif")), tempfile::tempdir().unwrap());
    let path = folder.path().join("out.mrc");
    let notes = input.save_with(&path, Compression::None, &input.options()).unwrap();
    assert_eq!(
        notes[0],
        "MRC keeps the voxels and spacing, but not the channel names or other OME records"
    );
    let back = Loaded::from(&path);
    assert_eq!((back.header.describe().axes, back.voxels), ("qzyx".into(), input.voxels));
}

#[test]
fn the_sections_of_a_stack_are_separate_images_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let serial_em = [(88, 0), (92, 4), (128, 0x0001_0002)];
    for (name, changes, extended, axes) in [
        ("tomogram.mrc", &[(88, 0)][..], &[][..], "zyx"),
        ("unit_cell.mrc", &[(88, 0), (28, 1), (32, 1), (36, 1)], &[], "zyx"),
        ("untilted.mrc", &serial_em, &[9, 0, 9, 0], "zyx"),
        ("tilted.mrc", &serial_em, &[0, 0, 200, 0], "tyx"),
        ("marked.mrc", &[(88, 0), (36, 1)], &[], "tyx"),
        ("particles.mrcs", &[], &[], "tyx"),
        ("tilts.st", &[(88, 0)], &[], "tyx"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, map(changes, &[extended, &[0; 24]].concat())).unwrap();
        let input = Loaded::from(path);
        assert_eq!((&*input.header.describe().axes, input.notes.len()), (axes, 0), "{name}");
        let back = Loaded::from(file_of(&copied(&input, "out.mrc"))).header;
        assert_eq!((&*back.describe().axes, back.spacing), (axes, input.header.spacing), "{name}");
    }
}

#[test]
fn an_output_is_read_with_the_axes_that_it_was_written_with() {
    let folder = tempfile::tempdir().unwrap();
    let tilted = [(88, 0), (92, 4), (128, 0x0001_0002)];
    for (name, changes, extended, axes, output) in [
        ("tomogram.rec", &[(88, 0), (36, 1)][..], &[][..], "zyx", "out.mrc"),
        ("tomogram.mrc", &[(88, 0)], &[], "zyx", "out.st"),
        ("tilted.mrc", &tilted, &[0, 0, 200, 0], "zyx", "out.mrc"),
        ("unit_cell.mrcs", &[(88, 0), (28, 1), (32, 1), (36, 1)], &[], "tyx", "out.mrc"),
        ("crystal.mrc", &[(88, 19)], &[], "tyx", "out.mrc"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, map(changes, &[extended, &[0; 24]].concat())).unwrap();
        let options = ReadOptions { axes: axes.parse().ok(), ..ReadOptions::default() };
        let input = Loaded::with(&path, &options).unwrap();
        let path = folder.path().join(format!("{name}.{output}"));
        let back = Loaded::from(input.save_changed(path, &input.options())).header;
        assert_eq!((&*back.describe().axes, back.spacing), (axes, input.header.spacing), "{name}");
    }
}

#[test]
fn signed_bytes_say_nothing_new_of_their_rows() {
    for input in [Loaded::pattern("4,3,2:i8"), load(&[], &[0; 24])] {
        let back = Loaded::from(file_of(&copied(&input, "out.mrc"))).header;
        assert_eq!((back.sample, back.has_rows_from_top()), (SampleType::I8, None));
    }
    let mut released = map(&[(152, IMOD), (156, 5)], &[0; 24]);
    released[224..233].copy_from_slice(b"volfilter");
    assert_eq!(Loaded::from(file_of(&released)).header.has_rows_from_top(), None);
}

#[test]
fn files_without_a_signature_or_with_348_columns_are_mrc() {
    assert_eq!(load(&[(0, 348)], &[0; 348 * 6]).header.format(), Format::Mrc);
    assert_eq!(load(&[(208, 0)], &[0; 24]).header.format(), Format::Mrc);
}

#[test]
fn what_mrc_cannot_be_or_hold_is_refused() {
    for (changes, cause) in [
        (vec![(12, 4)], "complex"),
        (vec![(12, 16)], "RGB"),
        (vec![(12, 7)], "mode 7"),
        (vec![(12, 1)], "truncated"),
        (vec![(4, -3)], "damaged"),
        (vec![(68, 1)], "axis order"),
        (vec![(92, -1)], "extended header"),
        (vec![(92, 99)], "truncated"),
        (vec![(88, 401), (36, 0)], "no stack of volumes"),
        (vec![(0, i32::MAX), (4, i32::MAX)], "limit"),
    ] {
        assert_refused(&file_of(&map(&changes, &[0; 24])), cause);
    }
    let (input, folder) = (Loaded::pattern("2,2,2:i32"), tempfile::tempdir().unwrap());
    let refused =
        input.save_with(&folder.path().join("out.mrc"), Compression::None, &input.options());
    assert!(refused.unwrap_err().to_string().contains("give --type u8, i8, u16, i16 or f32"));
}
