//! Folders whose names carry channels and time, and volumes in several files in a batch.

use std::io::Cursor;

use tiff::{
    encoder::{TiffEncoder, colortype},
    tags::Tag,
};

use crate::support::{Scratch, Volume};

/// Of 6x5 pixels, which differ from seed to seed.
fn slice(seed: usize, description: &str) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut file = Cursor::new(Vec::new());
    let mut encoder = TiffEncoder::new(&mut file).unwrap();
    let mut image = encoder.new_image::<colortype::Gray8>(6, 5).unwrap();
    image.encoder().write_tag(Tag::ImageDescription, description).unwrap();
    image.write_data(&[0; 30].map(|_| random.u8(..))).unwrap();
    file.into_inner()
}

fn name([t, z, c]: [usize; 3]) -> String {
    format!("s_t{t}_z{z:02}_ch{c}.tif")
}

fn cells(times: &[usize], planes: std::ops::Range<usize>, channels: &[usize]) -> Vec<[usize; 3]> {
    let planes = |&t| planes.clone().flat_map(move |z| channels.iter().map(move |&c| [t, z, c]));
    times.iter().flat_map(planes).collect()
}

/// Two time points of two channels.
fn fill(scratch: &Scratch, folder: &str, depth: usize) {
    for cell @ [t, z, c] in cells(&[0, 1], 0..depth, &[0, 1]) {
        scratch.write(format!("{folder}/{}", name(cell)), slice(100 * z + 10 * t + c, "plain"));
    }
}

fn voxels(scratch: &Scratch, words: &str) -> Vec<u8> {
    scratch.ok(&format!("{words} --format raw -")).output.stdout
}

#[test]
fn each_stack_is_filtered_on_its_own_and_keeps_its_names() {
    let scratch = Scratch::new();
    fill(&scratch, "in", 4);
    scratch.ok("median in out/");
    assert_eq!(scratch.names("out"), scratch.names("in"));
    for [t, _, c] in cells(&[0, 1], 0..1, &[0, 1]) {
        for name in cells(&[t], 0..4, &[c]).into_iter().map(name) {
            for folder in ["in", "out"] {
                let file = scratch.read(format!("{folder}/{name}"));
                scratch.write(format!("{folder}{t}{c}/{name}"), file);
            }
        }
        let alone = voxels(&scratch, &format!("median in{t}{c}"));
        assert_eq!(voxels(&scratch, &format!("convert out{t}{c}")), alone);
    }
    for output in ["out.tif", "out.ome.tif", "out.nii"] {
        scratch.ok(&format!("median in {output}"));
        let one = "convert --time 1 --channel 0";
        assert_eq!(voxels(&scratch, &format!("{one} {output}")), voxels(&scratch, "median in10"));
    }
    assert_eq!(scratch.ok("info --json out.tif").json()["flavour"], "ImageJ");
}

#[test]
fn a_part_keeps_the_names_of_its_files() {
    let scratch = Scratch::new();
    fill(&scratch, "in", 4);
    for (index, (options, expected)) in [
        ("--channel 1", cells(&[0, 1], 0..4, &[1])),
        ("--time 1 --compress lzw", cells(&[1], 0..4, &[0, 1])),
        ("--z-range 1:3 --channel 0 --time 1:", cells(&[1], 1..3, &[0])),
        ("--crop 1:4,2:,3: --compress zstd", cells(&[0, 1], 3..4, &[0, 1])),
        ("--axes t,z=4,c=2,y,x --channel 1", cells(&[0, 1], 0..4, &[1])),
    ]
    .into_iter()
    .enumerate()
    {
        scratch.ok(&format!("median {options} in out{index}/"));
        let names: Vec<_> = expected.into_iter().map(name).collect();
        assert_eq!(scratch.names(&format!("out{index}")), names, "{options}");
        let options = options.split(" --compress").next().unwrap();
        let direct = voxels(&scratch, &format!("median {options} in"));
        assert_eq!(voxels(&scratch, &format!("convert out{index}")), direct, "{options}");
    }
    scratch.ok("median --channel 1,0 in swapped/");
    assert_eq!(voxels(&scratch, "convert swapped"), voxels(&scratch, "median in"));
    scratch.ok("bin --factor 2 in binned/");
    assert_eq!(scratch.names("binned"), ["slice_0000.tif", "slice_0001.tif"]);
    assert_eq!(voxels(&scratch, "convert binned"), voxels(&scratch, "bin --factor 2 in"));
}

#[test]
fn shards_write_every_channel_of_their_planes() {
    let scratch = Scratch::new();
    fill(&scratch, "in", 5);
    scratch.ok("median in single/");
    scratch.ok("median in single.tif");
    for shard in [2, 0, 1] {
        scratch.ok(&format!("median --shard {shard}/3 in out/"));
        scratch.ok(&format!("median --shard {shard}/3 in out.tif"));
    }
    scratch.ok("merge out.tif");
    scratch.assert_same_bytes("out.tif", "single.tif");
    assert_eq!(scratch.names("out"), scratch.names("in"));
    for name in scratch.names("in") {
        scratch.assert_same_bytes(&format!("out/{name}"), &format!("single/{name}"));
    }
}

#[test]
fn force_deletes_only_the_rest_of_the_stacks_that_it_writes() {
    let scratch = Scratch::new();
    fill(&scratch, "in", 3);
    fill(&scratch, "out", 5);
    scratch.ok("median -f --z-range 0:2 in out/");
    assert_eq!(scratch.names("out").len(), 20);
    scratch.ok("median -f --channel 1 --time 0 in out/").says(&["deleting 2 slices"]);
    let mut left = cells(&[0, 1], 0..5, &[0, 1]);
    left.retain(|&[t, z, c]| z < 3 || [t, c] != [0, 1]);
    assert_eq!(scratch.names("out"), Vec::from_iter(left.into_iter().map(name)));
    scratch.ok("median -f in out/").says(&["deleting 6 slices"]);
    assert_eq!(scratch.names("out"), scratch.names("in"));
}

#[test]
fn force_never_takes_the_next_channel_for_a_further_slice() {
    let scratch = Scratch::new();
    for (names, options) in [
        (["ch0", "ch1", "ch2", "ch3"], "--channel 0"),
        (["ch0", "ch1", "ch2", "ch3"], "--channel 0,1"),
        (["0", "1", "2", "3"], "--axes c=2,z,y,x --channel 0"),
    ] {
        let [input, output] = ["in", "out"].map(|it| format!("{it}{}", names[0]));
        for (seed, name) in names.iter().enumerate() {
            scratch.write(format!("{input}/{name}.tif"), slice(seed, "plain"));
            scratch.write(format!("{output}/{name}.tif"), slice(seed, "plain"));
        }
        scratch.ok(&format!("median -f {options} {input} {output}/"));
        assert_eq!(scratch.names(&output), scratch.names(&input), "{options}");
    }
}

/// An OME set of two channels and three planes. Only its first file has the XML.
fn ome_set(scratch: &Scratch, folder: &str) -> Vec<String> {
    let planes = cells(&[0], 0..3, &[0, 1]);
    let names: Vec<_> = planes.iter().map(|[_, z, c]| format!("Ch{c}_{z}.ome.tif")).collect();
    let link = |([_, z, c], name): (&[usize; 3], &String)| {
        format!(r#"<TiffData FirstZ="{z}" FirstC="{c}"><UUID FileName="{name}"/></TiffData>"#)
    };
    let links: String = planes.iter().zip(&names).map(link).collect();
    let sizes = r#"SizeX="6" SizeY="5" SizeZ="3" SizeC="2" SizeT="1" DimensionOrder="XYCZT""#;
    let channels = r#"<Channel ID="C:0" Name="DAPI"/><Channel ID="C:1" Name="GFP"/>"#;
    let master =
        format!(r#"<OME><Image ID="I"><Pixels {sizes}>{channels}{links}</Pixels></Image></OME>"#);
    let member = format!(r#"<OME><BinaryOnly MetadataFile="{}"/></OME>"#, names[0]);
    for (seed, name) in names.iter().enumerate() {
        let xml = if seed == 0 { &master } else { &member };
        scratch.write(format!("{folder}/{name}"), slice(seed, xml));
    }
    names
}

#[test]
fn an_ome_set_keeps_its_names_and_can_be_read_without_its_master() {
    let scratch = Scratch::new();
    let names = ome_set(&scratch, "set");
    scratch.ok("median set out/");
    assert_eq!(scratch.names("out"), scratch.names("set"));
    assert_eq!(voxels(&scratch, "convert out"), voxels(&scratch, "median set"));
    let second = String::from_utf8_lossy(&scratch.read("out/Ch1_2.ome.tif")).into_owned();
    assert!(second.contains("GFP") && !second.contains("DAPI"), "{second}");

    let expected = voxels(&scratch, "convert --channel 1 set");
    std::fs::remove_file(scratch.path("set").join(&names[0])).unwrap();
    scratch.fails("median set lost.tif", 1, &[&names[0], "missing", "--axes z=3,y,x "]);
    scratch.ok("info set").says(&["missing"]);
    assert_eq!(voxels(&scratch, "convert --axes z=3,y,x set"), expected);
}

#[test]
fn a_batch_writes_an_ome_set_once() {
    let scratch = Scratch::new();
    let names = ome_set(&scratch, "study/a");
    ome_set(&scratch, "study/b");
    scratch.ok("median --recursive --out-dir out study");
    assert_eq!([scratch.names("out/a"), scratch.names("out/b")], [&names[..1]; 2]);
    let paths: Vec<_> = names.iter().rev().map(|name| format!("study/a/{name}")).collect();
    scratch.ok(&format!("median --out-dir listed {}", paths.join(" ")));
    assert_eq!(scratch.names("listed"), names[5..]);
    let whole = voxels(&scratch, &format!("convert listed/{}", names[5]));
    assert_eq!(whole, voxels(&scratch, "median study/a"));
}

#[test]
fn a_batch_takes_a_pair_once_and_renames_makers_tiffs() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch.ok("convert in.nii q.hdr.gz");
    scratch.write("a.STK", slice(0, "plain"));
    scratch.write("b.lsm", slice(1, "plain"));
    scratch.ok("min -v --out-dir out q.img.gz q.hdr.gz a.STK b.lsm").says(&["3 files: 3 done"]);
    assert_eq!(scratch.names("out"), ["a.tif", "b.tif", "q.hdr.gz", "q.img.gz"]);
    scratch.ok("min --format nifti --out-dir nifti q.img.gz b.lsm");
    assert_eq!(scratch.names("nifti"), ["b.nii", "q.hdr.gz", "q.img.gz"]);
    scratch.write("b.stk", slice(2, "plain"));
    scratch.fails("min --out-dir clash b.stk b.lsm", 2, &["both be written to clash/b.tif"]);
}

#[test]
fn tifffiles_unnamed_axes_are_refused_where_they_matter() {
    let scratch = Scratch::new();
    scratch.write("three.tif", include_bytes!("../../testdata/files/three_planes.tif"));
    scratch.write("four.tif", include_bytes!("../../testdata/files/unnamed.tif"));
    for (name, axes) in [("three.tif", "zyx"), ("three.tif", "syx"), ("four.tif", "tzyx")] {
        scratch.ok(&format!("info {name}")).says(&[&format!("--axes {axes}")]);
        for job in ["median # out.tif", "threshold --above otsu # out.tif", "convert # out.nii"] {
            let job = job.replace('#', &format!("-f {name}"));
            scratch.fails(&job, 2, &[name, &format!("--axes {axes}")]);
            if axes != "syx" {
                scratch.ok(&format!("{job} --axes {axes}"));
            }
        }
        assert_eq!(scratch.ok(&format!("median -f --size 3,3,1 {name} flat.tif")).stderr(), "");
        scratch.fails("median -f flat.tif out.tif", 2, &["--axes"]);
        scratch.ok(&format!("convert -f --axes {axes} {name} named.tif"));
        assert_eq!(scratch.ok("info --json named.tif").json()["notes"], serde_json::json!([]));
    }
}
