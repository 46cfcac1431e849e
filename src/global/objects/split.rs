//! A watershed, in one sweep up through the planes and one down.
//!
//! Each voxel points to its highest neighbour, and of equal ones to the first. Following the
//! pointers leads to a summit, whose voxels form a basin. The sweep up resolves each voxel to its
//! basin, or to the voxel at which its path leaves the plane upwards. The sweep down resolves the
//! rest, and finds the passes between the basins.

mod basins;

use bytemuck::cast_slice;
use rayon::prelude::*;

use self::basins::{Basins, Pass};
use super::{
    Analysis, Found, Slab,
    components::Objects,
    runs::{HeldPlane, Painted, Plane, Voxels, changes, scan_slab},
    workspace::{Held, Workspace},
};
use crate::{
    backend::cpu::simd::dispatch,
    error::Result,
    graph::objects::{Grouping, Neighbours},
    huge_pages::{filled, joined},
    message::usage,
    volume::{Number, SampleType, X, Y, Z},
};

/// A link is the index of a voxel of the same plane, or else has one of these bits. With `UP` it
/// holds the index of a voxel of the next plane, and with `BASIN` the number of a basin, from 1.
const UP: u32 = 1 << 30;
const BASIN: u32 = 1 << 31;
/// The link of a voxel outside the objects, and that of a summit which has no number yet.
const NONE: u32 = BASIN;
const SUMMIT: u32 = u32::MAX;
/// The threads share a plane in parts of this many voxels.
const PART: usize = 1 << 15;
/// The memory that a sweep takes for each voxel of a plane.
const PLANE_BYTES: usize = 40;

/// The voxels of a plane that lie in objects.
struct Swept {
    /// Where stretches of such voxels start and end.
    bounds: Held<u32>,
    heights: Held<f32>,
    links: Held<u32>,
}

/// The seeds, and their type.
type Seeds = (Objects, SampleType);

pub struct Split {
    depth: f64,
    grouping: Option<Grouping>,
    seed_planes: Vec<HeldPlane>,
    seed_type: SampleType,
    sweep: Option<Sweep>,
}

/// The state of the sweep up. Its planes have a frame of NaN, so that each voxel has six neighbours.
struct Sweep {
    pitch: usize,
    seeds: Option<Seeds>,
    /// The heights below, in and above the plane whose turn it is.
    heights: [Vec<f32>; 3],
    /// The resolved links of the plane below, and a buffer for those of the next.
    below: Vec<u32>,
    links: Vec<u32>,
    basins: Basins,
    planes: Vec<Swept>,
}

impl Split {
    pub fn new(depth: f64, grouping: Option<Grouping>) -> Self {
        Self { depth, grouping, seed_planes: Vec::new(), seed_type: SampleType::U8, sweep: None }
    }
}

impl Analysis for Split {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        if let Some(grouping) = self.grouping.filter(|_| slab.input == 0) {
            self.seed_type = slab.sample;
            return scan_slab(
                work,
                &slab,
                (grouping.into(), grouping.neighbours),
                &mut self.seed_planes,
            );
        }
        let sweep = match &mut self.sweep {
            Some(sweep) => sweep,
            none => {
                let planes = std::mem::take(&mut self.seed_planes);
                let seeds = self.grouping.map(|it| Objects::of(work, planes, it)).transpose()?;
                none.insert(Sweep::new(work, seeds.map(|it| (it, self.seed_type)))?)
            }
        };
        slab.planes.clone().try_for_each(|z| sweep.advance(work, z, cast_slice(slab.plane(z))))
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let mut sweep = self.sweep.expect("a volume has a plane");
        sweep.advance(work, work.extent[Z], &[])?;
        let mut planes = sweep.down(work)?;
        let (seeds, basins) = (sweep.seeds.as_ref(), sweep.basins.count());
        let mut parts = sweep.basins.merge(if seeds.is_some() { None } else { Some(self.depth) });
        let (mut labels, mut count) = (vec![None; basins], 0);
        for plane in &mut planes {
            let mut values = work.check().and(plane.values.get())?.into_owned();
            for value in &mut values {
                // The seeds are the first basins, so each stands for its part.
                let part = parts.root(*value as usize);
                if labels[part].is_none() && seeds.is_none_or(|it| part <= it.0.count) {
                    count += 1;
                    let given = seeds.and_then(|(seeds, sample)| {
                        Some(sample.decode(seeds.labels.as_ref()?[part - 1]))
                    });
                    labels[part] =
                        Some(work.label(given.unwrap_or(Number::Integer(count.into())))?);
                }
                *value = labels[part].unwrap_or(0);
            }
            plane.values = work.hold(&values)?;
        }
        Ok(Found::Volume(Box::new(Painted {
            planes,
            sample: work.output,
            background: 0,
            objects: Some(count),
        })))
    }
}

impl Sweep {
    fn new(work: &Workspace, seeds: Option<Seeds>) -> Result<Self> {
        let pitch = work.extent[X] + 1;
        let area = pitch * (work.extent[Y] + 2);
        work.need(area * PLANE_BYTES, "the planes of a watershed")?;
        if area >= UP as usize {
            return Err(usage!("a watershed takes planes of fewer than 2^30 voxels"));
        }
        let basins = Basins::of_seeds(seeds.as_ref().map_or(0, |it| it.0.count));
        let heights = [f32::NAN; 3].map(|it| filled(it, area));
        let [below, links] = [NONE; 2].map(|it| filled(it, area));
        Ok(Self { pitch, seeds, heights, below, links, basins, planes: Vec::new() })
    }

    /// Calls `visit` with the voxels of each run of seeds in a plane, and with the seed's basin.
    fn for_each_seed(
        seeds: &Option<Seeds>,
        pitch: usize,
        z: usize,
        mut visit: impl FnMut(usize, u32),
    ) -> Result<()> {
        let Some((seeds, _)) = seeds.as_ref().filter(|it| z < it.0.planes.len()) else {
            return Ok(());
        };
        for (y, run) in seeds.planes[z].get()?.all_runs() {
            let basin = seeds.in_plane(z)[run.piece as usize] + 1;
            (run.start..run.end).for_each(|x| visit((y + 1) * pitch + x as usize, basin));
        }
        Ok(())
    }

    /// Takes the heights of the plane `z`, which are none past the last, and resolves the plane
    /// below it.
    fn advance(&mut self, work: &Workspace, z: usize, heights: &[f32]) -> Result<()> {
        let pitch = self.pitch;
        self.heights.rotate_left(1);
        let above = &mut self.heights[2];
        if heights.is_empty() {
            above.fill(f32::NAN);
        }
        // Only seeds are infinitely high.
        for (own, row) in above[pitch..].chunks_mut(pitch).zip(heights.chunks(pitch - 1)) {
            own.iter_mut().zip(row).for_each(|(own, it)| *own = it.clamp(f32::MIN, f32::MAX));
        }
        Self::for_each_seed(&self.seeds, pitch, z, |at, _| above[at] += f32::INFINITY)?;
        if z == 0 {
            return Ok(());
        }
        work.check()?;
        self.point(work);
        let (own, links) = (&self.heights[1], &mut self.links);
        Self::for_each_seed(&self.seeds, pitch, z - 1, |at, basin| {
            links[at] = if own[at].is_nan() { NONE } else { BASIN | basin };
        })?;
        for (link, &height) in links.iter_mut().zip(own).filter(|it| *it.0 == SUMMIT) {
            *link = BASIN | self.basins.add(height)?;
        }
        resolve(links, &mut self.below);

        let mut bounds = Vec::new();
        dispatch!(work.isa, simd => {
            changes(simd, own, own.len(), |a, b| a.is_nan() != b.is_nan(), |at| bounds.push(at as u32));
        });
        let (heights, links) = rayon::join(
            || work.hold(&gather(&bounds, own)),
            || work.hold(&gather(&bounds, &self.below)),
        );
        self.planes.push(Swept { bounds: work.hold(&bounds)?, heights: heights?, links: links? });
        Ok(())
    }

    /// Links each voxel of the middle plane to its highest neighbour. A voxel that points down takes
    /// over that voxel's link, which leads to a basin or back into this plane.
    fn point(&mut self, work: &Workspace) {
        let (pitch, [below, own, above]) = (self.pitch, &self.heights);
        let parts = self.links[pitch..own.len() - pitch].par_chunks_mut(PART).enumerate();
        parts.for_each(|(part, links)| dispatch!(work.isa, _ => {
            let (start, count) = (pitch + part * PART, links.len());
            let [up, south, east, centre, west, north, down] =
                [(above, start), (own, start + pitch), (own, start + 1), (own, start), (own, start - 1), (own, start - pitch), (below, start)]
                    .map(|(plane, at)| &plane[at..][..count]);
            let (under, pitch) = (&self.below[start..][..count], pitch as u32);
            for index in 0..count {
                let at = (start + index) as u32;
                let (mut best, mut link) = (f32::NEG_INFINITY, NONE);
                let mut consider = |height: f32, to: u32| {
                    (best, link) = if height >= best { (height, to) } else { (best, link) };
                };
                consider(up[index], UP | at);
                consider(south[index], at + pitch);
                consider(east[index], at + 1);
                consider(centre[index], SUMMIT);
                consider(west[index], at - 1);
                consider(north[index], at - pitch);
                consider(down[index], if under[index] < BASIN { under[index] ^ UP } else { under[index] });
                links[index] = if centre[index].is_nan() { NONE } else { link };
            }
        }));
    }

    /// Sweeps down. Returns the planes, in which the value of each piece is its basin.
    fn down(&mut self, work: &Workspace) -> Result<Vec<HeldPlane>> {
        let (pitch, area) = (self.pitch, self.links.len());
        let seeds = self.seeds.as_ref().map_or(0, |it| it.0.bytes());
        let what = format!("the {} summits of the watershed", self.basins.count() - 1);
        self.basins
            .reserve(work.need(area * PLANE_BYTES + seeds + self.basins.least_bytes(), &what)?);
        let ([heights, above_heights, _], mut planes) = (&mut self.heights, Vec::new());
        let (basins, above) = (&mut self.links, &mut self.below);
        above.fill(0);
        while let Some(swept) = self.planes.pop() {
            let bounds = work.check().and(swept.bounds.get())?;
            basins.fill(NONE);
            let scattered = rayon::join(
                || scatter(&bounds, &swept.links, basins),
                || scatter(&bounds, &swept.heights, heights),
            );
            scattered.0.and(scattered.1)?;
            basins.par_chunks_mut(PART).flatten_iter().for_each(|link| {
                *link = if *link < BASIN { above[(*link ^ UP) as usize] } else { *link ^ BASIN };
            });
            let passes_in = |part: usize| {
                let mut passes = Vec::new();
                for at in (part * PART..area.min((part + 1) * PART)).filter(|&at| basins[at] != 0) {
                    for (others, other_heights, other) in [
                        (&*basins, &*heights, at + 1),
                        (basins, heights, at + pitch),
                        (above, above_heights, at),
                    ] {
                        if others[other] != 0 && others[other] != basins[at] {
                            passes.push(Pass::between(
                                [basins[at], others[other]],
                                [heights[at], other_heights[other]],
                            ));
                        }
                    }
                }
                Pass::highest_of_each_pair(passes)
            };
            let rows = (cast_slice(&basins[pitch..area - pitch]), SampleType::U32);
            let (plane, passes) = rayon::join(
                || {
                    Plane::scan(work.isa, rows, pitch, Voxels::Labels, Neighbours::across(1))
                        .hold(work)
                },
                || Vec::from_par_iter((0..area.div_ceil(PART)).into_par_iter().map(passes_in)),
            );
            planes.push(plane?);
            passes.into_iter().flatten().for_each(|pass| self.basins.add_pass(pass));
            std::mem::swap(basins, above);
            std::mem::swap(heights, above_heights);
        }
        planes.reverse();
        Ok(planes)
    }
}

/// Follows each link to its end in the plane.
fn resolve(links: &mut [u32], into: &mut [u32]) {
    links.par_chunks_mut(PART).enumerate().for_each(|(part, links)| {
        let place = |link: u32| (link as usize).wrapping_sub(part * PART);
        for start in 0..links.len() {
            let (mut end, mut at) = (links[start], start);
            while let Some(&next) = links.get(place(end)) {
                end = next;
            }
            while let Some(link) = links.get_mut(at) {
                at = place(std::mem::replace(link, end));
            }
        }
    });
    // The links that are left lead from one part to another.
    into.par_chunks_mut(PART).zip(links.par_chunks(PART)).for_each(|(into, own)| {
        for (end, &link) in into.iter_mut().zip(own) {
            *end = link;
            while *end < UP {
                *end = links[*end as usize];
            }
        }
    });
}

fn stretches(bounds: &[u32]) -> impl Iterator<Item = std::ops::Range<usize>> {
    bounds.chunks(2).map(|pair| pair[0] as usize..pair[1] as usize)
}

fn gather<T: Copy>(bounds: &[u32], plane: &[T]) -> Vec<T> {
    joined(&Vec::from_iter(stretches(bounds).map(|it| &plane[it])))
}

fn scatter<T: bytemuck::Pod>(bounds: &[u32], held: &Held<T>, plane: &mut [T]) -> Result<()> {
    let (values, mut at) = (held.get()?, 0);
    for stretch in stretches(bounds) {
        at += stretch.len();
        plane[stretch.clone()].copy_from_slice(&values[at - stretch.len()..at]);
    }
    Ok(())
}
