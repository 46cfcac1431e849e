//! A volume that one pass writes and later passes read. It never outlives the process.

use std::path::Path;

use rayon::prelude::*;

use super::Stored;
use crate::{
    backend::staging::copy_in_parallel,
    error::Result,
    format::{Layout, Runs, ScratchArray},
    graph::whole::Shape,
    plan::within,
    volume::{Extent, Region, Sink, Source, X, extent_of, whole},
};

/// One region of some volumes, held in memory or in a file without a name. A mask takes one bit for
/// each voxel.
pub struct Temporary {
    array: ScratchArray,
    layout: Layout,
    region: Region,
    is_packed: bool,
    /// The size of each volume, if it is held whole and unpacked.
    plain_bytes: Option<usize>,
    /// The place of each of the job's volumes in the array.
    places: Vec<usize>,
}

fn stored_extent(shape: &Shape, region: &Region) -> Extent {
    let [x, y, z] = extent_of(region);
    [if shape.is_binary { x.div_ceil(8) } else { x }, y, z]
}

impl Temporary {
    pub fn bytes(shape: &Shape, region: &Region, volumes: usize) -> u64 {
        let sizes = stored_extent(shape, region).into_iter().chain([volumes, shape.sample.bytes()]);
        sizes.fold(1, |bytes: u64, size| bytes.saturating_mul(size as u64))
    }

    /// Makes a file in `folder`, or uses memory if there is no folder.
    pub fn new(
        shape: &Shape,
        volumes: usize,
        region: &Region,
        places: Vec<usize>,
        folder: Option<&Path>,
    ) -> Result<Self> {
        let bytes = Self::bytes(shape, region, volumes);
        let array = match folder {
            Some(folder) => ScratchArray::file_of_length(folder, bytes)?,
            None => ScratchArray::Memory(vec![0; bytes as usize]),
        };
        let sizes = stored_extent(shape, region).into_iter().chain([volumes]).collect();
        let layout = Layout::streamed(sizes, shape.sample.bytes());
        let (is_packed, is_whole) = (shape.is_binary, *region == whole(shape.extent));
        let plain_bytes = (is_whole && !is_packed).then(|| bytes as usize / volumes);
        Ok(Self { array, layout, region: region.clone(), is_packed, plain_bytes, places })
    }

    /// Reads the bytes that hold the bits of a region. Also returns the region of those bytes.
    fn packed(&self, place: usize, region: &Region) -> Result<(Vec<u8>, Region)> {
        let [x, y, z] = region.clone();
        let mut bits = vec![0; (x.end.div_ceil(8) - x.start / 8) * y.len() * z.len()];
        let region = [x.start / 8..x.end.div_ceil(8), y, z];
        self.array.read(&self.layout.runs_of(place, &region), &mut bits)?;
        Ok((bits, region))
    }

    fn put(&mut self, place: usize, region: &Region, bytes: &[u8]) -> Result<()> {
        let runs = self.layout.runs_of(place, region);
        match (&mut self.array, runs.unbroken_start()) {
            // The first write to a page is slow, so several threads share the copy.
            (ScratchArray::Memory(held), Some(start)) => {
                copy_in_parallel(bytes, &mut held[start as usize..][..bytes.len()]);
                Ok(())
            }
            (array, _) => array.write(&runs, bytes),
        }
    }
}

impl Stored for Temporary {
    fn move_to(&mut self, folder: &Path) -> Result<()> {
        if let ScratchArray::Memory(held) = &self.array {
            let mut file = ScratchArray::file(folder)?;
            file.write(&Runs::from(0), held)?;
            self.array = file;
        }
        Ok(())
    }
}

impl Sink for Temporary {
    fn write(&mut self, place: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        if !self.is_packed {
            return self.put(place, region, voxels);
        }
        // Bands that lie side by side may share a byte.
        let (mut bits, packed) = self.packed(place, region)?;
        let (skipped, rows) = (region[X].start % 8, voxels.par_chunks(region[X].len()));
        bits.par_chunks_mut(packed[X].len()).zip(rows).for_each(|(bits, row)| {
            let (head, rest) = row.split_at(((8 - skipped) % 8).min(row.len()));
            let byte = |flags: &[u8]| flags.iter().rfold(0, |byte, flag| byte << 1 | flag);
            bits[0] |= byte(head) << skipped;
            let later = &mut bits[usize::from(skipped > 0)..];
            later.iter_mut().zip(rest.chunks(8)).for_each(|(bits, flags)| *bits |= byte(flags));
        });
        self.put(place, &packed, &bits)
    }
}

impl Source for Temporary {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        let ScratchArray::Memory(held) = &self.array else { return None };
        let bytes = self.plain_bytes?;
        Some(&held[self.places[volume] * bytes..][..bytes])
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let (place, region) = (self.places[volume], within(region, &self.region));
        if !self.is_packed {
            return self.array.read(&self.layout.runs_of(place, &region), into);
        }
        let (bits, packed) = self.packed(place, &region)?;
        let rows = into.par_chunks_mut(region[X].len());
        rows.zip(bits.par_chunks(packed[X].len())).for_each(|(row, bits)| {
            for (at, flag) in (region[X].start % 8..).zip(row) {
                *flag = bits[at / 8] >> (at % 8) & 1;
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{plan::spans, volume::SampleType};

    #[test]
    fn any_box_reads_back_what_bands_wrote() {
        let (mut rng, folder) = (fastrand::Rng::with_seed(3), tempfile::tempdir().unwrap());
        for round in 0..40 {
            let (is_binary, on_disk) = (round % 2 == 0, round % 4 < 2);
            let region = [3..rng.usize(4..40), 1..5, 2..5];
            let [width, height, depth] = extent_of(&region);
            let shape =
                Shape { sample: SampleType::U8, extent: [40; 3], has_time: true, is_binary };
            let folder = on_disk.then(|| folder.path());
            let mut stored = Temporary::new(&shape, 2, &region, vec![1, 0], folder).unwrap();
            let voxels = |place: usize, [xs, ys, zs]: Region| {
                let rows = zs.flat_map(|z| ys.clone().map(move |y| (y, z)));
                let all =
                    rows.flat_map(|(y, z)| xs.clone().map(move |x| x * x / 3 + y * 5 + z + place));
                Vec::from_iter(all.map(|it| (it % if is_binary { 2 } else { 251 }) as u8))
            };
            for (place, xs) in
                (0..2).flat_map(|it| spans(0..width, 1 + round / 3).map(move |xs| (it, xs)))
            {
                let band = [xs, 0..height, 0..depth];
                stored.write(place, &band, &voxels(place, band.clone())).unwrap();
            }
            let start = rng.usize(0..width);
            let end = rng.usize(start + 1..=width);
            let mut read = vec![9; (end - start) * 2 * 2];
            stored.read(0, &[start + 3..end + 3, 2..4, 3..5], &mut read).unwrap();
            assert_eq!(read, voxels(1, [start..end, 1..3, 1..3]));
        }
    }
}
