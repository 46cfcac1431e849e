//! Instruments' files give the axes and spacing that their makers mean.

use serde_json::json;

use super::{
    forge::file_of,
    instruments::*,
    regrouping::{advised, read_as_advised, shape},
    *,
};
use crate::volume::LengthUnit;

fn load(bytes: &[u8]) -> Loaded {
    Loaded::from(file_of(bytes))
}

fn series(path: &Path, index: usize) -> Loaded {
    Loaded::with(path, &ReadOptions { series: Some(index), ..ReadOptions::default() }).unwrap()
}

/// The axes, and the number of each plane, volume by volume.
#[track_caller]
fn assert_planes(loaded: &Loaded, axes: &str, numbers: &[u8]) {
    let voxels: Vec<_> = numbers.iter().flat_map(|&number| [number; PLANE_BYTES]).collect();
    assert_eq!((shape(loaded).as_str(), &loaded.voxels), (axes, &voxels));
}

/// In micrometres, with 0 for unknown.
#[track_caller]
pub fn assert_steps(loaded: &Loaded, expected: [f64; 3]) {
    let spacing = loaded.header.spacing;
    let scale = spacing.unit.map_or(f64::NAN, |unit| unit.nanometres() / 1e3);
    let steps = spacing.steps.map(|step| step.map_or(0.0, |step| step * scale));
    let is_near = |axis: usize| (steps[axis] - expected[axis]).abs() <= 1e-6 * expected[axis];
    assert!((0..3).all(is_near), "{spacing:?} is not {expected:?}");
}

#[track_caller]
fn note<'a>(loaded: &'a Loaded, part: &str) -> &'a str {
    let found = loaded.notes.iter().find(|note| note.contains(part));
    found.unwrap_or_else(|| panic!("{:?} do not say {part:?}", loaded.notes))
}

#[test]
fn lsm_pages_hold_the_channels_of_a_slice() {
    let plain = Lsm::new([1, 2, 2, 2]);
    for lsm in [plain, Lsm { is_lzw: true, ..plain }, Lsm { is_old: true, ..plain }] {
        let input = load(&lsm.bytes());
        assert_planes(&input, "tzcyx 2x2x2x2x4", &[0, 2, 1, 3, 4, 6, 5, 7]);
        assert_eq!(input.header.spacing.steps, [0.3, 0.7, 2.0].map(Some));
        assert_eq!(input.header.spacing.unit, Some(LengthUnit::Micrometre));
        assert_eq!(input.header.seconds_per_frame, Some(1.5));
        assert_eq!(input.header.channel_names, ["dye0", "dye1"]);
        assert_eq!(input.notes, [""; 0]);
    }
    let flat = load(&Lsm::new([1, 1, 1, 3]).bytes());
    assert_planes(&flat, "cyx 3x2x4", &[0, 1, 2]);
    assert_steps(&flat, [0.3, 0.7, 0.0]);
}

#[test]
fn lsm_positions_are_series_and_sections_have_no_spacing() {
    let file = file_of(&Lsm::new([2, 1, 3, 1]).bytes());
    assert_eq!(series(&file, 0).header.series_count, 2);
    assert_planes(&series(&file, 1), "zyx 3x2x4", &[3, 4, 5]);

    let sections = load(&Lsm { scan_type: 4, pages: 3, ..Lsm::new([1, 3, 2, 1]) }.bytes());
    assert_planes(&sections, "tyx 3x2x4", &[0, 1, 2]);
    assert_steps(&sections, [0.0; 3]);
}

#[test]
fn an_lsm_that_ends_early_keeps_its_whole_stacks() {
    let stopped = load(&Lsm { pages: 5, ..Lsm::new([1, 4, 2, 1]) }.bytes());
    assert_planes(&stopped, "tzyx 2x2x2x4", &[0, 1, 2, 3]);
    note(&stopped, "2 of 4 time points");
    note(&stopped, "1 of its 5 pages is not read");

    let cut = file_of(&Lsm { pages: 2, is_lzw: true, ..Lsm::new([1, 1, 3, 2]) }.bytes());
    let input = read_as_advised(&cut, "needs 3 pages", "z=2,c=2,y,x");
    assert_planes(&input, "zcyx 2x2x2x4", &[0, 2, 1, 3]);
    assert_steps(&input, [0.3, 0.7, 2.0]);
}

#[cfg(unix)]
#[test]
fn lsm_offsets_wrap_at_4_gib_in_the_order_of_acquisition() {
    use std::os::unix::fs::FileExt;

    for is_lzw in [false, true] {
        let path = file_of(b"");
        let file = fs::File::options().write(true).open(&path).unwrap();
        let lsm = Lsm { is_lzw, ..Lsm::new([2, 2, 1, 2]) };
        let directories = lsm.with_strips(|_, number, data| {
            let (position, time, channel) = (number as u64 / 4, number as u64 / 2 % 2, number % 2);
            // The second page's strips lie on both sides of 4 GiB.
            let offset = ((2 * time + position + 1) << 31) - 32 + 32 * channel as u64;
            file.write_all_at(data, offset).unwrap();
            offset as u32
        });
        file.write_all_at(&directories, 0).unwrap();
        assert_planes(&series(&path, 0), "tcyx 2x2x2x4", &[0, 1, 2, 3]);
        assert_planes(&series(&path, 1), "tcyx 2x2x2x4", &[4, 5, 6, 7]);
    }
}

#[test]
fn stk_planes_are_slices_if_they_have_a_distance() {
    for is_lzw in [false, true] {
        let slices = load(&stk(&[0, -5, -5], Some("um"), is_lzw));
        assert_planes(&slices, "zyx 3x2x4", &[0, 1, 2]);
        assert_steps(&slices, [3.5, 3.5, 2.5]);
        let times = load(&stk(&[0; 3], Some("nm"), is_lzw));
        assert_planes(&times, "tyx 3x2x4", &[0, 1, 2]);
        assert_steps(&times, [0.0035, 0.0035, 0.0]);
        assert_eq!(times.header.seconds_per_frame, Some(0.05));
        let regrouped = Loaded::with(&file_of(&stk(&[0; 4], None, is_lzw)), &labelled("z,c=2,y,x"));
        assert_planes(&regrouped.unwrap(), "zcyx 2x2x2x4", &[0, 2, 1, 3]);
    }
    assert_steps(&load(&stk(&[1, 1, 9], Some("um"), false)), [3.5, 3.5, 0.0]);
}

#[test]
fn a_pixel_size_that_is_not_understood_is_unknown() {
    let uncalibrated = ndtiff(&[json!({"z": 0})]);
    let no_size = tagged(51123, r#"{"Axes": {"z": 0}, "PixelSizeUm": 0}"#);
    assert_steps(&load(&uncalibrated), [0.5, 0.5, 0.0]);
    let others = [34118, 65009, 33560, 34361, 34682, 34683].map(|code| tagged(code, "settings"));
    let ours = [stk(&[5; 2], None, false), stk(&[5; 2], Some("pixel"), false), no_size];
    for bytes in others.into_iter().chain(ours).chain([metaxpress("off", &[0.0])]) {
        let input = load(&bytes);
        assert_steps(&input, [0.0; 3]);
        note(&input, "--voxel-size");
    }
}

#[test]
fn single_planes_have_their_makers_pixel_size() {
    assert_steps(&load(&tagged(34682, FEI_TEXT)), [0.004, 0.005, 0.0]);
    assert_steps(&load(&tagged(34680, FEI_TEXT)), [0.004, 0.005, 0.0]);
    assert_steps(&load(&metaxpress("on", &[7.0])), [1.25, 1.5, 0.0]);
    assert_steps(&load(&metaxpress("on", &[7.0, 5.0, 3.0])), [1.25, 1.5, 2.0]);
    assert_planes(&load(&metaxpress("on", &[7.0; 2])), "tyx 2x2x4", &[0, 1]);
}

#[test]
fn a_lone_metamorph_plane_and_a_fibics_image_have_their_pixel_size() {
    assert_steps(&load(&metamorph_plane()), [0.645, 0.645, 0.0]);
    let fibics = |width: u32, scan: &str| {
        let image = format!("<Image><Width>{width}</Width></Image>");
        load(&tagged(51023, &format!("<Fibics>{image}<Scan>{scan}</Scan></Fibics>")))
    };
    let rotated = "<Ux>0.003</Ux><Uy>0.004</Uy><Vx>0.008</Vx><Vy>-0.006</Vy>";
    assert_steps(&fibics(4, rotated), [0.005, 0.01, 0.0]);
    assert_eq!(fibics(8, rotated).header.spacing.steps[0], None);
    let field = r#"<FOV_X units="um">2</FOV_X><FOV_Y units="um">2</FOV_Y>"#;
    assert_steps(&fibics(4, field), [0.5, 1.0, 0.0]);
}

#[test]
fn metamorph_wavelengths_are_channels() {
    let in_turn = load(&metaseries("on", [(0.0, "a"), (0.5, "b"), (2.0, "a"), (2.5, "b")]));
    assert_planes(&in_turn, "zcyx 2x2x2x4", &[0, 2, 1, 3]);
    let stacks = load(&metaseries("on", [(0.0, "a"), (2.0, "a"), (0.0, "b"), (2.0, "b")]));
    assert_planes(&stacks, "czyx 2x2x2x4", &[0, 1, 2, 3]);
    for input in [in_turn, stacks] {
        assert_steps(&input, [1.25, 1.5, 2.0]);
        assert_eq!(input.header.channel_names, ["a", "b"]);
    }
    assert_planes(&load(&stk_of_wavelengths(&[447, 525, 447, 525])), "zcyx 2x2x2x4", &[0, 2, 1, 3]);
    assert_planes(&load(&stk_of_wavelengths(&[447; 2])), "zyx 2x2x4", &[0, 1]);
}

#[test]
fn pages_whose_axes_are_not_known_are_refused() {
    let four = |code, content| pages(vec![vec![text(code, content)]; 4]);
    for (bytes, cause, value) in [
        (four(34361, "header"), "FluoView pages", "z=4,y,x"),
        (four(51123, "{}"), "Micro-Manager pages", "z=4,y,x"),
        (stk_of_wavelengths(&[447, 525, 525, 447]), "wavelength", "z=4,y,x"),
        (metaxpress("on", &[0.0, 1.0, 0.0, 1.0]), "heights", "z=4,y,x"),
        (Lsm { pages: 4, ..Lsm::new([1, 1, 2, 1]) }.bytes(), "rotations", "t=2,z=2,y,x"),
    ] {
        let input = read_as_advised(&file_of(&bytes), cause, value);
        assert_eq!(input.voxels, [0, 1, 2, 3].map(|page| [page; PLANE_BYTES]).concat(), "{cause}");
    }
}

#[test]
fn any_file_of_an_ndtiff_set_opens_all() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["", "_1", "_2"].map(|it| folder.path().join(format!("a_NDTiffStack{it}.tif")));
    let place = |it: usize| json!({"z": it / 2, "channel": (["GFP", "DAPI"][it % 2])});
    for (path, pages) in paths.iter().zip([0..3, 3..4, 4..6]) {
        fs::write(path, ndtiff(&Vec::from_iter(pages.map(place)))).unwrap();
    }
    for path in [&paths[0], &paths[1], folder.path()] {
        let input = Loaded::from(path);
        assert_planes(&input, "zcyx 3x2x2x4", &[0, 2, 0, 1, 0, 1]);
        assert_eq!(input.notes, [""; 0]);
    }
    fs::remove_file(&paths[1]).unwrap();
    read_as_advised(&paths[2], "a_NDTiffStack_1.tif", "c=2,y,x");
}

#[test]
fn qptiff_channels_are_its_full_resolution_pages() {
    let input = load(&qptiff());
    assert_planes(&input, "cyx 2x2x4", &[0, 1]);
    assert_steps(&input, [0.5, 0.5, 0.0]);
    assert_eq!(input.header.channel_names, ["a&0", "a&1"]);
    assert_eq!((input.header.series_count, input.notes.len()), (1, 0));
}

#[test]
fn every_version_of_scanimage_alternates_its_saved_channels() {
    for (root, settings) in [
        ("state.acq.", "numberOfChannelsSave=2, numberOfZSlices=3, zStepSize=-2, numberOfFrames=1"),
        (
            "state.acq.",
            "savingChannel1=1, savingChannel2=0, savingChannel3=1, numberOfZSlices=3, \
             zStepSize=2, numberOfFrames=8, averaging=1",
        ),
        (
            "scanimage.SI4.",
            "channelsSave = [1;2], stackNumSlices = 3, stackZStepSize = 2, acqNumFrames = 4, \
             acqNumAveragedFrames = 4, fastZEnable = 0, fastZNumDiscardFrames = 1",
        ),
        (
            "SI.",
            "hChannels.channelSave = [2 4], hStackManager.numSlices = 9, hFastZ.enable = true, \
             hStackManager.actualNumSlices = 3, hStackManager.stackMode = 'slow', \
             hStackManager.stackZStepSize = 1, hStackManager.actualStackZStepSize = 2, \
             hStackManager.framesPerSlice = 5, hScan2D.logAverageFactor = 5",
        ),
    ] {
        let input = load(&scanimage(root, settings, 1, 6));
        assert_planes(&input, "zcyx 3x2x2x4", &[0, 2, 4, 1, 3, 5]);
        assert_steps(&input, [0.0, 0.0, 2.0]);
    }
}

#[test]
fn scanimage_frames_of_a_slice_are_kept_apart() {
    let with = |settings: &str, count| {
        let settings = settings.replace('#', "hStackManager.");
        load(&scanimage("SI.", &format!("hChannels.channelSave = 1, {settings}"), 1, count))
    };
    let twice = "#numSlices = 3, #framesPerSlice = 2";
    assert_planes(&with(twice, 6), "ztyx 3x2x2x4", &[0, 2, 4, 1, 3, 5]);
    assert_planes(&with(twice, 5), "ztyx 2x2x2x4", &[0, 2, 1, 3]);
    assert_eq!(shape(&with(twice, 12)), "tzqyx 2x3x2x2x4");
    let off = with("#enable = false, #numSlices = 3, #framesPerSlice = Inf", 3);
    assert_planes(&off, "tyx 3x2x4", &[0, 1, 2]);
    let uneven =
        "#numSlices = 3, #stackZStepSize = 1, #stackDefinition = 'arbitrary', #zs = [0 1 5]";
    assert_steps(&with(uneven, 3), [0.0; 3]);
}

#[test]
fn scanimage_flyback_frames_and_split_stacks_are_left_out() {
    let old = "hFastZ.enable = true, hFastZ.numDiscardFlybackFrames = 1";
    let new = "hStackManager.stackMode = 'fast', hStackManager.numFramesPerVolume = 2, \
               hStackManager.numFramesPerVolumeWithFlyback = 3";
    for sweep in [old, new] {
        let settings = format!(
            "hChannels.channelSave = 2, hChannels.channelName = {{'a' 'b'}}, {sweep}, \
             hStackManager.numSlices = 2, hRoiManager.scanFramePeriod = 0.25"
        );
        let input = load(&scanimage("SI.", &settings, 1, 6));
        assert_planes(&input, "tzyx 2x2x2x4", &[0, 1, 3, 4]);
        assert_eq!(input.header.seconds_per_frame, Some(0.75));
        assert_eq!(input.header.channel_names, ["b"]);
        note(&input, "flyback");
        assert_planes(&load(&scanimage("SI.", &settings, 5, 9)), "tzyx 2x2x2x4", &[2, 3, 5, 6]);
    }
}

#[test]
fn ndtiff_pages_come_in_any_order() {
    let place = |(z, name): (i32, &str)| json!({"z": z, "channel": name, "time": 4});
    let places = [(1, "GFP"), (-1, "DAPI"), (1, "DAPI"), (-1, "GFP")].map(place);
    let input = load(&ndtiff(&places));
    assert_planes(&input, "zcyx 2x2x2x4", &[3, 0, 1, 2]);
    assert_steps(&input, [0.5, 0.5, 5.0]);
    assert_eq!(input.header.channel_names, ["GFP", "DAPI"]);

    let place =
        |it: i32| json!({"position": format!("well {}", it % 2), "angle": it / 2 % 2, "z": it / 4});
    let file = file_of(&ndtiff(&Vec::from_iter((0..8).map(place))));
    assert_planes(&series(&file, 1), "qzyx 2x2x2x4", &[1, 5, 3, 7]);
}

#[test]
fn ndtiff_pages_may_be_missing_only_at_the_ends_of_time() {
    let of = |numbers: &[i32]| {
        ndtiff(&Vec::from_iter(numbers.iter().map(|it| json!({"time": it / 2, "z": it % 2}))))
    };
    let input = load(&of(&[1, 2, 3, 4, 5, 6]));
    assert_planes(&input, "tzyx 2x2x2x4", &[1, 2, 3, 4]);
    note(&input, "2 of its 6 pages are not read");
    read_as_advised(&file_of(&of(&[0, 1, 2, 4, 5])), "5 of 6 planes", "z=5,y,x");
    let skipping = ndtiff(&[0, 1, 3].map(|z| json!({"z": z})));
    read_as_advised(&file_of(&skipping), "skip a slice", "z=3,y,x");
}

#[test]
fn damaged_and_absurd_headers_are_refused_and_can_be_passed_over() {
    let many_axes = (0..20).map(|it| (format!("a{it}"), json!(0))).collect();
    let diagonal = (0..200).map(|it| json!({"time": it, "z": it, "channel": it, "a": it}));
    let slices = |count| format!("channelsSave = 1, stackNumSlices = {count}");
    for (bytes, cause) in [
        (tagged(34412, "no sizes"), "damaged"),
        (Lsm { pages: 1, ..Lsm::new([1, u32::MAX, 1, 1]) }.bytes(), "limit"),
        (scanimage("scanimage.SI5.", &slices("1e30"), 1, 2), "limit"),
        (scanimage("scanimage.SI5.", &slices("many"), 1, 2), "stackNumSlices"),
        (tagged(51123, r#"{"Axes": {"z": [[["#), "damaged"),
        (ndtiff(&[serde_json::Value::Object(many_axes)]), "limit"),
        (ndtiff(&Vec::from_iter(diagonal)), "limit"),
        (tagged(270, "<PerkinElmer-QPI-ImageDescription><a>"), "malformed"),
    ] {
        let file = file_of(&bytes);
        let message = assert_refused(&file, cause);
        note(&Loaded::with(&file, &labelled(advised(&message))).unwrap(), "left out");
    }
    assert_refused(&file_of(&pages([vec![(33629, 5, 1 << 30, vec![0; 24])]])), "limit");
}

#[test]
fn the_fuzz_seeds_are_a_file_of_each_maker() {
    for (name, bytes) in all() {
        assert_eq!(load(&bytes).header.flavour, name);
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds/tiff");
        let seed = seeds.join(name.to_lowercase().replace(' ', "_"));
        if std::env::var_os("VOLFILTER_WRITE_SEEDS").is_some() {
            fs::write(&seed, &bytes).unwrap();
        }
        assert!(fs::read(seed).unwrap() == bytes, "run with VOLFILTER_WRITE_SEEDS=1 for {name}");
    }
}
