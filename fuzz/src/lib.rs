//! What the targets share: no input may panic, and what can be read can be written and read again.

use std::{fs, path::Path};

use volfilter::{
    Format, Result, SampleType,
    internal::{Destination, Header, Location, OutputChoice, ReadOptions, open},
};

/// Larger volumes are only opened, to keep runs short.
const MOST_BYTES: usize = 1 << 18;

pub fn load(path: &Path, options: &ReadOptions) -> Result<(Header, Vec<u8>)> {
    let mut input = open(&Location::Path(path.into()), options)?;
    let (extent, volumes) = (input.header.extent(), input.header.volumes());
    let volume_bytes = extent.iter().product::<usize>() * input.header.sample.bytes();
    if volume_bytes * volumes > MOST_BYTES || volumes > 256 {
        return Err(volfilter::Error::Data("too large".into()));
    }
    let mut voxels = vec![0; volume_bytes * volumes];
    for (volume, into) in voxels.chunks_mut(volume_bytes).enumerate() {
        input.source.read(volume, &extent.map(|size| 0..size), into)?;
    }
    input.source.finish()?;
    Ok((input.header, voxels))
}

pub fn save(path: &Path, header: &Header, voxels: &[u8]) {
    let location = Location::Path(path.into());
    let output = Destination::new(&location, Some(&location), header, OutputChoice::default());
    let mut sink = output.unwrap().create(&mut Vec::new()).unwrap();
    for (volume, voxels) in voxels.chunks(voxels.len() / header.volumes()).enumerate() {
        sink.write(volume, &header.extent().map(|size| 0..size), voxels).unwrap();
    }
    sink.finish().unwrap();
}

pub fn round_trip(file: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in", "out"].map(|name| folder.path().join(name));
    fs::write(&input, file).unwrap();
    let Ok((header, voxels)) = load(&input, &ReadOptions::default()) else { return };
    save(&output, &header, &voxels);
    let (header_back, voxels_back) = load(&output, &ReadOptions::default()).unwrap();
    assert_eq!((header_back.extent(), header_back.scale), (header.extent(), header.scale));
    if (header.format(), header.sample) == (Format::Mrc, SampleType::U8) {
        let widened = voxels.into_iter().flat_map(|voxel| u16::from(voxel).to_ne_bytes());
        assert!(widened.eq(voxels_back));
    } else {
        assert!(by_channel(&header_back, &voxels_back) == by_channel(&header, &voxels));
    }
}

/// Lists the volumes of each channel in turn. ImageJ's format has one order of channels and time
/// points, whatever that of the input.
fn by_channel<'a>(header: &Header, voxels: &'a [u8]) -> Vec<&'a [u8]> {
    let mut volumes = Vec::from_iter(voxels.chunks(voxels.len() / header.volumes()).enumerate());
    volumes.sort_by_key(|volume| header.channel_of(volume.0));
    volumes.into_iter().map(|volume| volume.1).collect()
}

/// A TIFF of twelve 4x2 pages with this description and these ImageJ extras. The extras begin with
/// the lengths of their four pieces.
pub fn described_tiff(description: &[u8], extras: &[u8]) -> Vec<u8> {
    const PAGES: usize = 12;
    let word = |number: usize| (number as u32).to_le_bytes();
    let (lengths, extras) = extras.split_at(extras.len().min(4));
    let lengths: Vec<_> = lengths.iter().flat_map(|&length| word(length.into())).collect();
    let mut file = b"II*\0\0\0\0\0".to_vec();
    file.extend(0..8 * PAGES as u8);
    let mut append = |bytes: &[u8]| {
        file.extend(bytes);
        file.len() - bytes.len()
    };
    let first_page = [
        (270, 2, description.len(), append(description)),
        (50838, 4, lengths.len() / 4, append(&lengths)),
        (50839, 1, extras.len(), append(extras)),
    ];
    let mut link = 4;
    for page in 0..PAGES {
        let here = word(file.len());
        file[link..link + 4].copy_from_slice(&here);
        let every_page = [(256, 4), (257, 2), (258, 8), (273, 8 + 8 * page), (279, 8)];
        let mut tags = every_page.map(|(code, value)| (code, 4, 1, value)).to_vec();
        tags.extend(first_page.iter().filter(|_| page == 0));
        file.extend(&word(tags.len())[..2]);
        for (code, kind, count, value) in tags {
            file.extend([&word(code)[..2], &word(kind)[..2], &word(count), &word(value)].concat());
        }
        link = file.len();
        file.extend([0; 4]);
    }
    file
}

/// A TIFF of one 4x2 page of this value.
pub fn one_page_tiff(value: u8) -> Vec<u8> {
    let tags: [[u32; 2]; 5] = [[256, 4], [257, 2], [258, 8], [273, 8], [279, 8]];
    let entries = tags.into_iter().flat_map(|[code, value]| [code | 4 << 16, 1, value]);
    let start = [&b"II*\0\x10\0\0\0"[..], &[value; 8], &[5, 0]].concat();
    start.into_iter().chain(entries.chain([0]).flat_map(u32::to_le_bytes)).collect()
}
