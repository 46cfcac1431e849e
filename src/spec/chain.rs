//! The public description of what to compute.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use ndarray::ArrayView3;
use serde_json::{Value, json};

use super::{
    grid::Grid,
    lengths::Lengths,
    located,
    recipe::{Recipe, VERSION},
    step::{Action, DEFAULT_TRUNCATE, StageSpec},
    text, usage,
    vocabulary::Kind,
    window::Window,
};
use crate::{
    error::{Error, Result},
    graph::{
        border::Border,
        stage::{Even, NanRule, Rank, Stage, Which},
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
    pub(super) steps: Vec<StageSpec>,
    pub(crate) output_type: Option<SampleType>,
    pub(super) voxel_size: Option<Lengths>,
    pub(crate) mask: Option<PathBuf>,
    /// The first method that was called on a stage which it does not suit.
    pub(super) misplaced: Option<&'static str>,
}

impl Filter {
    fn of(action: Action) -> Self {
        Self { steps: vec![StageSpec::new(action)], ..Self::default() }
    }

    /// `sorted[N / 2]` of the N valid voxels in the window.
    pub fn median(window: Window) -> Self {
        Self::of(Action::Rank { window, rank: Rank::Median(Even::default()) })
    }

    /// `sorted[min(floor(N * percent / 100), N - 1)]`.
    pub fn percentile(window: Window, percent: f64) -> Self {
        Self::of(Action::Rank { window, rank: Rank::Percentile(percent) })
    }

    /// `sorted[min(rank, N - 1)]`.
    pub fn rank(window: Window, rank: usize) -> Self {
        Self::of(Action::Rank { window, rank: Rank::Nth(rank) })
    }

    /// The least voxel in the window.
    pub fn min(window: Window) -> Self {
        Self::of(Action::Rank { window, rank: Rank::Min })
    }

    /// The greatest voxel in the window.
    pub fn max(window: Window) -> Self {
        Self::of(Action::Rank { window, rank: Rank::Max })
    }

    /// The median where the voxel is NaN or differs from it by `threshold` or more; else the voxel.
    pub fn outliers(window: Window, threshold: f64, which: Which) -> Self {
        Self::of(Action::Outliers { window, threshold, which })
    }

    /// The average of the valid voxels in the window.
    pub fn mean(window: Window) -> Self {
        Self::of(Action::Mean { window })
    }

    /// Gaussian smoothing. A sigma of 0 skips its axis.
    pub fn gaussian(sigma: impl Into<Lengths>) -> Self {
        let width = sigma.into();
        Self::of(Action::Gaussian { width, is_fwhm: false, truncate: DEFAULT_TRUNCATE })
    }

    /// Convolution with a kernel indexed `[z, y, x]`, as `scipy.ndimage.convolve`.
    pub fn convolve(kernel: ArrayView3<f64>) -> Self {
        let kernel = Grid::from_array(kernel);
        Self::of(Action::Convolve { kernel, correlate: false, normalize: false })
    }

    /// Correlation with a kernel indexed `[z, y, x]`, as `scipy.ndimage.correlate`.
    pub fn correlate(kernel: ArrayView3<f64>) -> Self {
        let kernel = Grid::from_array(kernel);
        Self::of(Action::Convolve { kernel, correlate: true, normalize: false })
    }

    /// Appends the stages of `next`. Its mask, voxel size and output type, where set, take over.
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        Self {
            steps: self.steps,
            output_type: next.output_type.or(self.output_type),
            voxel_size: next.voxel_size.or(self.voxel_size),
            mask: next.mask.or(self.mask),
            misplaced: self.misplaced.or(next.misplaced),
        }
    }

    /// What lies past the edges of the volume.
    pub fn border(mut self, border: Border) -> Self {
        self.steps.last_mut().into_iter().for_each(|step| step.border = border);
        self
    }

    /// The outside value of [`Border::Constant`], in place of 0.
    pub fn fill(mut self, value: f64) -> Self {
        self.steps.last_mut().into_iter().for_each(|step| step.fill = Some(value));
        self
    }

    /// What a NaN in a window does.
    pub fn nan(mut self, rule: NanRule) -> Self {
        self.steps.last_mut().into_iter().for_each(|step| step.nan = rule);
        self
    }

    /// What a median gives for an even number of voxels.
    pub fn even(mut self, choice: Even) -> Self {
        match self.steps.last_mut().map(|step| &mut step.action) {
            Some(Action::Rank { rank: Rank::Median(even), .. }) => *even = choice,
            _ => self.misplaced = self.misplaced.or(Some("`even` must follow a median")),
        }
        self
    }

    /// Cuts a Gaussian off at this many sigmas, in place of 4.
    pub fn truncate(mut self, sigmas: f64) -> Self {
        match self.steps.last_mut().map(|step| &mut step.action) {
            Some(Action::Gaussian { truncate, .. }) => *truncate = sigmas,
            _ => self.misplaced = self.misplaced.or(Some("`truncate` must follow a Gaussian")),
        }
        self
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

    /// Reads a spec, or the spec inside a report.
    ///
    /// # Errors
    /// [`Error::Usage`] names the stage and word of a mistake.
    pub fn from_json(text: &str) -> Result<Self> {
        Recipe::from_json(text, Path::new(""))?.build()
    }

    /// The spec as JSON, with its version, its defaults and any kernel written out.
    #[must_use]
    pub fn to_json(&self) -> String {
        super::json::pretty(&self.to_value())
    }

    pub(crate) fn to_value(&self) -> Value {
        let stages: Value = self.steps.iter().map(StageSpec::to_json).collect();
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

    /// Whether the first planes may need the last ones.
    pub(crate) fn wraps(&self) -> bool {
        self.steps.iter().any(|step| step.border == Border::Wrap)
    }

    pub(crate) fn has_units(&self) -> bool {
        self.steps.iter().any(StageSpec::has_unit)
    }

    /// The first FWHM that has no unit, and its numbers.
    pub(crate) fn fwhm_in_voxels(&self) -> Option<(Lengths, [f64; 3])> {
        self.steps.iter().find_map(|step| match step.action {
            Action::Gaussian { width, is_fwhm: true, .. } if !width.has_unit() => {
                Some((width, width.in_voxels(None).ok()?))
            }
            _ => None,
        })
    }

    pub(crate) fn replaces_outliers(&self) -> bool {
        self.steps.iter().any(|step| step.kind() == Kind::Outliers)
    }

    /// Each stage's name and window, such as `median 7x7x7`.
    pub(crate) fn describe(&self, stages: &[Stage]) -> Vec<String> {
        let named = |(step, stage): (&StageSpec, _)| {
            format!("{} {}", step.kind().name(), text::window(stage))
        };
        self.steps.iter().zip(stages).map(named).collect()
    }

    /// The spacing that was given in place of the file's.
    pub(crate) fn given_spacing(&self) -> Result<Option<Spacing>> {
        self.voxel_size.map(Lengths::as_spacing).transpose()
    }

    /// The stages in voxels, for a volume with this spacing.
    pub(crate) fn stages(&self, spacing: &Spacing) -> Result<Vec<Stage>> {
        self.resolve(Some(spacing), self.steps.len() > 1)
    }

    /// Without a `spacing`, this finds every mistake that does not depend on the volume.
    pub(super) fn resolve(&self, spacing: Option<&Spacing>, numbered: bool) -> Result<Vec<Stage>> {
        if let Some(mistake) = self.misplaced {
            return Err(usage(mistake));
        }
        let given = self.given_spacing()?;
        let resolve = |(index, step): (usize, &StageSpec)| {
            step.resolve(given.as_ref().or(spacing))
                .map_err(|error| if numbered { in_stage(index, step.kind(), error) } else { error })
        };
        self.steps.iter().enumerate().map(resolve).collect()
    }
}

pub(super) fn in_stage(index: usize, kind: Kind, error: Error) -> Error {
    located(format_args!("stage {} ({})", index + 1, kind.name()), error)
}

impl FromStr for Filter {
    type Err = Error;

    /// Reads what `volfilter run` takes: stages in the words of the commands, or JSON.
    fn from_str(text: &str) -> Result<Self> {
        Recipe::from_text(text, Path::new(""))?.build()
    }
}
