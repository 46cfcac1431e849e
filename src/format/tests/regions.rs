//! Sources give any box, and sinks write the same bytes from bands as from whole planes.

use super::*;
use crate::volume::{
    Extent, ReadPlan, Region, Reorientation, Sink, Source, X, Y, Z, extent_of, voxel_count, whole,
};

impl Loaded {
    pub(super) fn cut_out(&self, volume: usize, region: &Region) -> Vec<u8> {
        let ([width, height, depth], bytes) = (self.header.extent(), self.header.sample.bytes());
        let rows = region[Z].clone().flat_map(|z| region[Y].clone().map(move |y| (y, z)));
        let row = |(y, z)| {
            let first = ((volume * depth + z) * height + y) * width + region[X].start;
            &self.voxels[first * bytes..][..region[X].len() * bytes]
        };
        rows.map(row).collect::<Vec<_>>().concat()
    }

    /// Writes boxes of this size in the order of a run.
    pub(super) fn write_bands(&self, mut sink: Box<dyn Sink>, size: Extent) {
        for volume in 0..self.header.volumes() {
            for region in bands(self.header.extent(), size) {
                sink.write(volume, &region, &self.cut_out(volume, &region)).unwrap();
            }
        }
        sink.finish().unwrap();
    }

    #[track_caller]
    pub(super) fn assert_gives(&self, source: &mut dyn Source, volume: usize, region: &Region) {
        let expected = self.cut_out(volume, region);
        let mut found = vec![0xa5; expected.len()];
        source.read(volume, region, &mut found).unwrap();
        assert!(found == expected, "{region:?} of volume {volume} of {:?}", self.header.describe());
    }
}

/// Band after band, and z ascending in each.
pub fn bands(extent: Extent, size: Extent) -> Vec<Region> {
    let [xs, ys, zs] = [X, Y, Z].map(|axis| {
        let starts = (0..extent[axis]).step_by(size[axis]);
        starts.map(|start| start..extent[axis].min(start + size[axis])).collect::<Vec<_>>()
    });
    let columns = ys.iter().flat_map(|y| xs.iter().map(move |x| (x, y)));
    columns.flat_map(|(x, y)| zs.iter().map(|z| [x.clone(), y.clone(), z.clone()])).collect()
}

fn random_box(random: &mut fastrand::Rng, within: &Region) -> Region {
    within.clone().map(|all| {
        let start = random.usize(all.clone());
        if random.u8(..3) == 0 { all } else { start..random.usize(start..all.end) + 1 }
    })
}

fn assert_gives_any_box(path: &Path, options: &ReadOptions) {
    let (input, random) = (Loaded::with(path, options).unwrap(), &mut fastrand::Rng::with_seed(1));
    let all = whole(input.header.extent());
    for cache_bytes in [None, Some(0), Some(1 << 20)] {
        let mut source = open(&Location::Path(path.into()), options).unwrap().source;
        let region = if cache_bytes == Some(0) { random_box(random, &all) } else { all.clone() };
        if let Some(cache_bytes) = cache_bytes {
            let region = region.clone();
            source.prepare(&ReadPlan {
                region,
                band: [2, 2],
                is_in_order: false,
                cache_bytes,
                volumes: None,
            });
        }
        for _ in 0..12 {
            let volume = random.usize(..input.header.volumes());
            input.assert_gives(&mut *source, volume, &random_box(random, &region));
        }
        source.finish().unwrap();
    }
}

#[test]
fn any_box_of_any_fixture_is_read() {
    let folder = tempfile::tempdir().unwrap();
    for (index, (name, options, _)) in fixtures::all().into_iter().enumerate() {
        assert_gives_any_box(&fixture(&name), &options);
        let input = Loaded::with(&fixture(&name), &options).unwrap();
        if input.header.volumes() > 1 || name == "plain.tif" {
            let slices = folder.path().join(format!("{index}/"));
            input.save_with(&slices, Compression::Lzw, &input.options()).unwrap();
            assert_gives_any_box(&slices, &ReadOptions::default());
        }
    }
    for axes in ["xyzc", "zyxc", "yxzc", "czxy", "ycxz"] {
        assert_gives_any_box(&fixture("unnamed.tif"), &labelled(axes));
    }
    for (name, axes) in [("rgb.tif", "czyx"), ("rgb.tif", "yxcz"), ("deep_tiles.tif", "cyx")] {
        assert_gives_any_box(&fixture(name), &labelled(axes));
    }
}

/// The names and bytes of the files in a folder, and in its folders.
fn contents(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let read = |name: String| match folder.join(&name) {
        path if path.is_dir() => contents(&path),
        path => vec![(name, fs::read(path).unwrap())],
    };
    names_in(folder).into_iter().flat_map(read).collect()
}

fn assert_bands_change_no_byte(input: &Loaded, outputs: &[(&str, Compression)], sizes: &[Extent]) {
    for &(name, compression) in outputs {
        let written = |size: Extent| {
            let folder = tempfile::tempdir().unwrap();
            let output = input.start(&folder.path().join(name), compression, &input.options());
            input.write_bands(output.unwrap().sink, size);
            contents(folder.path())
        };
        let expected = written(input.header.extent());
        for &size in sizes {
            assert!(
                written(size) == expected,
                "{:?} as {name} in {size:?}",
                input.header.describe()
            );
        }
    }
}

#[test]
fn bands_give_the_bytes_of_whole_planes() {
    use Compression::*;
    let outputs = [
        ("a.tif", None),
        ("a.tif", Deflate),
        ("a/", None),
        ("a/", Zstd),
        ("a.nii", None),
        ("a.nii.gz", None),
        ("a.hdr", None),
        ("a.raw", None),
    ];
    for name in [
        "plain.tif",
        "big_endian.nii",
        "imagej_hyperstack.tif",
        "rgb.tif",
        "planar_tiles.tif",
        "z_fastest.tif",
        "five_axes.nii.gz",
    ] {
        let sizes = [[999, 2, 2], [999, 1, 1], [3, 2, 3], [4, 1, 1]];
        assert_bands_change_no_byte(&Loaded::from(fixture(name)), &outputs, &sizes);
    }
    for shape in ["19,17,5:u8", "19,17,5:i16"] {
        let (outputs, sizes) = ([("a.mrc", None), ("a.mrc.gz", None)], [[19, 2, 2], [3, 2, 3]]);
        assert_bands_change_no_byte(&Loaded::pattern(shape), &outputs, &sizes);
    }
    let floats = Loaded::from(fixture("big_endian_f4.tif"));
    assert_bands_change_no_byte(&floats, &[("a.mrc", None)], &[[7, 1, 1], [3, 2, 2]]);
    // Several strips in a plane, and several buffers in the volume.
    let outputs = [("a.tif", Zstd), ("a/", Zstd)];
    let sizes = [[1100, 300, 1], [700, 450, 2]];
    assert_bands_change_no_byte(&Loaded::pattern("1100,1000,2:u16"), &outputs, &sizes);
}

#[test]
fn any_box_of_a_reoriented_volume_is_read() {
    let (stored, folder) = (Loaded::pattern("7,5,4:u16"), tempfile::tempdir().unwrap());
    let (path, size) = (stored.save(folder.path().join("in.nii.gz")), stored.header.extent());
    let random = &mut fastrand::Rng::with_seed(2);
    for from in [[X, Y, Z], [Y, X, Z], [Z, X, Y], [Y, Z, X]] {
        for flips in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
            let way = Reorientation { from, flips };
            let source =
                open(&Location::Path(path.clone()), &ReadOptions::default()).unwrap().source;
            let (mut source, extent) = (Reoriented::new(source, size, 2, way), way.extent(size));
            let region = random_box(random, &whole(extent));
            let plan = ReadPlan {
                region,
                band: [2, 2],
                is_in_order: false,
                cache_bytes: 0,
                volumes: None,
            };
            source.prepare(&plan);
            let region = random_box(random, &plan.region);
            let mut found = vec![0; 2 * voxel_count(extent_of(&region))];
            source.read(0, &region, &mut found).unwrap();
            let expected = pieces_of(&region, 1).flat_map(|voxel| {
                let mut at = [0; 3];
                for axis in [X, Y, Z] {
                    let index = voxel[axis].start;
                    at[from[axis]] = if flips[axis] { extent[axis] - 1 - index } else { index };
                }
                stored.voxels.as_chunks::<2>().0[(at[Z] * size[Y] + at[Y]) * size[X] + at[X]]
            });
            assert!(expected.eq(found), "{way:?}");
        }
    }
}

#[test]
fn a_slice_has_its_own_plane_records_in_their_places() {
    let planes = (0..8).map(|it| format!(" <Plane TheZ=\"{}\" TheC=\"{}\"/>", it % 4, it / 4));
    let planes = format!("<TiffData/>{}", String::from_iter(planes));
    let xml = forge::ome_xml(r#"SizeZ="4" SizeC="2""#, &planes);
    let strip = zstd::bulk::compress(&forge::Forged::VOXELS, 1).unwrap();
    let input =
        Loaded::from(forge::Forged::new().strip(50000, &strip).pages(8).described(&xml).file());
    let folder = tempfile::tempdir().unwrap();
    let slice = fs::read(input.save(folder.path().join("out/")).join("slice_0002.tif")).unwrap();
    let records = r#">   <Plane TheZ="0" TheC="0"/>    <Plane TheZ="0" TheC="1"/> </Pixels>"#;
    assert!(contains(&slice, records), "{}", String::from_utf8_lossy(&slice));
}
