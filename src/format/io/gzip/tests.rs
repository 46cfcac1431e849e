//! Writes gzip, and reads our files, those of other tools and damaged ones.

use std::io::{Read, Write};

use fastrand::Rng;
use flate2::{Compress, Compression, FlushCompress, GzBuilder, read::GzDecoder};

use super::{buffer::Buffer, marked::MarkedBlocks, *};

/// 16-bit noise on a slow ramp, as in a scan.
fn scan(length: usize) -> Vec<u8> {
    let mut random = Rng::with_seed(1);
    let sample = |at: usize| ((at / 500 % 900) as u16 + random.u16(..40)).to_le_bytes();
    (0..).flat_map(sample).take(length).collect()
}

/// Stretches of noise of any strength, of runs, and of repeats from near and far.
fn patchwork(random: &mut Rng, length: usize) -> Vec<u8> {
    let mut data = vec![random.u8(..)];
    while data.len() < length {
        let [count, distance] = [(); 2].map(|()| 1 + (random.usize(..1 << 16) >> random.u32(..16)));
        let (distance, most) = (distance.min(data.len()), u8::MAX >> random.u32(..8));
        match random.u8(..3) {
            0 => (0..count).for_each(|_| data.push(data[data.len() - distance])),
            1 => data.extend((0..count).map(|_| random.u32(..).trailing_zeros() as u8)),
            _ => data.extend((0..count).map(|_| random.u8(..=most))),
        }
    }
    data.truncate(length);
    data
}

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

fn ours(data: &[u8], piece: usize) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), 1).unwrap();
    data.chunks(piece).for_each(|piece| writer.write_all(piece).unwrap());
    writer.finish().unwrap()
}

fn theirs(data: &[u8], level: u32) -> Vec<u8> {
    let builder = GzBuilder::new().filename("a.nii").comment("a comment").extra([1; 9]);
    let mut encoder = builder.write(Vec::new(), Compression::new(level));
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn read_all(mut reader: impl Read, piece: usize) -> io::Result<Vec<u8>> {
    let (mut all, mut piece) = (Vec::new(), vec![0; piece]);
    loop {
        match reader.read(&mut piece)? {
            0 => return Ok(all),
            count => all.extend(&piece[..count]),
        }
    }
}

fn inflate(file: &[u8], piece: usize) -> io::Result<Vec<u8>> {
    on_threads(4, || read_all(Reader::new(file), piece))
}

#[track_caller]
fn assert_reads_as(file: &[u8], data: &[u8]) {
    for piece in [1000, 3 * BLOCK + 7] {
        assert!(inflate(file, piece).unwrap() == data, "{piece}");
    }
}

/// Gives a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(7).read(into)
    }
}

#[test]
fn an_output_is_one_member_whatever_the_threads_and_the_writes() {
    let data =
        [scan(9 * BLOCK), vec![0; 8 * BLOCK], patchwork(&mut Rng::with_seed(1), 700_001)].concat();
    let file = on_threads(1, || ours(&data, data.len()));
    for (threads, piece) in [(16, data.len()), (3, 99_999)] {
        assert!(on_threads(threads, || ours(&data, piece)) == file);
    }
    assert!(read_all(GzDecoder::new(&file[..]), BLOCK).unwrap() == data);
    assert_reads_as(&file, &data);
}

#[test]
fn every_whole_block_of_ours_is_inflated_on_its_own() {
    for length in [0, 1, BLOCK - 1, BLOCK, 3 * BLOCK + 1] {
        let data = [scan(length / 2), vec![9; length - length / 2]].concat();
        let file = ours(&data, 5000);
        let mut input = Buffer::new(Trickle(&file[HEADER.len()..]));
        let mut into = vec![0; 4 * BLOCK];
        let count = MarkedBlocks::default().read(&mut input, &mut flate2::Crc::new(), &mut into);
        assert!(into[..count.unwrap()] == data[..length / BLOCK * BLOCK], "{length}");
        assert_reads_as(&file, &data);
    }
}

/// A smooth field of u16 that reaches twice this value.
fn smooth(top: f32) -> Vec<u8> {
    let field = |at: usize| ((at % 512) as f32 / 29.0).sin() * ((at / 512) as f32 / 41.0).cos();
    (0..BLOCK).flat_map(|at| ((top + top * field(at)) as u16).to_le_bytes()).collect()
}

/// Returns our size at level 1, as a multiple of the size that zlib's search for matches gives.
fn size_against_zlib(data: &[u8]) -> f64 {
    let by_zlib: usize = data.chunks(BLOCK).map(|block| theirs(block, 2).len()).sum();
    ours(data, BLOCK).len() as f64 / by_zlib as f64
}

#[test]
fn data_with_many_repeats_comes_out_about_as_small_as_with_zlib() {
    let noise = scan(BLOCK);
    let enlarged =
        (0..BLOCK).flat_map(|at| noise.as_chunks::<2>().0[at / 1152 * 128 + at % 384 / 3]);
    for data in [smooth(2.0), smooth(20.0), smooth(200.0), enlarged.collect()] {
        assert!(size_against_zlib(&data) <= 1.05);
    }
}

#[test]
fn encoding_only_the_runs_of_data_with_few_repeats_costs_at_most_a_tenth() {
    for data in [smooth(2000.0), scan(2 * BLOCK)] {
        assert!(size_against_zlib(&data) <= 1.1);
    }
}

#[test]
fn voxels_that_look_like_a_mark_are_read() {
    let mut data = scan(5 * BLOCK);
    Rng::with_seed(2).fill(&mut data[BLOCK..2 * BLOCK]);
    data[BLOCK + 999..][..MARK.len()].copy_from_slice(&MARK);
    let file = ours(&data, BLOCK);
    assert_eq!(memchr::memmem::find_iter(&file, &MARK).count(), 6);
    assert_reads_as(&file, &data);
}

#[test]
fn marks_after_blocks_that_refer_back_or_differ_in_size_are_read() {
    let data = scan(5 * BLOCK);
    for block in [BLOCK, BLOCK - 2, BLOCK + 2] {
        let mut deflate = Compress::new(Compression::default(), false);
        let mut file = Vec::with_capacity(data.len());
        file.extend(HEADER);
        for block in data.chunks(block) {
            deflate.compress_vec(block, &mut file, FlushCompress::Sync).unwrap();
            file.extend(&MARK[4..]);
        }
        assert_reads_as(&[&file[..], &EMPTY_LAST_BLOCK, &trailer(&crc_of(&data))].concat(), &data);
    }
}

#[test]
fn files_of_other_tools_are_read() {
    let mut data = [scan(1 << 20), patchwork(&mut Rng::with_seed(3), 1 << 20)].concat();
    for level in [0, 1, 2, 6] {
        assert_reads_as(&theirs(&data, level), &data);
    }
    // A long run, and stored blocks that hold gzip data themselves.
    data.splice(500_000..500_000, [vec![0; 7 << 20], theirs(&scan(1 << 20), 6)].concat());
    assert_reads_as(&theirs(&data, 2), &data);
    let inner = theirs(&scan(1 << 20), 6);
    assert_reads_as(&theirs(&inner, 0), &inner);
}

#[test]
fn members_follow_each_other_and_padding_is_ignored() {
    let data = scan(2 * BLOCK);
    let members = [theirs(&data, 2), ours(&data, BLOCK), ours(&data[..9], 9), ours(&data, BLOCK)];
    assert_reads_as(
        &[members.concat(), vec![0; 99]].concat(),
        &[&data, &data, &data[..9], &data].concat(),
    );
}

#[test]
fn damage_gives_an_error_or_the_right_bytes() {
    let (data, mut random) = (scan(3 * BLOCK + 5000), Rng::with_seed(4));
    for file in [ours(&data, BLOCK), theirs(&data, 2)] {
        let marks = memchr::memmem::find_iter(&file, &MARK).flat_map(|at| [at - 1, at + 4, at + 9]);
        let anywhere: Vec<_> = (0..8).map(|_| random.usize(..file.len())).collect();
        for at in marks.chain(anywhere).chain([3, 10, file.len() - 5, file.len() - 1]) {
            let mut flipped = file.clone();
            flipped[at] ^= 1 << random.u32(..8);
            let result = inflate(&flipped, 2 * BLOCK);
            assert!(result.map_or(true, |it| it == data && at < file.len() - 8), "flip at {at}");
            assert!(inflate(&file[..at], 2 * BLOCK).is_err(), "cut at {at}");
        }
    }
}

#[test]
fn swapped_blocks_fail_the_checksum() {
    let mut file = ours(&scan(3 * BLOCK), BLOCK);
    let ends: Vec<_> = memchr::memmem::find_iter(&file, &MARK).map(|at| at + MARK.len()).collect();
    file[ends[0]..ends[2]].rotate_left(ends[1] - ends[0]);
    assert!(inflate(&file, BLOCK).unwrap_err().to_string().contains("checksum"));
}

#[test]
fn the_last_block_is_read_with_its_mark_and_without() {
    let data = scan(2 * BLOCK + 5000);
    let file = ours(&data, BLOCK);
    let (blocks, end) = file.split_at(file.len() - EMPTY_LAST_BLOCK.len() - 8);
    assert!(blocks.ends_with(&MARK));
    assert_reads_as(&file, &data);
    // The first releases ended it with one empty stored block.
    assert_reads_as(&[&blocks[..blocks.len() - 5], end].concat(), &data);
}

#[test]
fn a_failed_write_is_reported() {
    let (data, mut room) = (scan(20 * BLOCK), vec![0; 3 * BLOCK]);
    let mut writer = Writer::new(&mut room[..], 1).unwrap();
    let error = on_threads(16, || writer.write_all(&data)).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WriteZero);
}
