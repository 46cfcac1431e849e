//! One filter of a chain, with its lengths in voxels and its values in real-world units.

use serde::{Deserialize, Serialize};

use super::{border::Border, builder::Builder, footprint::Footprint, step::Value};
use crate::{
    error::Result,
    text::dimensions,
    volume::{Effect, Extent, SampleType},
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
    pub doubt: Option<String>,
    /// The input voxels for each output voxel.
    pub bin: Extent,
    /// Its default output type, from the type of the chain's input. None keeps the type so far.
    pub output: Option<fn(SampleType) -> SampleType>,
    pub scaling: Scaling,
    /// Decides whether labels and display ranges are kept.
    pub effect: Effect,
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

/// Whether a stage commutes with a file's scale, so that it can work on the stored values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    Exact,
    UpToRounding,
    NeedsRealValues,
    /// It needs real-world values, and gives values that the scale does not suit.
    DropsScale,
}

impl Stage {
    /// A stage of which nothing is assumed: it needs real-world values, and keeps no labels.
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
            bin: [1; 3],
            output: None,
            scaling: Scaling::NeedsRealValues,
            effect: Effect::Scales,
            lower: Box::new(lower),
        }
    }

    /// As `new`, for a stage with a window, which `lower` is given.
    pub fn over(
        window: Footprint,
        lower: impl Fn(&mut Builder, Value, &Footprint) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let detail = (!window.is_cuboid()).then(|| format!("{} voxels", window.count()));
        let size = window.size();
        Self { detail, ..Self::new(size, move |builder, input| lower(builder, input, &window)) }
    }

    pub fn rank(window: Footprint, rank: Rank) -> Self {
        Self::over(window, move |builder, input, window| builder.rank(input, window, rank))
            .selects()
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
    pub fn gives(self, output: fn(SampleType) -> SampleType) -> Self {
        Self { output: Some(output), scaling: Scaling::DropsScale, effect: Effect::Scales, ..self }
    }

    /// The stage with a last step that is given its input and its result.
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
            [1, 1, 1] if self.scaling == Scaling::DropsScale => format!("{}{detail}", self.name),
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
