//! One volume of bytes with its axes flipped and permuted.

use std::fs::File;

use super::transpose::{Move, transpose};
use crate::{
    error::Result,
    format::io::{
        codec::{Positioned, scratch_file},
        fault::InFile,
    },
    volume::{Extent, Region, Reorientation, Source, X, Y, Z, planes_of},
};

pub struct Reoriented {
    source: Box<dyn Source>,
    stored: Extent,
    way: Reorientation,
    /// The permuted volume, made at the first read unless planes can be flipped as they come.
    copy: Option<File>,
}

impl Reoriented {
    pub fn new(source: Box<dyn Source>, stored: Extent, way: Reorientation) -> Self {
        Self { source, stored, way, copy: None }
    }

    fn is_permuted(&self) -> bool {
        self.way.from != Reorientation::NONE.from
    }

    fn copy_to_scratch(&mut self) -> Result<File> {
        let (folder, stored) = (std::env::temp_dir(), self.stored);
        let file = scratch_file(&folder)?;
        let mut plane = vec![0; stored[X] * stored[Y]];
        for z in 0..stored[Z] {
            self.source.read(0, &planes_of(stored, z..z + 1), &mut plane)?;
            file.put_at((z * plane.len()) as u64, &plane).in_file(&folder)?;
        }
        if !self.is_permuted() {
            return Ok(file);
        }
        let extent = self.way.extent(stored);
        let stride = |extent: Extent, axis: usize| extent[..axis].iter().product::<usize>() as u64;
        let moves = (0..3).filter(|&axis| extent[axis] > 1).map(|axis| Move {
            size: extent[axis],
            from: stride(stored, self.way.from[axis]),
            to: stride(extent, axis),
        });
        let permuted = scratch_file(&folder)?;
        transpose(&file, &permuted, &moves.collect::<Vec<_>>(), 1).in_file(&folder)?;
        Ok(permuted)
    }
}

impl Source for Reoriented {
    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = region[Z].clone();
        let ([width, height, depth], flips) = (self.way.extent(self.stored), self.way.flips);
        if self.copy.is_none() && (self.is_permuted() || flips[Z]) {
            self.copy = Some(self.copy_to_scratch()?);
        }
        for (z, plane) in planes.zip(into.chunks_mut(width * height)) {
            let z = if flips[Z] { depth - 1 - z } else { z };
            match &self.copy {
                Some(file) => {
                    file.fill_at((z * plane.len()) as u64, plane).in_file(&std::env::temp_dir())?
                }
                None => self.source.read(0, &planes_of(self.stored, z..z + 1), plane)?,
            }
            // Reversing a plane flips both of its axes.
            if flips[Y] {
                plane.reverse();
            }
            if flips[X] != flips[Y] {
                plane.chunks_mut(width).for_each(<[u8]>::reverse);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
