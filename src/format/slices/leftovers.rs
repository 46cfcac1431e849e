//! Judges the older slices in an output folder, which would be read as part of the new volume.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::decode::open_file;
use crate::{
    error::Result,
    format::{
        entry::{
            Decoding,
            options::{ReadOptions, WriteOptions},
        },
        header::axes::{self, Axis},
        io::{runs::Runs, scratch::ChunkCache},
    },
    volume::{X, Y},
};

/// Returns the files whose names continue `names` without a gap, and that are slices of the same
/// shape. The list ends before any name in `known`, which has the input's other stacks.
pub fn continuing(folder: &Path, names: &[OsString], known: &HashSet<&OsString>) -> Vec<PathBuf> {
    let shape = |path: &Path| {
        let header = open_file(path, &ReadOptions::default()).ok()?.header;
        (header.size(Axis::Z) == 1 && header.series_count == 1)
            .then_some((header.axes, header.sample))
    };
    let Some(older) = names.last().and_then(|last| shape(&folder.join(last))) else {
        return Vec::new();
    };
    let later = later_names(names).into_iter().flatten().map(OsString::from);
    let later = later.take_while(|name| !known.contains(name)).map(|name| folder.join(name));
    later.take_while(|path| shape(path).as_ref() == Some(&older)).collect()
}

/// Whether the file has the size, type and number of `volumes` of the slices that are written.
/// Returns `None` if the file is not a single slice.
pub fn fits(path: &Path, options: &WriteOptions, volumes: usize) -> Option<bool> {
    let header = open_file(path, &ReadOptions::default()).ok()?.header;
    let extent = [options.region[X].len(), options.region[Y].len(), 1];
    let found = (header.extent(), header.sample, header.volumes());
    (header.size(Axis::Z) == 1).then_some(found == (extent, options.sample, volumes))
}

/// Whether two slices hold the same image, however they store it.
pub fn hold_same_image(first: &Path, second: &Path) -> bool {
    const PIECE: u64 = 16 << 20;
    let compare = || -> Result<bool> {
        let open = |path| open_file(path, &ReadOptions::default());
        let mut slices = [open(first)?, open(second)?];
        let [ours, theirs] = slices.each_ref().map(|Decoding { header, .. }| {
            (axes::significant(&header.axes), header.sample, header.spacing, header.scale)
        });
        let length = slices[0].header.data_bytes();
        let mut is_same = ours == theirs;
        for start in (0..length).step_by(PIECE as usize) {
            let mut pieces = [(); 2].map(|()| vec![0; (length - start).min(PIECE) as usize]);
            for (slice, piece) in slices.iter_mut().zip(&mut pieces).filter(|_| is_same) {
                let cache = ChunkCache::new(PIECE as usize, [usize::MAX; 2]);
                slice.decoder.read(Runs::from(start), piece, &cache)?;
            }
            is_same &= pieces[0] == pieces[1];
        }
        Ok(is_same)
    };
    compare().unwrap_or(false)
}

/// Returns the names that would follow `names`, if exactly one number in them counts up.
fn later_names(names: &[OsString]) -> Option<impl Iterator<Item = String>> {
    let runs = |name: &OsString| -> Option<Vec<String>> {
        let bytes = name.to_str()?.as_bytes();
        let runs = bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Some(runs.map(|run| String::from_utf8_lossy(run).into()).collect())
    };
    let mut last = runs(names.last()?)?;
    let before = runs(&names[names.len().saturating_sub(2)])?;
    let counts = |run: &usize| match names.len() {
        // In any other single name, the number may be that of a channel or a specimen.
        1 => *run == 1 && last[0] == "slice_",
        _ => before.get(*run) != Some(&last[*run]),
    };
    let [counter] = (0..last.len()).filter(counts).collect::<Vec<_>>()[..] else { return None };
    let (number, width) = (last[counter].parse::<u64>().ok()?, last[counter].len());
    let step = number.checked_sub(before.get(counter)?.parse().ok()?)?.max(1);
    let numbers = std::iter::successors(Some(number), move |number| number.checked_add(step));
    Some(numbers.skip(1).map(move |number| {
        last[counter] = format!("{number:0width$}");
        last.concat()
    }))
}

#[test]
fn only_the_counting_number_goes_on() {
    let next = |names: &[&str]| {
        later_names(&names.iter().map(Into::into).collect::<Vec<_>>()).and_then(|mut it| it.next())
    };
    assert_eq!(next(&["c1_z008.tif", "c1_z009.tif"]).unwrap(), "c1_z010.tif");
    assert_eq!(next(&["s5_µ2.tif", "s10_µ2.tif"]).unwrap(), "s15_µ2.tif");
    assert_eq!(next(&["slice_0000.tif"]).unwrap(), "slice_0001.tif");
    assert_eq!(next(&["z0_c0.tif"]), None);
    assert_eq!(next(&["ch0.tif"]), None);
    assert_eq!(next(&["a.tif", "b.tif"]), None);
}
