//! Reads and writes the volumes of a series whose time is its last axis. Such volumes share each
//! cache line, so several are copied at once, through a buffer.

use std::ops::Range;

use volfilter::{
    Region,
    internal::{copy_overlap, resize_in_huge_pages},
};

use crate::strided::Strided;

/// These bytes after each volume keep the volumes out of one another's sets of the cache.
const GAP: usize = 9 * 64;

#[derive(Default)]
pub struct Group {
    most_bytes: usize,
    /// The volumes that `buffer` is for.
    volumes: Range<usize>,
    buffer: Vec<u8>,
    /// How many bytes of these volumes were written.
    written: usize,
}

impl Group {
    /// Returns how much of the `offered` memory the buffer will take.
    pub fn reserve(&mut self, array: &Strided, offered: usize) -> usize {
        if !self.is_waiting() {
            self.most_bytes = array.group_of(0, offered).map_or(0, |it| it.len() * array.whole().1);
        }
        self.most_bytes
    }

    /// Whether the buffer holds voxels that the array still lacks.
    pub fn is_waiting(&self) -> bool {
        self.written > 0
    }

    pub fn read(&mut self, array: &Strided, volume: usize, region: &Region, into: &mut [u8]) {
        let Some(volumes) = array.group_of(volume, self.most_bytes) else {
            return array.read(volume, region, into);
        };
        let (whole, bytes) = array.whole();
        if self.volumes != volumes {
            resize_in_huge_pages(&mut self.buffer, volumes.len() * (bytes + GAP));
            array.read_group(&volumes, &mut self.buffer);
            self.volumes = volumes;
        }
        let from = &self.buffer[(volume - self.volumes.start) * (bytes + GAP)..][..bytes];
        copy_overlap(from, &whole, into, region, array.item_bytes);
    }

    /// The voxels reach the array with the last one of their group.
    pub fn write(&mut self, array: &mut Strided, volume: usize, region: &Region, voxels: &[u8]) {
        let Some(volumes) = array.group_of(volume, self.most_bytes) else {
            return array.write(volume, region, voxels);
        };
        let (whole, bytes) = array.whole();
        if self.volumes != volumes {
            assert!(!self.is_waiting(), "the volumes come in order");
            resize_in_huge_pages(&mut self.buffer, volumes.len() * (bytes + GAP));
            self.volumes = volumes;
        }
        let into = &mut self.buffer[(volume - self.volumes.start) * (bytes + GAP)..][..bytes];
        copy_overlap(voxels, region, into, &whole, array.item_bytes);
        self.written += voxels.len();
        if self.written == self.volumes.len() * bytes {
            array.write_group(&self.volumes, &self.buffer);
            self.written = 0;
        }
    }
}
