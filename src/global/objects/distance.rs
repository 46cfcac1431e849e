//! The exact Euclidean distance to the nearest site. The sites are a mask's background, or for a
//! dilation its objects.
//!
//! The sites are held as bits, from which the distance along z follows at once for any plane. The
//! distances along y and x need only that plane, so each plane is computed when it is read.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use super::{
    Analysis, Compact, Found, Slab,
    parabolas::{Offsets, REACH},
    thickness,
    workspace::{Held, Workspace},
};
use crate::{
    backend::cpu::{
        floats::Float,
        simd::{InstructionSet, dispatch},
    },
    error::{Error, Result},
    graph::footprint::BALL_ROUNDING,
    huge_pages::filled,
    message::{JobOption, message},
    volume::{Extent, Region, SampleType, X, Y, Z, copy_overlap, planes_of},
};

/// So many planes share a word of bits.
const GROUP: usize = 32;
/// The distance along z where there is no site.
const FAR: u32 = 1 << 30;
/// The bytes for each voxel of a plane while a group is read from a scratch file, and while planes
/// are computed from it.
pub const GROUP_BYTES: usize = 16;
pub const READING_BYTES: usize = GROUP_BYTES + size_of::<f64>();

#[derive(Clone, Copy)]
pub enum Goal {
    Distance([f64; 3]),
    Thickness([f64; 3]),
    Ball { radii: [f64; 3], dilates: bool, growth: [isize; 3] },
}

/// Each of these has an entry for each voxel of a plane.
struct Group {
    /// A bit for each of the group's planes, which is set at a site.
    sites: Held<u32>,
    /// How far the nearest site lies before the group's first plane, and after its last.
    before: Held<u32>,
    after: Held<u32>,
}

/// The sites of a volume, from which it computes squared distances.
pub struct Field {
    isa: InstructionSet,
    pub extent: Extent,
    groups: Vec<Group>,
    /// The number of the group that was read last, and its arrays that came from a scratch file.
    last: Mutex<Option<(usize, [Vec<u32>; 3])>>,
    /// The squared step along each axis.
    pub weights: [f64; 3],
    /// Greater squares need not be exact, which saves looking further.
    cap: f64,
}

/// The bits of some planes, ready for use.
pub struct LoadedGroup<'a>([&'a [u32]; 3]);

impl Field {
    pub fn has_whole_squares(&self) -> bool {
        self.weights.iter().all(|weight| weight.fract() == 0.0)
    }

    /// Cuts planes into the stretches that lie in one group, and visits each with its group.
    pub fn for_each_group(
        &self,
        planes: Range<usize>,
        mut visit: impl FnMut(Range<usize>, &LoadedGroup) -> Result<()>,
    ) -> Result<()> {
        let mut last = self.take_last();
        for index in planes.start / GROUP..planes.end.div_ceil(GROUP) {
            let Group { sites, before, after } = &self.groups[index];
            let held = [sites, before, after];
            let read = |it: &Held<u32>| match it.in_memory() {
                Some(_) => Ok(Vec::new()),
                None => it.get().map(Vec::from),
            };
            let spilled = match last.take().filter(|it| it.0 == index) {
                Some((_, spilled)) => spilled,
                None => [read(sites)?, read(before)?, read(after)?],
            };
            let own = planes.start.max(index * GROUP)..planes.end.min((index + 1) * GROUP);
            visit(
                own,
                &LoadedGroup([0, 1, 2].map(|it| held[it].in_memory().unwrap_or(&spilled[it]))),
            )?;
            last = Some((index, spilled));
        }
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = last;
        Ok(())
    }

    pub fn take_last(&self) -> Option<(usize, [Vec<u32>; 3])> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Fills a plane with `finish` of its squared distances.
    pub fn compute<F: Float>(
        &self,
        group: &LoadedGroup,
        z: usize,
        plane: &mut [F],
        finish: impl Fn(F) -> F + Sync,
    ) {
        let (bit, [sites, before, after]) = ((z % GROUP) as u32, &group.0);
        let (weight, cap) = (F::cast(self.weights[Z]), F::cast(self.cap));
        dispatch!(self.isa, _ => {
            let voxels = plane.iter_mut().zip(&**sites).zip(before.iter().zip(&**after));
            for ((square, &sites), (&before, &after)) in voxels {
                let (earlier, later) = (sites << (31 - bit), sites >> bit);
                let back = if earlier == 0 { before + bit } else { earlier.leading_zeros() };
                let on = if later == 0 { after + (31 - bit) } else { later.trailing_zeros() };
                let (is_far, steps) = (back.min(on) >= FAR, F::cast(back.min(on) as i32));
                let exact = steps * steps * weight;
                *square = if is_far | (exact > cap) { cap } else { exact };
            }
        });
        Offsets::new(self.weights[Y], self.extent[Y], REACH[Y]).along_y(self.isa, plane);
        Offsets::new(self.weights[X], self.extent[X], REACH[X]).along_x(self.isa, plane, finish);
    }

    /// Computes the planes of a region within `memory`, and gives each to `put` with its part of
    /// `into`. Without a `put`, the planes are computed in `into` itself.
    fn read<F: Float>(
        &self,
        (planes, into, memory): (Range<usize>, &mut [u8], usize),
        finish: impl Fn(F) -> F + Sync,
        put: Option<impl Fn(usize, &[F], &mut [u8]) + Sync>,
    ) -> Result<()> {
        let (area, bytes) = (self.extent[X] * self.extent[Y], into.len() / planes.len());
        let at_once = (memory / area).saturating_sub(GROUP_BYTES) / size_of::<F>();
        self.for_each_group(planes.clone(), |own, group| {
            let into = &mut into[(own.start - planes.start) * bytes..][..own.len() * bytes];
            let least = if put.is_some() {
                own.len().div_ceil(at_once.clamp(1, rayon::current_num_threads()))
            } else {
                1
            };
            let parts = into.par_chunks_mut(least * bytes).enumerate();
            parts.for_each(|(part, into)| {
                let mut plane = filled(F::zero(), if put.is_some() { area } else { 0 });
                for (z, into) in (own.start + part * least..).zip(into.chunks_mut(bytes)) {
                    match &put {
                        None => self.compute(group, z, cast_slice_mut(into), &finish),
                        Some(put) => {
                            self.compute(group, z, &mut plane, &finish);
                            put(z, &plane, into);
                        }
                    }
                }
            });
            Ok(())
        })
    }
}

/// Collects the sites of a mask.
pub struct Distance {
    goal: Goal,
    /// So many voxels of background surround the mask.
    margin: Extent,
    extent: Extent,
    /// The finished groups, with their sites and the distances before them.
    groups: Vec<[Held<u32>; 2]>,
    /// The same for the group that is being filled.
    sites: Vec<u32>,
    before: Vec<u32>,
    has_sites: bool,
    /// The bits that any voxel inside the mask has, and those that all have.
    inside: [u8; 2],
}

impl Distance {
    pub fn new(work: &Workspace, goal: Goal) -> Result<Self> {
        let margin = match goal {
            Goal::Ball { growth, .. } => growth.map(|it| it.max(0) as usize),
            _ => [0; 3],
        };
        let extent = [X, Y, Z].map(|axis| work.extent[axis] + 2 * margin[axis]);
        let area = extent[X] * extent[Y];
        work.need(area * READING_BYTES, "the planes of a distance")?;
        let (sites, before, groups) = (filled(0, area), filled(FAR, area), Vec::new());
        Ok(Self {
            goal,
            margin,
            extent,
            groups,
            sites,
            before,
            has_sites: false,
            inside: [0, u8::MAX],
        })
    }

    /// Closes groups until the plane `z` lies in the one that is being filled.
    fn advance_to(&mut self, work: &Workspace, z: usize) -> Result<()> {
        while self.groups.len() < z / GROUP {
            self.groups.push([work.hold(&self.sites)?, work.hold(&self.before)?]);
            self.has_sites = self.has_sites || self.sites.iter().any(|it| *it != 0);
            pass_over(work.isa, &mut self.before, &self.sites, u32::leading_zeros);
            self.sites.fill(0);
        }
        Ok(())
    }

    fn into_field(
        mut self,
        work: &Workspace,
        weights: [f64; 3],
        cap: f64,
    ) -> Result<(Field, bool)> {
        self.advance_to(work, self.extent[Z].next_multiple_of(GROUP))?;
        let (mut after, mut groups) = (self.before, Vec::new());
        after.fill(FAR);
        for [sites, before] in self.groups.into_iter().rev() {
            let own = work.check().and(work.hold(&after))?;
            pass_over(work.isa, &mut after, &sites.get()?, u32::trailing_zeros);
            groups.push(Group { sites, before, after: own });
        }
        groups.reverse();
        let last = Mutex::default();
        Ok((
            Field { isa: work.isa, extent: self.extent, groups, last, weights, cap },
            self.has_sites,
        ))
    }
}

/// Moves the distances to the nearest site past a group. `gap` counts the planes between the
/// group's far end and its nearest site.
fn pass_over(isa: InstructionSet, distances: &mut [u32], sites: &[u32], gap: impl Fn(u32) -> u32) {
    dispatch!(isa, _ => for (distance, &sites) in distances.iter_mut().zip(sites) {
        *distance = if sites == 0 { (*distance + GROUP as u32).min(FAR) } else { gap(sites) + 1 };
    })
}

impl Analysis for Distance {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        let (margin, [width, height, _]) = (self.margin, work.extent);
        let takes_inside = matches!(self.goal, Goal::Ball { dilates: true, .. });
        let mut start = slab.planes.start;
        while start < slab.planes.end {
            self.advance_to(work, start + margin[Z])?;
            let end = ((self.groups.len() + 1) * GROUP - margin[Z]).min(slab.planes.end);
            let rows = self.sites.par_chunks_mut(self.extent[X]).skip(margin[Y]).take(height);
            let seen = rows.enumerate().with_min_len(16).map(|(y, sites)| dispatch!(work.isa, _ => {
                let [mut any, mut all] = [0, u8::MAX];
                for z in start..end {
                    let (bit, row) = (1 << ((z + margin[Z]) % GROUP), &slab.plane(z)[y * width..][..width]);
                    for (sites, &voxel) in sites[margin[X]..].iter_mut().zip(row) {
                        *sites |= if (voxel != 0) == takes_inside { bit } else { 0 };
                        (any, all) = (any | voxel, all & if voxel == 0 { u8::MAX } else { voxel });
                    }
                }
                [any, all]
            }));
            self.inside = seen.reduce(|| self.inside, |a, b| [a[0] | b[0], a[1] & b[1]]);
            start = end;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let (goal, [value, common], memory) = (self.goal, self.inside, work.budget.reading);
        Ok(Found::Volume(match goal {
            Goal::Distance(steps) | Goal::Thickness(steps) => {
                // With equal steps the squares are whole numbers, which floats hold exactly.
                let unit = steps.into_iter().fold(f64::INFINITY, f64::min);
                let (field, has_sites) =
                    self.into_field(work, steps.map(|it| (it / unit).powi(2)), f64::INFINITY)?;
                if !has_sites {
                    return Err(Error::data(
                        "no voxel is background, so there is no distance to it; make a mask with threshold first",
                    ));
                }
                match goal {
                    Goal::Distance(_) => {
                        Box::new(Distances { field, unit, sample: work.output, memory })
                    }
                    _ => thickness::of(&field, unit, work)?,
                }
            }
            Goal::Ball { radii, dilates, growth } => {
                if value != 0 && value != common {
                    let problem = "the mask has several values inside it; give ";
                    let (option, other) = (
                        JobOption::Values.set_to("intensity"),
                        " to keep them, or threshold it first",
                    );
                    return Err(Error::data(message!(problem, option, other)));
                }
                // An axis along which the ball is flat gets a weight that no offset can afford.
                let greatest = radii.into_iter().fold(1.0, f64::max);
                let limit = greatest * greatest * (1.0 + BALL_ROUNDING);
                let weights = radii.map(|it| (greatest / it).powi(2).min(2.0 * limit.ceil()));
                let field = self.into_field(work, weights, limit.floor() + 1.0)?.0;
                let [near, far] = if dilates { [value, 0] } else { [0, value] };
                let corner = growth.map(|it| (-it).max(0) as usize);
                Box::new(Ball { field, limit, near, far, corner, memory })
            }
        }))
    }
}

struct Distances {
    field: Field,
    unit: f64,
    sample: SampleType,
    memory: usize,
}

impl Distances {
    fn read_as<F: Float>(&self, region: &Region, into: &mut [u8]) -> Result<()> {
        let (extent, unit) = (self.field.extent, F::cast(self.unit));
        let put = |z: usize, plane: &[F], into: &mut [u8]| {
            let part = [region[X].clone(), region[Y].clone(), z..z + 1];
            copy_overlap(plane, &planes_of(extent, z..z + 1), cast_slice_mut(into), &part, 1);
        };
        let is_part = *region != planes_of(extent, region[Z].clone());
        let finish = |square: F| num_traits::Float::sqrt(square) * unit;
        self.field.read((region[Z].clone(), into, self.memory), finish, is_part.then_some(put))
    }
}

impl Compact for Distances {
    fn drop_buffers(&self) {
        self.field.take_last();
    }

    fn read(&self, region: &Region, into: &mut [u8]) -> Result<()> {
        match self.sample {
            SampleType::F32 => self.read_as::<f32>(region, into),
            _ => self.read_as::<f64>(region, into),
        }
    }
}

/// A mask that is `near` within a ball around each site, and else `far`.
struct Ball {
    field: Field,
    /// The greatest squared distance within the ball.
    limit: f64,
    near: u8,
    far: u8,
    /// The voxel of the field at which the result starts.
    corner: Extent,
    memory: usize,
}

impl Ball {
    fn read_as<F: Float>(&self, region: &Region, limit: F, into: &mut [u8]) -> Result<()> {
        let [x, y, z] = [X, Y, Z]
            .map(|it| region[it].start + self.corner[it]..region[it].end + self.corner[it]);
        let (near, far) = (self.near, self.far);
        let put = |_, plane: &[F], into: &mut [u8]| {
            dispatch!(self.field.isa, _ => {
                for (row, y) in into.chunks_mut(x.len()).zip(y.clone()) {
                    for (voxel, &square) in row.iter_mut().zip(&plane[y * self.field.extent[X] + x.start..]) {
                        *voxel = if square <= limit { near } else { far };
                    }
                }
            })
        };
        self.field.read((z, into, self.memory), |square| square, Some(put))
    }
}

impl Compact for Ball {
    fn drop_buffers(&self) {
        self.field.take_last();
    }

    fn read(&self, region: &Region, into: &mut [u8]) -> Result<()> {
        match self.field.has_whole_squares() {
            true => self.read_as(region, self.limit.floor() as f32, into),
            false => self.read_as(region, self.limit, into),
        }
    }
}
