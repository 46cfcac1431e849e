//! The unit that engines run: one operation on stored samples of a known type.

use super::{
    adaptive::AdaptiveMean,
    border::Border,
    chords::Chords,
    expression::{Bits, Expression, Term},
    footprint::Footprint,
    operation::Operation,
    stage::{Even, NanRule, Rank},
    tiling::Tiling,
    weights::Weights,
};
use crate::volume::{Extent, Number, SampleType};

/// A volume within a graph or a program, by its place there.
pub type Value = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub work: Work,
    /// The values that it reads. The first has the type `input`, and sets the grid. Any other may
    /// be one voxel long on an axis, and is then repeated along it. A window's second input is its
    /// mask, as u8.
    pub inputs: Vec<Value>,
    pub input: SampleType,
    pub output: SampleType,
    /// The window's bounding box, and its cell that lies on the output voxel.
    pub size: Extent,
    pub centre: Extent,
    /// Output `i` lies on input voxel `i * stride`. Only a pointwise step has a stride above 1.
    pub stride: Extent,
    /// The outputs that lie past each end of the input. A negative number cuts that many off.
    pub growth: [isize; 3],
    pub border: Border,
    pub fill: Number,
    pub nan: NanRule,
    /// Set for a convolution that may go through the FFT.
    pub tiling: Option<Tiling>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Select(Selection),
    /// The least or greatest voxel of a window that holds its own centre.
    Extreme {
        stencil: Stencil,
        greatest: bool,
    },
    /// A weighted sum in the input's working float. An average is divided by its valid weights.
    Sum {
        stencil: Stencil,
        average: bool,
    },
    /// The most frequent value. In a tie, the centre's if it is among the winners, else the least.
    Mode(Footprint),
    /// An adaptive mean leaves NaN out, or refuses it. To propagate NaN, the builder adds further
    /// steps.
    Adaptive(AdaptiveMean),
    /// An expression in `float`, unless it is [exact](Step::exact).
    Pointwise {
        expression: Expression,
        float: SampleType,
    },
}

/// The expressions that never go through a float that could round them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exact {
    /// The first input, bit for bit if its type stays.
    Conversion,
    /// The first input minus a second of the same type.
    Subtraction,
}

/// Weights that are exact in the type that they are applied in.
#[derive(Clone, Debug, PartialEq)]
pub enum Stencil {
    /// One pass along each of x, y and z. See [`is_tap`](super::weights::is_tap) for zeros.
    Separable([Vec<f64>; 3]),
    /// Equal weights over a window that is no box.
    Chords(Chords),
    Dense(Weights),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub footprint: Footprint,
    pub rank: Rank,
    /// Ranks count from the greatest stored value, because a negative scale reverses the order.
    pub from_top: bool,
    pub outliers: Option<OutlierTest>,
}

/// When a voxel is replaced by its window's median. A NaN always is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutlierTest {
    /// The least difference, as raw bits: unsigned for integers, in their own type for floats.
    pub threshold: u64,
    pub above: bool,
    pub below: bool,
}

impl Selection {
    /// The answer's place among `count` sorted voxels. One more voxel moves it by 0 or 1.
    pub fn index(&self, count: usize) -> usize {
        let last = count.saturating_sub(1);
        let index = match self.rank {
            Rank::Median(Even::Lower) => last / 2,
            Rank::Median(_) => count / 2,
            Rank::Percentile(percent) => ((count as f64 * percent / 100.0) as usize).min(last),
            Rank::Nth(rank) => rank.min(last),
            Rank::Min => 0,
            Rank::Max => last,
        };
        if self.from_top { last - index } else { index }
    }

    /// Whether the answer is the mean of the voxels at `index` and at its mirror image.
    pub fn averages_middle(&self) -> bool {
        self.rank == Rank::Median(Even::Mean)
    }
}

impl Step {
    pub fn wraps(&self) -> bool {
        self.border == Border::Wrap
    }

    /// The length of its result along an axis, for an input of this `length`.
    pub fn output_length(&self, axis: usize, length: usize) -> usize {
        (length / self.stride[axis]).saturating_add_signed(2 * self.growth[axis])
    }

    pub fn output_extent(&self, input: Extent) -> Extent {
        std::array::from_fn(|axis| self.output_length(axis, input[axis]))
    }

    /// The number of outputs along an axis that lie before the volume's first voxel.
    pub fn margin(&self, axis: usize) -> usize {
        self.growth[axis].max(0).unsigned_abs()
    }

    /// Whether its windows leave out the voxels outside a mask.
    pub fn masked(&self) -> bool {
        self.inputs.len() > 1 && !matches!(self.work, Work::Pointwise { .. })
    }

    /// Whether every device gives the same bytes. Sums and most arithmetic may round differently.
    pub fn is_same_on_all_devices(&self) -> bool {
        let selects = |term: &Term| match term {
            Term::Apply(operation, _) => operation.gives_truth() || *operation == Operation::Where,
            _ => true,
        };
        match &self.work {
            Work::Select(_) | Work::Extreme { .. } | Work::Mode(_) => true,
            Work::Sum { .. } | Work::Adaptive(_) => false,
            Work::Pointwise { expression, .. } => {
                self.exact().is_some() || expression.terms.iter().all(selects)
            }
        }
    }

    pub fn expression(&self) -> Option<&Expression> {
        if let Work::Pointwise { expression, .. } = &self.work { Some(expression) } else { None }
    }

    pub fn exact(&self) -> Option<Exact> {
        let voxel = |place: usize| Term::Voxel(self.inputs[place], self.input, Bits::All);
        let Work::Pointwise { expression, float } = &self.work else { return None };
        match (&expression.terms[..], self.inputs.len()) {
            ([only], 1) if *only == voxel(0) => Some(Exact::Conversion),
            ([a, b, Term::Apply(Operation::Subtract, [0, 1, _])], 2) => {
                // Floats are subtracted in their own type, unless a wider one is asked for.
                let is_widened = self.input.is_float() && *float != self.input;
                (*a == voxel(0) && *b == voxel(1) && !is_widened).then_some(Exact::Subtraction)
            }
            _ => None,
        }
    }

    /// What a pointwise step is called in a plan.
    pub fn pointwise_name(&self) -> &'static str {
        match self.exact() {
            _ if self.stride != [1; 3] => "subsampling",
            Some(Exact::Conversion) => "conversion",
            Some(Exact::Subtraction) => "subtraction",
            None => "expression",
        }
    }

    /// Renumbers the values that the step reads.
    pub fn renumber(&mut self, new: impl Fn(Value) -> Value) {
        self.inputs.iter_mut().for_each(|value| *value = new(*value));
        if let Work::Pointwise { expression, .. } = &mut self.work {
            for term in &mut expression.terms {
                if let Term::Voxel(value, ..) = term {
                    *value = new(*value);
                }
            }
        }
    }

    /// The step as a program of its own would hold it: its inputs are numbered from 0.
    pub fn alone(&self) -> Self {
        let mut step = self.clone();
        step.renumber(|value| self.inputs.iter().take_while(|&&input| input != value).count());
        step
    }

    /// The measurements that it needs.
    pub fn measurements(&self) -> Vec<usize> {
        let measured =
            |term: &Term| if let Term::Measured(it, _) = term { Some(*it) } else { None };
        match &self.work {
            Work::Pointwise { expression, .. } => {
                expression.terms.iter().filter_map(measured).collect()
            }
            Work::Adaptive(mean) => Vec::from_iter(mean.measurement),
            _ => Vec::new(),
        }
    }

    /// Shortens the windows of a sum or an extreme that are longer than the axes of its input.
    /// The weights that a border leads to the same voxel become one.
    pub fn fold_onto(&mut self, extent: Extent) {
        if self.growth != [0; 3] {
            return;
        }
        if let Work::Adaptive(mean) = &mut self.work {
            // Copies of the one slice of an image change neither a distance nor a mean.
            for axis in (0..3).filter(|&axis| extent[axis] == 1 && self.border != Border::Constant)
            {
                (mean.patch[axis], mean.search[axis]) = (1, 1);
                (self.size[axis], self.centre[axis]) = (1, 0);
            }
        }
        let may_cancel = matches!(self.work, Work::Sum { average: false, .. });
        let (Work::Extreme { stencil: Stencil::Separable(rows), .. }
        | Work::Sum { stencil: Stencil::Separable(rows), .. }) = &mut self.work
        else {
            return;
        };
        let float = self.input.working_float();
        for (axis, row) in rows.iter_mut().enumerate() {
            // Weights of both signs would turn an infinity into NaN, but their sum would not.
            if may_cancel && !row.iter().all(|&weight| weight > 0.0) {
                continue;
            }
            let offset = |tap: usize| {
                self.border.shortest_offset(tap as isize - self.centre[axis] as isize, extent[axis])
            };
            let offsets: Vec<isize> = (0..row.len()).map(offset).collect();
            let (first, last) = offsets.iter().fold((0, 0), |(a, b), &it| (it.min(a), it.max(b)));
            let mut folded = vec![0.0; last.abs_diff(first) + 1];
            if folded.len() < row.len() {
                offsets.iter().zip(&*row).for_each(|(at, it)| folded[at.abs_diff(first)] += it);
                let round = |&it: &f64| float.decode(float.encode(Number::Float(it)).0).to_f64();
                *row = folded.iter().map(round).collect();
                (self.size[axis], self.centre[axis]) = (row.len(), first.unsigned_abs());
            }
        }
    }

    /// Lays the FFT's tiles over an input of this extent, if this is a large convolution that has none
    /// yet.
    pub fn lay_tiles(&mut self, extent: Extent, are_small: bool) {
        if let Work::Sum { stencil: Stencil::Dense(_), average: false } = self.work {
            let tiling = Tiling::new(self.size, extent, are_small);
            self.tiling = self.tiling.or(tiling.may_pay(self.size).then_some(tiling));
        }
    }

    /// The number of outputs along an axis in one tile of the FFT, if the step has tiles along it.
    pub fn tile(&self, axis: usize) -> Option<usize> {
        self.tiling?.outputs.get(axis).copied()
    }

    pub fn omits_nan(&self) -> bool {
        self.input.is_float() && self.nan == NanRule::Omit
    }

    pub fn propagates_nan(&self) -> bool {
        self.input.is_float() && self.nan != NanRule::Omit
    }

    pub fn refuses_nan(&self) -> bool {
        self.input.is_float() && self.nan == NanRule::Error
    }

    /// Whether some window might hold fewer voxels than it has cells.
    pub fn may_omit(&self) -> bool {
        self.masked() || self.border == Border::Shrink || self.omits_nan()
    }

    pub fn raw_fill(&self) -> u64 {
        self.input.encode(self.fill).0
    }

    /// The output for a window that has no answer, given the raw voxel at its centre.
    pub fn without_answer(&self, centre: u64) -> (u64, bool) {
        let becomes_nan = self.input.is_float() && !self.input.decode(centre).is_nan();
        self.input.cast(if becomes_nan { self.input.nan_bits() } else { centre }, self.output)
    }
}

impl Stencil {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Separable(_) => "three passes",
            Self::Chords(_) => "chords",
            Self::Dense(_) => "direct",
        }
    }

    /// The multiply-adds, or like operations, for each voxel.
    pub fn tap_count(&self) -> usize {
        match self {
            Self::Separable(rows) => rows.iter().map(Vec::len).sum(),
            Self::Chords(chords) => chords.operations(),
            Self::Dense(weights) => weights.taps().count(),
        }
    }
}
