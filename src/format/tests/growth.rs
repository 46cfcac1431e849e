//! What reading and writing cost, counted in bytes that are read, allocated and held.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    io::Write,
};

use super::{
    forge::{Forged, ome_xml},
    regions::bands,
    *,
};
use crate::{
    format::header::axes::{Axis, Dimension},
    volume::{Extent, ReadPlan, X, Y, whole},
};

#[derive(Clone, Copy, Debug)]
struct Cost {
    read: u64,
    allocated: u64,
    held: i64,
    peak: i64,
}

const NO_COST: Cost = Cost { read: 0, allocated: 0, held: 0, peak: 0 };
const MIB: usize = 1 << 20;

thread_local!(static COST: Cell<Cost> = const { Cell::new(NO_COST) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: i64) {
    let mut cost = COST.get();
    cost.allocated += change.max(0) as u64;
    cost.held += change;
    cost.peak = cost.peak.max(cost.held);
    COST.set(cost);
}

// SAFETY: every call goes to the system's allocator with the same arguments.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as i64);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as i64);
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as i64));
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs it on one thread of its own, so that other tests do not count.
fn cost_of(work: impl FnOnce() + Send) -> Cost {
    let read = || -> u64 {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let before = read();
        COST.set(NO_COST);
        work();
        Cost { read: read() - before, ..COST.get() }
    })
}

fn opened(path: &Path) -> OpenInput<'static> {
    open(&Location::Path(path.into()), &ReadOptions::default()).unwrap()
}

/// Bytes that hardly compress.
fn noise(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(3).fill(&mut bytes);
    bytes
}

fn deflated(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn page(width: usize, height: usize) -> Forged {
    Forged::new().set(256, &[width as u32]).set(257, &[height as u32])
}

/// The header of a file, with other voxels.
fn with_voxels(path: &Path, voxels: Vec<u8>) -> Loaded {
    Loaded { header: opened(path).header, voxels, notes: Vec::new() }
}

/// Reads all of `path` in boxes of one size, which must hold what `expected` does.
fn cost_of_bands(path: &Path, expected: &Loaded, size: Extent, cache_bytes: usize) -> Cost {
    let extent = expected.header.extent();
    cost_of(|| {
        let (mut source, band) = (opened(path).source, [size[X], size[Y]]);
        source.prepare(&ReadPlan {
            region: whole(extent),
            band,
            is_in_order: false,
            cache_bytes,
            volumes: None,
        });
        for volume in 0..expected.header.volumes() {
            bands(extent, size)
                .iter()
                .for_each(|it| expected.assert_gives(&mut *source, volume, it));
        }
    })
}

#[test]
fn a_small_box_reads_little_of_its_file() {
    let (input, folder) = (Loaded::pattern("2048,1024,2:u8"), tempfile::tempdir().unwrap());
    let input = Loaded { voxels: noise(input.voxels.len()), ..input };
    let region = [100..200, 300..350, 1..2];
    for (name, compression, needed) in [
        ("a.nii", Compression::None, 5000),
        ("b.tif", Compression::None, 5000),
        ("c/", Compression::None, 5000),
        ("d.tif", Compression::Zstd, MIB / 4),
    ] {
        let path = folder.path().join(name);
        input.save_with(&path, compression, &input.options()).unwrap();
        let mut source = opened(&path).source;
        let cost = cost_of(|| input.assert_gives(&mut *source, 0, &region));
        assert!(cost.read < needed as u64 + 9000, "{name}: {cost:?}");
    }
}

#[test]
fn a_side_view_is_read_in_long_pieces() {
    let (input, folder) = (Loaded::pattern("300,331,3:u16"), tempfile::tempdir().unwrap());
    let input = Loaded { voxels: noise(input.voxels.len()), ..input };
    for name in ["a.nii", "b.tif", "c/"] {
        let path = folder.path().join(name);
        input.save_with(&path, Compression::None, &input.options()).unwrap();
        let mut source = opened(&path).source;
        let cost = cost_of(|| input.assert_gives(&mut *source, 0, &[293..300, 0..331, 1..3]));
        assert!(cost.read > input.voxels.len() as u64 / 2, "{name}: {cost:?}");
    }
}

#[test]
fn one_strip_is_decoded_once_for_all_bands_and_is_never_held() {
    let voxels = noise(4 * MIB);
    let mut lzw = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
    for (code, strip) in [
        (8, deflated(&voxels)),
        (5, lzw.encode(&voxels).unwrap()),
        (50000, zstd::bulk::compress(&voxels, 1).unwrap()),
        (32773, voxels.chunks(128).map(|run| [&[127], run].concat()).collect::<Vec<_>>().concat()),
    ] {
        let file = page(2048, 2048).strip(code, &strip).file();
        let expected = with_voxels(&file, voxels.clone());
        for size in [[2048, 100, 1], [1024, 100, 1]] {
            let cost = cost_of_bands(&file, &expected, size, 0);
            // Once from the file, and once from the scratch file.
            assert!(cost.read < (strip.len() + voxels.len() + 9000) as u64, "{code}: {cost:?}");
            assert!(cost.peak < MIB as i64, "{code}: {cost:?}");
        }
        let cost = cost_of_bands(&file, &expected, [2048, 2048, 1], 0);
        assert!(cost.read < strip.len() as u64 + 9000, "{code}: {cost:?}");
    }
}

#[test]
fn deep_tiles_are_decoded_once_within_any_cache() {
    let tile = noise(64 * 64 * 16);
    let data = deflated(&tile);
    let tiled = page(512, 512).strip(8, &data).set(322, &[64]).set(323, &[64]);
    let deep = tiled.set(32997, &[16]).set(32998, &[16]);
    let file = deep.set(273, &[8; 64]).set(279, &[data.len() as u32; 64]).file();
    let rows = (0..16 * 512).map(|row| tile[(row / 512 * 64 + row % 64) * 64..][..64].repeat(8));
    let expected = with_voxels(&file, rows.collect::<Vec<_>>().concat());
    for (cache_bytes, from_scratch) in [(8 * MIB, 0), (MIB, 4 * MIB), (0, 4 * MIB)] {
        let cost = cost_of_bands(&file, &expected, [512, 512, 1], cache_bytes);
        assert!(cost.read < (64 * data.len() + from_scratch + 50_000) as u64, "{cost:?}");
        assert!(cost.peak < (cache_bytes + MIB) as i64, "{cost:?}");
    }
}

#[test]
fn compressed_colours_are_decoded_once() {
    let strip = deflated(&noise(3 * 256 * 256));
    let file = page(256, 256).set(277, &[3]).set(262, &[2]).strip(8, &strip).file();
    let cost = cost_of_bands(&file, &Loaded::from(&file), [256, 256, 1], MIB);
    assert!(cost.read < strip.len() as u64 + 9000, "{cost:?}");
}

#[test]
fn no_writer_holds_a_plane() {
    let folder = tempfile::tempdir().unwrap();
    let (side, bytes) = (4096, 4096 * 4096);
    let strip = zstd::bulk::compress(&vec![0; bytes], 1).unwrap();
    let grey = page(side, side).strip(50000, &strip).file();
    let colour = page(side, side / 16).set(277, &[2]).set(258, &[64]).strip(50000, &strip).file();
    for (input, name, compression) in [
        (&grey, "a.tif", Compression::Zstd),
        (&grey, "b.nii.gz", Compression::None),
        (&grey, "c/", Compression::None),
        (&grey, "d/", Compression::Zstd),
        (&colour, "e.tif", Compression::Zstd),
    ] {
        let (input, path) = (with_voxels(input, vec![7; bytes]), folder.path().join(name));
        let cost = cost_of(|| {
            let sink = input.start(&path, compression, &input.options()).unwrap().sink;
            input.write_bands(sink, [side / 2, 32, 1]);
        });
        assert!(cost.peak < 13 * MIB as i64, "{name}: {cost:?}");
    }
}

#[test]
fn a_mask_of_f64_holds_no_plane() {
    let mut samples = vec![0; 1536 * 1024 * 8];
    samples[8 * 1536 + 7] = 0x40;
    let strip = zstd::bulk::compress(&samples, 1).unwrap();
    let file = page(1536, 1024).set(258, &[64]).set(339, &[3]).strip(50000, &strip).file();
    let (region, mut flags) = (whole([1536, 1024, 1]), vec![9; 1536 * 1024]);
    let cost = cost_of(|| {
        let (header, filter) = (opened(&file).header, crate::Filter::default().mask(&*file));
        let mask = crate::job::further::open(Vec::new(), &filter).unwrap().remove(0);
        let grid = crate::volume::Grid::of(header.extent());
        let mut mask = mask.aligned(&header, &grid, &mut Vec::new()).unwrap().1.source;
        let (band, region) = ([1536, 1024], region.clone());
        mask.prepare(&ReadPlan {
            region: region.clone(),
            band,
            is_in_order: true,
            cache_bytes: 0,
            volumes: None,
        });
        mask.read(0, &region, &mut flags).unwrap();
    });
    assert!(cost.peak < 6 * MIB as i64, "{cost:?}");
    assert!(flags[1536] == 1 && flags[..1536] == [0; 1536] && !flags[1537..].contains(&9));
}

/// Copies an input of 40 parts and one of 160, which must cost under five times as much.
#[track_caller]
fn assert_linear<P: AsRef<Path>>(output: &str, input: impl Fn(usize, &Path) -> P) {
    let [small, large] = [40, 160].map(|count| {
        let folder = tempfile::tempdir().unwrap();
        let input = input(count, folder.path());
        let (input, output) = (input.as_ref(), folder.path().join(output));
        cost_of(|| drop(Loaded::from(input).save(output)))
    });
    assert!(large.read < 5 * small.read, "{small:?} {large:?}");
    assert!(large.allocated < 5 * small.allocated, "{small:?} {large:?}");
}

#[test]
fn many_samples_cost_in_proportion() {
    assert_linear("out.tif", |count, _| {
        Forged::new().set(277, &[count as u32]).strip(1, &noise(16 * count)).file()
    });
    assert_linear("out.tif", |count, _| {
        let planar = Forged::new().set(277, &[count as u32]).set(284, &[2]);
        let offsets: Vec<_> = (0..count as u32).map(|sample| 8 + 16 * sample).collect();
        planar.strip(1, &noise(16 * count)).set(273, &offsets).set(279, &vec![16; count]).file()
    });
}

#[test]
fn a_folder_of_many_channels_costs_in_proportion() {
    assert_linear("out.tif", |count, folder| {
        let text = format!("ImageJ=1\nimages={0}\nchannels={count}\nslices=2\n", 2 * count);
        let stack = Forged::new().described(&text).strip(1, &noise(32 * count)).set(279, &[16]);
        Loaded::from(stack.file()).save(folder.join("in/"))
    });
}

#[test]
fn records_and_labels_of_slices_cost_in_proportion() {
    let stack = |count| Forged::new().strip(8, &deflated(&Forged::VOXELS)).pages(count);
    assert_linear("out/", |count, _| {
        let plane = |z| format!(r#"<Plane TheZ="{z}" TheC="0" TheT="0" PositionZ="{z}"/>"#);
        let planes = format!("<TiffData/>{}", String::from_iter((0..count).map(plane)));
        stack(count).described(&ome_xml(&format!(r#"SizeZ="{count}""#), &planes)).file()
    });
    assert_linear("out/", |count, _| {
        let index = [u32::from_be_bytes(*b"IJIJ"), u32::from_be_bytes(*b"labl"), count as u32];
        let labels = [index.map(u32::to_le_bytes).concat(), b"a\0".repeat(100 * count)].concat();
        let labelled = stack(count).bytes(50839, &labels);
        let labelled = labelled.set(50838, &[vec![12], vec![200; count]].concat());
        labelled.described(&format!("ImageJ=1\nimages={count}\nslices={count}\n")).file()
    });
}

#[test]
fn only_the_planned_volumes_are_decoded() {
    let (volume, folder) = (256 * 256, tempfile::tempdir().unwrap());
    let mut input = Loaded::pattern("1,1,1:u8");
    let axes = [('t', 10), ('y', 256), ('x', 256), ('s', 3)];
    let dimension = |(letter, size)| Dimension::new(Axis::from_letter(letter).unwrap(), size);
    (input.header.axes, input.voxels) = (axes.map(dimension).into(), noise(30 * volume));
    let path = folder.path().join("colour.tif");
    input.save_with(&path, Compression::Zstd, &input.options()).unwrap();
    let (region, volumes) = (whole([256, 256, 1]), vec![14, 12]);
    let cost = cost_of(|| {
        let (mut source, band) = (opened(&path).source, [256; 2]);
        let plan = ReadPlan {
            region: region.clone(),
            volumes: Some(volumes.clone()),
            band,
            is_in_order: false,
            cache_bytes: 8 * MIB,
        };
        source.prepare(&plan);
        volumes.iter().for_each(|&volume| input.assert_gives(&mut *source, volume, &region));
    });
    assert!(cost.read < 5 * volume as u64, "{cost:?}");
}

/// Reads each volume twice, in a run of its own, as levels do. The cache shrinks on the way.
fn bytes_read_by_volume(path: &Path, expected: &Loaded) -> u64 {
    let (extent, volumes) = (expected.header.extent(), expected.header.volumes());
    let runs = cost_of(|| {
        let (mut source, region) = (opened(path).source, whole(extent));
        for volume in (0..2 * volumes).map(|run| run / 2) {
            source.prepare(&ReadPlan {
                region: region.clone(),
                volumes: None,
                band: [extent[X], extent[Y]],
                is_in_order: false,
                cache_bytes: if volume < volumes / 2 { 8 * MIB } else { 0 },
            });
            expected.assert_gives(&mut *source, volume, &region);
        }
    });
    runs.read
}

#[test]
fn volumes_that_share_a_chunk_decode_it_a_few_times() {
    let (folder, mut input) = (tempfile::tempdir().unwrap(), Loaded::pattern("1,1,1:u8"));
    let dimension = |(letter, size)| Dimension::new(Axis::from_letter(letter).unwrap(), size);
    input.header.axes = [('y', 64), ('x', 64), ('s', 40)].map(dimension).into();
    input.voxels = noise(40 * 64 * 64);
    let mut paths = vec![folder.path().join("samples.tif")];
    input.save_with(&paths[0], Compression::Zstd, &input.options()).unwrap();
    for names in ["czyx", "tzyx", "tcyx", "zcyx"].into_iter().filter(|_| cfg!(feature = "zarr")) {
        let (path, shape) = (folder.path().join(format!("{names}.zarr")), [20, 2, 64, 64]);
        let shape = if names == "zcyx" { [2, 20, 64, 64] } else { shape };
        let array = serde_json::json!({
            "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": "uint8",
            "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": shape } },
            "chunk_key_encoding": { "name": "default" }, "fill_value": 0,
            "codecs": [{ "name": "bytes" }], "dimension_names": Vec::from_iter(names.chars()),
        });
        fs::create_dir_all(path.join("c/0/0/0")).unwrap();
        fs::write(path.join("zarr.json"), array.to_string()).unwrap();
        fs::write(path.join("c/0/0/0/0"), &input.voxels).unwrap();
        paths.push(path);
    }
    for path in paths {
        let expected = Loaded::with(&path, &ReadOptions::default()).unwrap();
        let (extent, most) = (expected.header.extent(), 5 * input.voxels.len() as u64);
        let reads = [
            bytes_read_by_volume(&path, &expected),
            cost_of_bands(&path, &expected, extent, 0).read,
        ];
        assert!(reads.iter().all(|&read| read < most), "{path:?}: {reads:?}");
    }
}
