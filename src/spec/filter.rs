//! The public description of what to compute.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    draft::VERSION,
    lengths::Lengths,
    located,
    op::{Op, StageInput},
    setting::Argument,
    stage_spec::StageSpec,
    usage,
};
use crate::{
    error::{Error, Result},
    graph::{
        border::Border,
        stage::{NanRule, Stage},
    },
    volume::{SampleType, Spacing},
};

/// A filter, or a chain of them through which values pass unrounded.
///
/// A constructor makes one stage, [`then`](Self::then) appends more, and the other methods change
/// the last stage unless they say otherwise. Mistakes are reported when the filter is used. The
/// default filter has no stage, and copies its input.
///
/// ```
/// use volfilter::{Border, Filter, Which, Window};
///
/// let clean = Filter::outliers(Window::size([3, 3, 3]), 500.0, Which::Both)
///     .then(Filter::gaussian(1.0).border(Border::Nearest));
///
/// let words = "outliers --size 3 --threshold 500 | gaussian --sigma 1 --border nearest";
/// assert_eq!(clean, words.parse()?);
/// assert_eq!(clean, Filter::from_json(&clean.to_json())?);
/// # Ok::<(), volfilter::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Filter {
    pub(crate) specs: Vec<StageSpec>,
    pub(crate) output_type: Option<SampleType>,
    pub(super) voxel_size: Option<Lengths>,
    pub(crate) mask: Option<PathBuf>,
    /// The first method that was called on a stage which it does not suit.
    pub(super) misplaced: Option<&'static str>,
}

impl Filter {
    /// The constructors, which are in `ops`, end in this.
    pub(crate) fn of(spec: StageSpec) -> Self {
        Self { specs: vec![spec], ..Self::default() }
    }

    /// Sets an option of the last stage. If that has no such option, `mistake` is reported later.
    pub(crate) fn set(
        mut self,
        name: &'static str,
        value: impl Into<Argument>,
        mistake: Option<&'static str>,
    ) -> Self {
        match self.specs.last_mut().filter(|spec| spec.op.parameter(name).is_some()) {
            Some(spec) => drop(spec.arguments.insert(name, value.into())),
            None => self.misplaced = self.misplaced.or(mistake),
        }
        self
    }

    /// Appends the stages of `next`. Its mask, voxel size and output type, where set, take over.
    pub fn then(mut self, next: Self) -> Self {
        self.specs.extend(next.specs);
        Self {
            specs: self.specs,
            output_type: next.output_type.or(self.output_type),
            voxel_size: next.voxel_size.or(self.voxel_size),
            mask: next.mask.or(self.mask),
            misplaced: self.misplaced.or(next.misplaced),
        }
    }

    /// What lies past the edges of the volume.
    pub fn border(self, border: Border) -> Self {
        self.set("border", Argument::choice(border), None)
    }

    /// The outside value of [`Border::Constant`], in place of 0.
    pub fn fill(self, value: f64) -> Self {
        self.set("fill", value, None)
    }

    /// What a NaN in a window does.
    pub fn nan(self, rule: NanRule) -> Self {
        self.set("nan", Argument::choice(rule), None)
    }

    /// Runs the stage this many times, up to 100.
    pub fn repeat(self, times: usize) -> Self {
        self.set("repeat", times, None)
    }

    /// After a filter that smooths: gives the voxel minus the result, as a float.
    pub fn subtract(self) -> Self {
        self.set("subtract", true, Some("`subtract` must follow a filter that smooths"))
    }

    /// After a filter that smooths: gives the voxel over the result, or 0 where that is 0, as a
    /// float.
    pub fn divide(self) -> Self {
        self.set("divide", true, Some("`divide` must follow a filter that smooths"))
    }

    /// The type into which the whole chain's result is rounded and clipped.
    pub fn output_type(self, sample: SampleType) -> Self {
        Self { output_type: Some(sample), ..self }
    }

    /// The spacing with which the whole chain converts lengths, in place of the file's.
    pub fn voxel_size(self, size: Lengths) -> Self {
        Self { voxel_size: Some(size), ..self }
    }

    /// Confines the whole chain to the non-zero voxels of this file. The others are left out of
    /// every window, and copied.
    pub fn mask(self, file: impl AsRef<Path>) -> Self {
        Self { mask: Some(file.as_ref().to_owned()), ..self }
    }

    /// The spec as JSON, with its version, its defaults and any kernel written out.
    #[must_use]
    pub fn to_json(&self) -> String {
        super::json::pretty(&self.to_value())
    }

    pub(crate) fn to_value(&self) -> Value {
        let stages: Value = self.specs.iter().map(StageSpec::to_json).collect();
        let mut spec = json!({ "version": VERSION, "stages": stages });
        if let Some(sample) = self.output_type {
            spec["type"] = json!(sample);
        }
        if let Some(size) = self.voxel_size {
            spec["voxel-size"] = size.to_json();
        }
        if let Some(mask) = &self.mask {
            // The text may be saved in any folder.
            let mask = std::path::absolute(mask).unwrap_or_else(|_| mask.clone());
            spec["mask"] = mask.to_string_lossy().into();
        }
        spec
    }

    /// The spacing that was given in place of the file's.
    pub(crate) fn given_spacing(&self) -> Result<Option<Spacing>> {
        self.voxel_size.map(Lengths::as_spacing).transpose()
    }

    /// The stages in voxels, for this input.
    pub(crate) fn stages(&self, input: &StageInput) -> Result<Vec<Stage>> {
        self.resolve(input, self.specs.len() > 1)
    }

    /// For an input of which nothing is known, this finds every mistake that does not depend on it.
    pub(super) fn resolve(&self, input: &StageInput, numbered: bool) -> Result<Vec<Stage>> {
        if let Some(mistake) = self.misplaced {
            return Err(usage(mistake));
        }
        let mut volume = StageInput { spacing: self.given_spacing()?.or(input.spacing), ..*input };
        let mut stages = Vec::new();
        for (index, spec) in self.specs.iter().enumerate() {
            let here = |error| if numbered { in_stage(index, spec.op, error) } else { error };
            for _ in 0..spec.repetitions().map_err(here)? {
                let stage = spec.resolve(&volume).map_err(here)?;
                for (axis, factor) in stage.bin.into_iter().enumerate() {
                    volume.extent.iter_mut().for_each(|extent| extent[axis] /= factor);
                    let steps = volume.spacing.iter_mut().flat_map(|it| &mut it.steps[axis]);
                    steps.for_each(|step| *step *= factor as f64);
                }
                volume.values = stage.values;
                stages.push(Stage { number: index + 1, ..stage });
            }
        }
        Ok(stages)
    }
}

pub(super) fn in_stage(index: usize, op: &Op, error: Error) -> Error {
    located(format_args!("stage {} ({})", index + 1, op.name), error)
}
