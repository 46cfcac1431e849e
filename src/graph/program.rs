//! The steps that one pass streams its inputs through.

use super::{
    step::{Stencil, Step, Value, Work},
    weights::is_tap,
};
use crate::volume::{Extent, Region, SampleType, Z};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProgramInput {
    pub sample: SampleType,
    pub extent: Extent,
}

/// The values of a program are its inputs, and then the result of each step. The last value is the
/// output.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub inputs: Vec<ProgramInput>,
    /// Empty when the samples pass unchanged.
    pub steps: Vec<Step>,
}

impl Program {
    /// The place of the step that gives a value, unless that is an input.
    pub fn step_of(&self, value: Value) -> Option<usize> {
        value.checked_sub(self.inputs.len())
    }

    /// Each step with the value that it gives.
    pub fn results(&self) -> impl DoubleEndedIterator<Item = (Value, &Step)> + ExactSizeIterator {
        (self.inputs.len()..self.values()).zip(&self.steps)
    }

    pub fn values(&self) -> usize {
        self.inputs.len() + self.steps.len()
    }

    pub fn sample(&self, value: Value) -> SampleType {
        self.step_of(value).map_or_else(|| self.inputs[value].sample, |it| self.steps[it].output)
    }

    pub fn output(&self) -> SampleType {
        self.sample(self.values() - 1)
    }

    /// The input whose grid the output's comes from.
    pub fn main_input(&self) -> Value {
        let first_read = |&value: &Value| Some(self.steps[self.step_of(value)?].inputs[0]);
        std::iter::successors(Some(self.values() - 1), first_read).last().expect("it has a start")
    }

    /// The length of each value along an axis.
    pub fn lengths(&self, axis: usize) -> Vec<usize> {
        let mut lengths: Vec<_> = self.inputs.iter().map(|input| input.extent[axis]).collect();
        for step in &self.steps {
            lengths.push(step.output_length(axis, lengths[step.inputs[0]]));
        }
        lengths
    }

    /// For each value, how many of its voxels along an axis go into one voxel of the output.
    pub fn bins(&self, axis: usize) -> Vec<usize> {
        let mut bins = vec![1; self.values()];
        for (value, step) in self.results().rev() {
            step.inputs.iter().for_each(|&input| bins[input] = bins[value] * step.stride[axis]);
        }
        bins
    }

    /// The voxels of the main input for each output voxel, along each axis.
    pub fn bin(&self) -> Extent {
        std::array::from_fn(|axis| self.bins(axis)[self.main_input()])
    }

    /// The region of an input that lies under a region of the output, without any halo.
    pub fn under(&self, input: Value, region: &Region) -> Region {
        std::array::from_fn(|axis| {
            let (lengths, bin) = (self.lengths(axis), self.bins(axis)[input]);
            let is_end = |at: usize| at == lengths[self.values() - 1];
            let edge = |at: usize| if is_end(at) { lengths[input] } else { at * bin };
            if lengths[input] == 1 {
                0..1
            } else {
                edge(region[axis].start)..edge(region[axis].end)
            }
        })
    }

    /// For each value, how many more of its voxels along an axis are read than are written.
    pub fn halos(&self, axis: usize) -> Vec<usize> {
        let mut halos = vec![0; self.values()];
        for (value, step) in self.results().rev() {
            for &input in &step.inputs {
                halos[input] = usize::max(halos[input], halos[value] + step.size[axis] - 1);
            }
        }
        halos
    }

    /// The halo of the whole program, which is that of its longest path.
    pub fn halo(&self, axis: usize) -> usize {
        self.halos(axis).into_iter().fold(0, usize::max)
    }

    /// Whether so many results have a halo along z that keeping each from slab to slab would take
    /// more memory than deep slabs do, in which the halos are computed again.
    pub fn is_long(&self) -> bool {
        const MOST_KEPT: usize = 8;
        self.halos(Z)[self.inputs.len()..].iter().filter(|&&halo| halo > 0).count() > MOST_KEPT
    }

    /// For each step, the index of the first step that does the same work. Such steps can share a
    /// kernel.
    pub fn originals(&self) -> Vec<usize> {
        // A weight of -0 equals one of 0, but is a tap.
        let taps = |step: &Step| match &step.work {
            Work::Sum { stencil: Stencil::Separable(rows), .. } => {
                rows.iter().flatten().map(|&weight| is_tap(weight)).collect()
            }
            _ => Vec::new(),
        };
        let mut known = Vec::new();
        let original = |(index, step): (usize, &Step)| {
            let work = (step.alone(), taps(step));
            let found = known.iter().find(|(other, _)| *other == work).map(|&(_, first)| first);
            known.extend(found.is_none().then_some((work, index)));
            found.unwrap_or(index)
        };
        self.steps.iter().enumerate().map(original).collect()
    }

    /// Adapts the steps to the extents of the whole volumes, so that no cut changes a voxel.
    pub fn fitted(mut self) -> Self {
        let lengths = [0, 1, 2].map(|axis| self.lengths(axis));
        for step in &mut self.steps {
            let input = lengths.each_ref().map(|lengths| lengths[step.inputs[0]]);
            step.fold_onto(input.map(|length| length.max(1)));
            step.lay_tiles(input, false);
        }
        self
    }

    pub fn has_tiles(&self) -> bool {
        self.steps.iter().any(|step| step.tiling.is_some())
    }

    /// The same program with direct sums in place of the FFT.
    pub fn without_tiles(&self) -> Self {
        let steps = self.steps.iter().map(|step| Step { tiling: None, ..step.clone() });
        Self { steps: steps.collect(), inputs: self.inputs.clone() }
    }
}
