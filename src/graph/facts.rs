//! What is known of a volume in a chain, before any voxel is read.

use super::stage::{OutputType, Stage};
use crate::{
    error::Result,
    message::{JobOption, usage},
    volume::{Effect, Grid, Number, SampleType, Spacing, Values},
};

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// The spacing and the grid are not known before a file is open.
    pub spacing: Option<Spacing>,
    pub grid: Option<Grid>,
    /// Whether it differs from one time point to the next.
    pub has_time: bool,
    pub values: Values,
    /// What the stages so far did to the input's values.
    pub effect: Effect,
    /// The value inside a mask that the chain made.
    pub mask_value: Option<f64>,
    /// The default type for an output of this volume, and the float that suits its voxels.
    pub sample: SampleType,
    pub float: SampleType,
    /// Whether the input's file has a scale.
    pub is_scaled: bool,
}

impl Default for Facts {
    fn default() -> Self {
        Self::of(SampleType::U8)
    }
}

impl Facts {
    pub fn of(sample: SampleType) -> Self {
        Self {
            spacing: None,
            grid: None,
            has_time: false,
            values: Values::Intensity,
            effect: Effect::Selects,
            mask_value: None,
            sample,
            float: sample.working_float(),
            is_scaled: false,
        }
    }

    /// Given the facts of a stage's input, returns the facts of its result.
    pub fn after(mut self, stage: &Stage) -> Result<Self> {
        let is_scaled = self.is_scaled && self.effect < Effect::Scales;
        let holds = |end: &f64| !self.sample.encode(Number::Float(*end)).1;
        self.sample = match stage.output {
            OutputType::Labels => SampleType::U32,
            OutputType::Single | OutputType::Lengths => SampleType::F32,
            OutputType::Mask(_) => SampleType::U8,
            OutputType::Float => self.float,
            OutputType::Difference if is_scaled => self.float,
            OutputType::Holding(range) if !range.iter().all(holds) => self.float,
            // An average of a mask is a share, which its own type would round away.
            _ if self.values == Values::Mask && stage.effect == Effect::Blends => self.float,
            _ => self.sample,
        };
        (self.values, self.mask_value) = match (self.values, stage.output) {
            (_, OutputType::Mask(value)) => (Values::Mask, Some(value)),
            (_, OutputType::Labels) => (Values::Labels, None),
            (_, OutputType::Lengths) => (Values::Intensity, None),
            (values, _) if stage.effect == Effect::Selects => (values, self.mask_value),
            (Values::Labels, _) => {
                let name = &stage.name;
                return Err(usage!(
                    "it holds labels, which {name} would mix into numbers of no region; mode \
                     tidies labels, and ",
                    JobOption::Values.set_to("intensity"),
                    " takes them for plain numbers"
                ));
            }
            (Values::Mask, OutputType::Difference) => (Values::Mask, self.mask_value),
            _ => (Values::Intensity, None),
        };
        if matches!(stage.output, OutputType::Labels | OutputType::Lengths) {
            self.float = self.sample.working_float();
        }
        self.effect = self.effect.max(stage.effect);
        self.has_time &= !stage.drops_time;
        if let Some(Grid { scale, .. }) = &stage.grid {
            self.grid = self.grid.zip(stage.grid).map(|(so_far, next)| so_far.then(&next));
            for (step, scale) in self.spacing.iter_mut().flat_map(|it| &mut it.steps).zip(scale) {
                *step = step.map(|step| step * scale);
            }
        }
        Ok(self)
    }
}
