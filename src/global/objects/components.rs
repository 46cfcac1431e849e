//! Joins the pieces of all planes into objects, and numbers those.

use super::{
    Analysis, Found, Slab,
    runs::{HeldPlane, Painted, Plane, Run, scan_slab, walk},
    workspace::Workspace,
};
use crate::{
    error::Result,
    graph::objects::{Grouping, Neighbours},
    message::usage,
    volume::Number,
};

/// Sets that can be joined. The least member stands for its set, so numbering the sets in order
/// gives SciPy's labels.
pub struct Forest(Vec<u32>);

impl Forest {
    pub fn new(members: usize) -> Self {
        Self((0..members as u32).collect())
    }

    #[inline]
    pub fn root(&mut self, member: usize) -> usize {
        let mut at = member;
        while self.0[at] as usize != at {
            self.0[at] = self.0[self.0[at] as usize];
            at = self.0[at] as usize;
        }
        at
    }

    /// Returns whether the two were in different sets.
    #[inline]
    pub fn join(&mut self, a: usize, b: usize) -> bool {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b) as u32;
        a != b
    }

    /// Returns the number of each member's set, from 0, and how many sets there are.
    pub fn into_numbers(mut self) -> (Vec<u32>, usize) {
        let mut count = 0;
        for member in 0..self.0.len() {
            let parent = self.0[member] as usize;
            self.0[member] = if parent == member { count } else { self.0[parent] };
            count += u32::from(parent == member);
        }
        (self.0, count as usize)
    }
}

/// The objects of a volume. They are numbered from 0.
pub struct Objects {
    pub planes: Vec<HeldPlane>,
    pub count: usize,
    /// The raw value of each object, if they are labels.
    pub labels: Option<Vec<u64>>,
    /// Where each plane's pieces start in `of_piece`, and where those of the last one end.
    starts: Vec<usize>,
    of_piece: Vec<u32>,
    /// The memory that work on one plane takes.
    plane_bytes: usize,
}

impl Objects {
    /// Finds the labels of a volume of labels, or the connected objects of a mask.
    pub fn of(work: &Workspace, planes: Vec<HeldPlane>, grouping: Grouping) -> Result<Self> {
        match grouping.has_labels {
            true => Self::by_label(work, planes),
            false => Self::connected(work, planes, grouping.neighbours),
        }
    }

    /// Returns no objects yet, if `bytes` for each piece fit in memory.
    fn prepare(work: &Workspace, planes: Vec<HeldPlane>, bytes: usize) -> Result<Self> {
        let mut starts = vec![0];
        planes.iter().for_each(|it| starts.push(starts[starts.len() - 1] + it.values.len()));
        let pieces = starts[planes.len()];
        if pieces > u32::MAX as usize {
            return Err(usage!(
                "the objects have {pieces} pieces in all slices; the limit is 2^32"
            ));
        }
        let plane_bytes = 3 * planes.iter().map(HeldPlane::bytes).max().unwrap_or(0);
        work.need(pieces * bytes + plane_bytes, &format!("the {pieces} pieces of the objects"))?;
        Ok(Self { planes, count: 0, labels: None, starts, of_piece: Vec::new(), plane_bytes })
    }

    /// Numbers the connected sets of equal values by their first voxels.
    pub fn connected(
        work: &Workspace,
        planes: Vec<HeldPlane>,
        neighbours: Neighbours,
    ) -> Result<Self> {
        let own = Self::prepare(work, planes, size_of::<u32>())?;
        let (planes, starts) = (&own.planes, &own.starts);
        let mut forest = Forest::new(starts[planes.len()]);
        let memory = [own.plane_bytes, work.budget.work - size_of_val(&forest.0[..])];
        let find = |z: usize| Ok(links(&planes[z].get()?, &planes[z - 1].get()?, neighbours));
        work.in_order(1..planes.len(), memory, find, |z, links| {
            for [piece, below] in links {
                forest.join(starts[z] + piece as usize, starts[z - 1] + below as usize);
            }
            Ok(())
        })?;
        let (of_piece, count) = forest.into_numbers();
        Ok(Self { of_piece, count, ..own })
    }

    /// Numbers the labels in ascending order.
    fn by_label(work: &Workspace, planes: Vec<HeldPlane>) -> Result<Self> {
        let mut own = Self::prepare(work, planes, size_of::<u32>() + size_of::<u64>())?;
        let mut labels = Vec::with_capacity(own.starts[own.planes.len()]);
        own.of_piece.reserve_exact(labels.capacity());
        for plane in &own.planes {
            labels.extend_from_slice(&plane.values.get()?);
        }
        rayon::slice::ParallelSliceMut::par_sort_unstable(&mut labels[..]);
        labels.dedup();
        labels.shrink_to_fit();
        for plane in &own.planes {
            let number = |label: &u64| labels.partition_point(|it| it < label) as u32;
            own.of_piece.extend(plane.values.get()?.iter().map(number));
        }
        Ok(Self { count: labels.len(), labels: Some(labels), ..own })
    }

    /// The object of each piece of a plane.
    pub fn in_plane(&self, z: usize) -> &[u32] {
        &self.of_piece[self.starts[z]..self.starts[z + 1]]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.of_piece[..]) + self.labels.as_deref().map_or(0, size_of_val)
    }

    /// Refuses `bytes` more beside the objects if they do not fit. Returns the memory that work on
    /// one plane takes, and the memory that is free for planes.
    pub fn need(&self, work: &Workspace, bytes: usize) -> Result<[usize; 2]> {
        let left = work.need(
            self.bytes() + bytes + self.plane_bytes,
            &format!("the {} objects", self.count),
        )?;
        Ok([self.plane_bytes, left + self.plane_bytes])
    }

    /// Calls `visit` with the object, the run, and its y and z, in the order of the voxels.
    pub fn for_each_run(
        &self,
        work: &Workspace,
        mut visit: impl FnMut(usize, &Run, [usize; 2]),
    ) -> Result<()> {
        for (z, plane) in self.planes.iter().enumerate() {
            let (plane, objects) = (work.check().and(plane.get())?, self.in_plane(z));
            plane
                .all_runs()
                .for_each(|(y, run)| visit(objects[run.piece as usize] as usize, run, [y, z]));
        }
        Ok(())
    }

    /// Gives each piece a new raw value. `value` is given its object and its value so far.
    pub fn painted(
        mut self,
        work: &Workspace,
        mut value: impl FnMut(usize, u64) -> Result<u64>,
    ) -> Result<Painted> {
        for z in 0..self.planes.len() {
            let old = work.check().and(self.planes[z].values.get())?;
            let new = self.in_plane(z).iter().zip(&*old).map(|(&it, &old)| value(it as usize, old));
            self.planes[z].values = work.hold(&new.collect::<Result<Vec<_>>>()?)?;
        }
        let objects = Some(self.count as u64);
        Ok(Painted { planes: self.planes, sample: work.output, background: 0, objects })
    }
}

/// Lists the pieces of a plane that touch pieces of equal value in the plane below.
fn links(plane: &Plane, below: &Plane, neighbours: Neighbours) -> Vec<[u32; 2]> {
    let (mut links, mut last) = (Vec::new(), vec![u32::MAX; plane.values.len()]);
    for y in 0..plane.height() {
        for other in y.saturating_sub(1)..plane.height().min(y + 2) {
            let Some(reach) = neighbours.reach(y.abs_diff(other), 1) else { continue };
            let (own, other) = (plane.row(y), below.row(other));
            walk(own, other, reach, |a, b, touch| {
                let [a, b] = [own[a].piece, other[b].piece];
                // Two pieces mostly touch in many rows, and are listed once for those.
                if touch & (last[a as usize] != b) {
                    last[a as usize] = b;
                    links.extend(
                        (plane.values[a as usize] == below.values[b as usize]).then_some([a, b]),
                    );
                }
            });
        }
    }
    links
}

pub struct Label {
    grouping: Grouping,
    planes: Vec<HeldPlane>,
}

impl Label {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, planes: Vec::new() }
    }
}

impl Analysis for Label {
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()> {
        scan_slab(work, &slab, (self.grouping.into(), self.grouping.neighbours), &mut self.planes)
    }

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found> {
        let objects = Objects::connected(work, self.planes, self.grouping.neighbours)?;
        let label = |number: usize| work.label(Number::Integer(number as i128));
        // The error for a narrow type names the last label, which tells how wide it must be.
        label(objects.count)?;
        Ok(Found::Volume(Box::new(objects.painted(work, |object, _| label(object + 1))?)))
    }
}
