//! How a tile lies in its selector's arrays. The selectors treat y and z differently, so a flat
//! window or a thin tile may be better off with the two swapped.

use crate::{
    backend::cpu::{
        simd::LINE,
        tiles::{Tile, with_halo},
    },
    graph::border::Border,
    plan::OUTSIDE,
    volume::{Extent, X, Y, Z},
};

#[derive(Clone, Copy)]
pub struct TileLayout {
    pub is_swapped: bool,
    /// The next three extents are in the arrays' axes, so y and z may be swapped.
    pub window: Extent,
    pub outputs: Extent,
    pub padded: Extent,
    /// The z of the lone slice in the padded tile, if the windows hold only that slice. The axes
    /// are then swapped.
    lone: Option<usize>,
    /// If a box was reduced to one slice, this tells how often each voxel of that slice counts.
    pub weight: Option<usize>,
}

impl TileLayout {
    /// The straight layout, and the swapped one.
    pub fn both(outputs: Extent, window: Extent) -> [Self; 2] {
        [false, true].map(|is_swapped| {
            let [outputs, window] =
                [outputs, window].map(|it| if is_swapped { swapped(it) } else { it });
            let padded = with_halo(outputs, window);
            Self { is_swapped, window, outputs, padded, lone: None, weight: None }
        })
    }

    pub fn of_lone_slice(
        outputs: Extent,
        window: Extent,
        is_box: bool,
        lone: LoneSlice,
    ) -> Option<Self> {
        let [_, mut layout] = Self::both(outputs, window);
        (layout.padded[Y], layout.lone) = (1, Some(lone.z));
        if is_box {
            (layout.window[Y], layout.weight) = (1, Some(lone.copies));
        }
        (is_box || lone.copies == window[Z]).then_some(layout)
    }

    /// How many rows of the window each row of the arrays stands for.
    pub fn copies(&self) -> usize {
        if self.lone.is_some() { self.window[Y] } else { 1 }
    }

    /// The padded tile's `(y, z)` for a row of the arrays.
    pub fn source(&self, y: usize, z: usize) -> (usize, usize) {
        if self.is_swapped { (z, self.lone.unwrap_or(y)) } else { (y, z) }
    }

    /// Where the padded tile's row `(y, z)` starts among the keys.
    pub fn key_row(&self, y: usize, z: usize) -> usize {
        let (y, z) =
            if self.is_swapped { (if self.lone.is_some() { 0 } else { z }, y) } else { (y, z) };
        (z * self.padded[Y] + y) * self.padded[X]
    }

    /// The place of the tile's row of outputs `(y, z)`.
    pub fn output_row(&self, y: usize, z: usize) -> usize {
        if self.is_swapped { self.places().at(z, y) } else { self.places().at(y, z) }
    }

    pub fn places(&self) -> Places {
        let row = self.outputs[X].next_multiple_of(LINE);
        // The spare line spreads the slices over the cache's sets.
        Places { row, plane: row * self.outputs[Y] + LINE }
    }
}

fn swapped([x, y, z]: Extent) -> Extent {
    [x, z, y]
}

/// Where a tile's outputs lie in its arrays. Rows are whole vectors long.
#[derive(Clone, Copy)]
pub struct Places {
    row: usize,
    pub plane: usize,
}

impl Places {
    pub fn at(self, y: usize, z: usize) -> usize {
        z * self.plane + y * self.row
    }
}

/// The only slice under a tile's windows, as in a 2D image. The border either repeats that slice or
/// adds no voxels.
#[derive(Clone, Copy)]
pub struct LoneSlice {
    /// The slice's position in the padded tile.
    z: usize,
    copies: usize,
}

impl LoneSlice {
    pub fn under(tile: &Tile) -> Option<Self> {
        let (map, step) = (tile.input.maps[Z], tile.input.step);
        let slice = |z: usize| map.source[tile.origin[Z] + z];
        let slices = (0..step.size[Z]).map(slice);
        let copies = slices.clone().filter(|&it| it == slice(step.centre[Z])).count();
        let omitted = slices.filter(|it| step.border == Border::Shrink && *it == OUTSIDE).count();
        (tile.extent[Z] == 1 && copies + omitted == step.size[Z])
            .then_some(Self { z: step.centre[Z], copies })
    }
}
