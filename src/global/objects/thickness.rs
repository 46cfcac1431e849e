//! The local thickness: for each voxel, the diameter of the largest open ball in the objects that
//! holds it.
//!
//! The distance gives the ball around each voxel. Those that a neighbour's ball holds are dropped,
//! and the others are painted. A maximum does not depend on the order of painting.

use std::{collections::VecDeque, ops::Range};

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use ndarray::{ArrayViewMut3, Axis};
use rayon::prelude::*;

use super::{
    Compact,
    distance::{Field, GROUP_BYTES},
    workspace::{Held, Workspace},
};
use crate::{
    backend::cpu::{floats::Float, simd::dispatch},
    error::Result,
    huge_pages::filled,
    plan::spans,
    volume::{Extent, Region, X, Y, Z, copy_overlap, planes_of},
};

/// A ball is open, so it holds the voxels whose squared distance is under this share of its own.
/// The margin is far above the rounding of the squares.
const OPEN: f64 = 1.0 - 2e-9;
/// The side of the boxes in which each voxel is tested against each ball.
const LEAF: usize = 8;
/// The planes that are painted together.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ball {
    /// Its squared radius.
    square: f64,
    centre: [u32; 3],
    unused: u32,
}

/// Tells how large a neighbour's ball must be to hold all voxels of a ball.
#[derive(Default)]
struct Cover {
    /// It knows the balls up to this squared radius, in bins of equal width.
    limit: f64,
    bins_per_square: f64,
    /// The squared distance of the farthest voxel from each neighbour. The bits 1, 2 and 4 of the
    /// inner index tell along which axes the neighbour differs.
    farthest: Vec<[f64; 8]>,
}

impl Cover {
    fn up_to(limit: f64, field: &Field) -> Self {
        let bins_per_square = (32768.0 / limit).min(8.0);
        let mut farthest = vec![[0.0_f64; 8]; (limit * bins_per_square) as usize + 1];
        let square = |axis: usize, offset: usize| field.weights[axis] * (offset * offset) as f64;
        let offsets = |axis: usize, used: f64| {
            (0..field.extent[axis]).take_while(move |&it| used + square(axis, it) <= limit)
        };
        for z in offsets(Z, 0.0) {
            for y in offsets(Y, square(Z, z)) {
                let rest = [0, 1, 2, 3].map(|it| square(Z, z + it / 2) + square(Y, y + it % 2));
                for x in offsets(X, rest[0]) {
                    let bin = &mut farthest[((rest[0] + square(X, x)) * bins_per_square) as usize];
                    *bin =
                        std::array::from_fn(|it| bin[it].max(rest[it / 2] + square(X, x + it % 2)));
                }
            }
        }
        for bin in 1..farthest.len() {
            farthest[bin] = std::array::from_fn(|it| farthest[bin][it].max(farthest[bin - 1][it]));
        }
        Self { limit, bins_per_square, farthest }
    }

    /// Lists the balls of a plane that no neighbour's ball holds. `planes` are the squared distances
    /// below, in and above it; past a face they are empty.
    fn largest_balls(&self, planes: [&[f64]; 3], width: usize, z: usize) -> Vec<Ball> {
        let (mut balls, height) = (Vec::new(), planes[1].len() / width);
        for (y, row) in planes[1].chunks(width).enumerate() {
            let mut around = Vec::with_capacity(9);
            for (dz, plane) in [1, 0, 2].map(|it| (usize::from(it != 1), planes[it])) {
                for other in [y, y.wrapping_sub(1), y + 1]
                    .into_iter()
                    .filter(|it| *it < height && !plane.is_empty())
                {
                    around.push((
                        4 * dz + 2 * usize::from(other != y),
                        &plane[other * width..][..width],
                    ));
                }
            }
            for (x, &square) in row.iter().enumerate().filter(|it| *it.1 > 0.0) {
                let farthest = &self.farthest[(square * OPEN * self.bins_per_square) as usize];
                let holds =
                    |other: f64, kind: usize| (other > square) & (other * OPEN > farthest[kind]);
                let (left, right) = (x.saturating_sub(1), (x + 1).min(width - 1));
                let is_held = |&(kind, row): &(usize, &[f64])| {
                    holds(row[x], kind) | holds(row[left], kind + 1) | holds(row[right], kind + 1)
                };
                if !around.iter().any(is_held) {
                    balls.push(Ball { square, centre: [x, y, z].map(|it| it as u32), unused: 0 });
                }
            }
        }
        balls
    }
}

/// Returns the balls of each plane, with the greatest of their squared radii.
fn find_balls(field: &Field, work: &Workspace) -> Result<Vec<(Held<Ball>, f64)>> {
    let ([width, _, depth], area) = (field.extent, work.area());
    // A plane in work has its squares, and about as many bytes of balls.
    let each = 2 * size_of::<f64>() * area;
    let at_once = 1 + work.need(GROUP_BYTES * area + 2 * each, "the planes of a thickness")? / each;
    let (mut cover, mut found) = (Cover::default(), Vec::new());
    // These are the planes from the one below the first that has no balls yet.
    let mut planes = VecDeque::from([Vec::new()]);
    field.for_each_group(0..depth, |own, group| {
        for batch in spans(own, at_once.min(2 * rayon::current_num_threads())) {
            work.check()?;
            let compute = |z| {
                let mut plane = filled(0.0, area);
                field.compute(group, z, &mut plane, |square| square);
                (plane.iter().copied().fold(1.0, f64::max), plane)
            };
            let (greatest, new): (Vec<f64>, Vec<_>) =
                batch.clone().into_par_iter().map(compute).unzip();
            planes.extend(new.into_iter().chain((batch.end == depth).then(Vec::new)));
            let greatest = greatest.into_iter().fold(0.0, f64::max);
            if greatest > cover.limit {
                cover = Cover::up_to(1.5 * greatest, field);
            }
            let (first, ready) = (found.len(), planes.len() - 2);
            let of_plane = |at: usize| {
                let balls = cover.largest_balls(
                    [0, 1, 2].map(|it| &planes[at + it][..]),
                    width,
                    first + at,
                );
                Ok((work.hold(&balls)?, balls.iter().map(|it| it.square).fold(0.0, f64::max)))
            };
            found.extend((0..ready).into_par_iter().map(of_plane).collect::<Result<Vec<_>>>()?);
            planes.drain(..ready);
        }
        Ok(())
    })?;
    field.take_last();
    Ok(found)
}

struct Painter<'a> {
    work: &'a Workspace<'a>,
    weights: [f64; 3],
    unit: f64,
    /// All squares that matter are whole numbers which f32 holds.
    is_whole: bool,
}

impl Painter<'_> {
    fn diameter(&self, square: f64) -> f32 {
        (2.0 * self.unit * square.sqrt()) as f32
    }

    /// Raises `floor` to the largest ball that holds all of a box, and lists the larger balls that
    /// hold a part of it.
    fn reaching(
        &self,
        middle: [f64; 3],
        half: [f64; 3],
        balls: &[Ball],
        floor: f64,
    ) -> (Vec<Ball>, f64) {
        const AT_ONCE: usize = 32;
        dispatch!(self.work.isa, _ => {
            let (mut near, mut floor, weights) = (Vec::with_capacity(balls.len()), floor, self.weights);
            for balls in balls.chunks(AT_ONCE) {
                let (mut reaches, mut holds) = (0_u32, 0_u64);
                for (index, ball) in balls.iter().enumerate() {
                    let [mut nearest, mut farthest] = [0.0; 2];
                    for axis in [X, Y, Z] {
                        let offset = (f64::from(ball.centre[axis] as i32) - middle[axis]).abs();
                        let gap = if offset > half[axis] { offset - half[axis] } else { 0.0 };
                        nearest += weights[axis] * gap * gap;
                        farthest += weights[axis] * (offset + half[axis]).powi(2);
                    }
                    reaches |= u32::from((nearest < ball.square * OPEN) & (ball.square > floor)) << index;
                    // The bits of squares sort as the squares do, and let the loop use vectors.
                    holds = holds.max(if farthest < ball.square * OPEN { ball.square.to_bits() } else { 0 });
                }
                floor = floor.max(f64::from_bits(holds));
                while reaches != 0 {
                    near.push(balls[reaches.trailing_zeros() as usize]);
                    reaches &= reaches - 1;
                }
            }
            near.retain(|ball| ball.square > floor);
            (near, floor)
        })
    }

    /// Raises a box to the diameters of the balls that hold its voxels. A ball of the squared radius
    /// `floor` is known to hold them all.
    fn paint(&self, mut voxels: ArrayViewMut3<f32>, corner: Extent, balls: &[Ball], floor: f64) {
        let size = [X, Y, Z].map(|axis| voxels.shape()[2 - axis]);
        let half = size.map(|it| 0.5 * (it - 1) as f64);
        let middle = [X, Y, Z].map(|axis| corner[axis] as f64 + half[axis]);
        let (near, floor) = self.reaching(middle, half, balls, floor);
        let cut = [X, Y, Z].into_iter().filter(|&axis| size[axis] > LEAF);
        match cut.max_by(|&a, &b| {
            (self.weights[a] * half[a].powi(2)).total_cmp(&(self.weights[b] * half[b].powi(2)))
        }) {
            _ if near.is_empty() => {
                let diameter = self.diameter(floor);
                voxels.mapv_inplace(|it| it.max(diameter));
            }
            None => match (self.is_whole, size[Z]) {
                (true, 1) => self.paint_leaf::<f32, 1>(voxels, corner, &near, floor),
                (true, _) => self.paint_leaf::<f32, LEAF>(voxels, corner, &near, floor),
                (false, 1) => self.paint_leaf::<f64, 1>(voxels, corner, &near, floor),
                (false, _) => self.paint_leaf::<f64, LEAF>(voxels, corner, &near, floor),
            },
            Some(_) if voxels.len() > 1 << 15 && (self.work.should_stop)() => {}
            Some(axis) => {
                let (at, mut next) = ((size[axis] / 2).next_multiple_of(LEAF), corner);
                next[axis] += at;
                let (first, second) = voxels.split_at(Axis(2 - axis), at);
                let halves = [(first, corner), (second, next)];
                let paint = |(half, corner)| self.paint(half, corner, &near, floor);
                if near.len() > 500 {
                    halves.into_par_iter().for_each(paint)
                } else {
                    halves.into_iter().for_each(paint)
                }
            }
        }
    }

    fn paint_leaf<F: Float, const PLANES: usize>(
        &self,
        mut voxels: ArrayViewMut3<f32>,
        corner: Extent,
        balls: &[Ball],
        floor: f64,
    ) {
        let mut diameters = [[0.0; LEAF * LEAF]; PLANES];
        let weights = self.weights.map(F::cast);
        // These are the x and the y of each voxel of a plane.
        let places: [[F; LEAF * LEAF]; 2] = [
            std::array::from_fn(|at| F::cast((at % LEAF) as u32)),
            std::array::from_fn(|at| F::cast((at / LEAF) as u32)),
        ];
        dispatch!(self.work.isa, _ => {
            let mut squares = [[F::cast(floor); LEAF * LEAF]; PLANES];
            for ball in balls {
                let [x, y, z] = [X, Y, Z].map(|axis| F::cast(corner[axis] as i32 - ball.centre[axis] as i32));
                let mut in_plane = [F::zero(); LEAF * LEAF];
                for (at, square) in in_plane.iter_mut().enumerate() {
                    let (x, y) = (x + places[X][at], y + places[Y][at]);
                    *square = weights[X] * x * x + weights[Y] * y * y;
                }
                let own = F::cast(ball.square);
                let limit = if self.is_whole { own } else { F::cast(ball.square * OPEN) };
                for (plane, &step) in squares.iter_mut().zip(&places[X]) {
                    let left = limit - weights[Z] * (z + step) * (z + step);
                    for (best, &square) in plane.iter_mut().zip(&in_plane) {
                        let own = if square < left { own } else { F::zero() };
                        *best = if own > *best { own } else { *best };
                    }
                }
            }
            for (diameter, &square) in diameters.as_flattened_mut().iter_mut().zip(squares.as_flattened()) {
                *diameter = self.diameter(square.into());
            }
        });
        for (mut plane, diameters) in voxels.outer_iter_mut().zip(&diameters) {
            for (mut row, diameters) in plane.outer_iter_mut().zip(diameters.chunks(LEAF)) {
                row.iter_mut().zip(diameters).for_each(|(voxel, it)| *voxel = voxel.max(*it));
            }
        }
    }
}

/// Paints the planes that will be read. `unit` is the step whose weight is 1.
pub fn of(field: &Field, unit: f64, work: &Workspace) -> Result<Box<dyn Compact>> {
    let (balls, [width, height, _]) = (find_balls(field, work)?, field.extent);
    let is_whole = field.has_whole_squares() && balls.iter().all(|it| it.1 < f64::from(1 << 23));
    let painter = Painter { work, weights: field.weights, unit, is_whole };
    // Half of the memory is for planes. The lists of balls of all boxes in work share the rest.
    let depth = (work.budget.work / 2 / (size_of::<f32>() * work.area())).clamp(1, DEPTH);
    let depth = if depth > LEAF { depth - depth % LEAF } else { depth };
    let most_balls = work.budget.work / 16 / size_of::<Ball>();
    let mut planes = Vec::new();
    for slab in spans(work.wanted.clone(), depth) {
        let (mut voxels, mut near) = (filled(0.0, slab.len() * work.area()), Vec::new());
        let mut paint = |near: &mut Vec<Ball>| {
            let view = ArrayViewMut3::from_shape((slab.len(), height, width), &mut voxels[..]);
            painter.paint(view.expect("it holds the slab"), [0, 0, slab.start], near, 0.0);
            near.clear();
            work.check()
        };
        for (z, (balls, greatest)) in balls.iter().enumerate() {
            let gap =
                field.weights[Z] * (z.abs_diff(z.clamp(slab.start, slab.end - 1)) as f64).powi(2);
            if gap < *greatest {
                near.extend(balls.get()?.iter().filter(|ball| gap < ball.square));
            }
            if near.len() >= most_balls {
                paint(&mut near)?;
            }
        }
        paint(&mut near)?;
        planes.extend(
            voxels.par_chunks(work.area()).map(|it| work.hold(it)).collect::<Result<Vec<_>>>()?,
        );
    }
    Ok(Box::new(Thickness { extent: field.extent, wanted: work.wanted.clone(), planes }))
}

struct Thickness {
    extent: Extent,
    wanted: Range<usize>,
    planes: Vec<Held<f32>>,
}

impl Compact for Thickness {
    fn read(&self, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = into.par_chunks_mut(into.len() / region[Z].len()).zip(region[Z].clone());
        planes.try_for_each(|(into, z)| {
            let plane = self.planes[z - self.wanted.start].get()?;
            let part = [region[X].clone(), region[Y].clone(), z..z + 1];
            copy_overlap(&plane, &planes_of(self.extent, z..z + 1), cast_slice_mut(into), &part, 1);
            Ok(())
        })
    }
}
