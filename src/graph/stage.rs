//! One filter of a chain, with its lengths in voxels and its values in real-world units.

use serde::{Deserialize, Serialize};

use super::{border::Border, builder::Builder, facts::Facts, footprint::Footprint, step::Value};
use crate::{
    error::Result,
    message::Message,
    text::dimensions,
    volume::{Effect, Extent, Grid},
};

/// Appends the steps that read a stage's input, and returns their result.
pub type Lowering = dyn Fn(&mut Builder, Value) -> Result<Value> + Send + Sync;

pub struct Stage {
    pub name: &'static str,
    /// Its place in the chain, from 1. The repetitions of a stage share it.
    pub number: usize,
    pub edges: Edges,
    /// The window in voxels, and what else users are told of it, such as `sigma 2,2,1`.
    pub size: Extent,
    pub detail: Option<String>,
    /// Why the result may not be what the user meant.
    pub doubt: Option<Message>,
    /// The grid of its result in voxels of its input, if that is another one.
    pub grid: Option<Grid>,
    /// The axis x, y or z along which it projects, and whether it projects over time.
    pub projects: Option<usize>,
    pub drops_time: bool,
    /// Whether it works on whole objects, and so depends on all of its input.
    pub is_on_objects: bool,
    /// Whether it marks so few voxels that a section would miss most of them.
    pub is_sparse: bool,
    /// Carries the chain's mask over to the grid of the result.
    pub lower_mask: Option<Box<Lowering>>,
    pub output: OutputType,
    pub scaling: Scaling,
    pub effect: Effect,
    /// The named volumes that it reads, its own mask among them, and the name that it gives.
    pub reads: Vec<String>,
    pub mask: Option<String>,
    pub gives_name: Option<String>,
    /// The facts that its result starts from, if they are not those of the stage before.
    pub input: Option<Facts>,
    pub result: Facts,
    pub lower: Box<Lowering>,
}

/// What a window does past the edges of the volume, and with NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edges {
    pub border: Border,
    /// The value of outside voxels under [`Border::Constant`].
    pub fill: f64,
    pub nan: NanRule,
}

/// The type that a stage gives where the chain names none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputType {
    /// The type of the stage before.
    Same,
    Float,
    /// f32, whatever the input's type.
    Single,
    /// As `Same`, but a float if the file has a scale, as differences are not on that scale.
    Difference,
    /// As `Same` if that type holds this range of values, and else a float.
    Holding([f64; 2]),
    /// u8, for a mask with this value inside.
    Mask(f64),
    /// u32, for new labels.
    Labels,
    /// f32, for lengths within the objects.
    Lengths,
}

impl OutputType {
    /// Whether the result no longer depends on the type or the size of the values before it.
    pub fn starts_anew(self) -> bool {
        matches!(self, Self::Mask(_) | Self::Labels | Self::Lengths)
    }
}

/// Whether a stage commutes with a file's scale, so that it can work on the stored values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    Exact,
    UpToRounding,
    NeedsRealValues,
}

impl Stage {
    /// Makes a stage with the safest properties: it needs real-world values, and changes their
    /// scale.
    pub fn new(
        size: Extent,
        lower: impl Fn(&mut Builder, Value) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: "",
            number: 1,
            edges: Edges::default(),
            size,
            detail: None,
            doubt: None,
            grid: None,
            projects: None,
            drops_time: false,
            is_on_objects: false,
            is_sparse: false,
            lower_mask: None,
            output: OutputType::Same,
            scaling: Scaling::NeedsRealValues,
            effect: Effect::Scales,
            reads: Vec::new(),
            mask: None,
            gives_name: None,
            input: None,
            result: Facts::default(),
            lower: Box::new(lower),
        }
    }

    /// Like `new`, for a stage with a window. The window is passed to `lower`.
    pub fn over(
        window: Footprint,
        lower: impl Fn(&mut Builder, Value, &Footprint) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let detail = (!window.is_cuboid()).then(|| format!("{} voxels", window.count()));
        let size = window.size();
        Self { detail, ..Self::new(size, move |builder, input| lower(builder, input, &window)) }
    }

    pub fn rank(window: Footprint, rank: Rank) -> Self {
        let stage =
            Self::over(window, move |builder, input, window| builder.rank(input, window, rank));
        let effect =
            if rank == Rank::Median(Even::Mean) { Effect::Blends } else { Effect::Selects };
        Self { effect, ..stage.selects() }
    }

    /// States that each result is one of the input's values, chosen by their order.
    pub fn selects(self) -> Self {
        Self { scaling: Scaling::Exact, effect: Effect::Selects, ..self }
    }

    /// States that each result is a weighted average of its window.
    pub fn averages(self) -> Self {
        let effect = if self.size == [1; 3] { Effect::Selects } else { Effect::Blends };
        Self { scaling: Scaling::UpToRounding, effect, ..self }
    }

    /// States that its results are no longer on the input's scale, and by default of this type.
    pub fn gives(self, output: OutputType) -> Self {
        Self { output, scaling: Scaling::NeedsRealValues, effect: Effect::Scales, ..self }
    }

    /// Appends a last step, which is given the stage's input and its result so far.
    pub fn followed_by(
        self,
        last: impl Fn(&mut Builder, Value, Value) -> Value + Send + Sync + 'static,
    ) -> Self {
        let lower = move |builder: &mut Builder, input| {
            let result = (self.lower)(builder, input)?;
            Ok(last(builder, input, result))
        };
        Self { lower: Box::new(lower), ..self }
    }

    /// Its name and window, such as `median 7x7x7`.
    pub fn describe(&self) -> String {
        let detail = self.detail.as_ref().map_or(String::new(), |detail| format!(" ({detail})"));
        match self.size {
            [1, 1, 1]
                if self.effect == Effect::Scales || self.is_on_objects || self.detail.is_some() =>
            {
                format!("{}{detail}", self.name)
            }
            size => format!("{} {}{detail}", self.name, dimensions(size)),
        }
    }
}

/// Which of a window's sorted, valid voxels is the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    Median(Even),
    /// From 0 to 100.
    Percentile(f64),
    /// Counted from 0; past the last voxel it means the last.
    Nth(usize),
    Min,
    Max,
}

/// The median of an even number of voxels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Even {
    /// The greater of the middle two, as in SciPy.
    #[default]
    Upper,
    /// The lesser of the middle two.
    Lower,
    /// The mean of the middle two.
    Mean,
}

/// The side that a filter looks for: outliers to replace, or the features that a top-hat keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Which {
    /// Voxels above their surroundings.
    Bright,
    /// Voxels below their surroundings.
    Dark,
    /// Voxels on either side. A top-hat refuses this.
    #[default]
    Both,
}

/// What a NaN in a window does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NanRule {
    /// It is left out.
    #[default]
    Omit,
    /// It makes the result NaN.
    Propagate,
    /// It ends the job with an error.
    Error,
}
