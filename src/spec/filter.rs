//! The public description of what to compute.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    draft::VERSION,
    json,
    lengths::Lengths,
    located, names,
    op::{Op, StageInput},
    setting::Argument,
    stage_spec::StageSpec,
};
use crate::{
    error::{Error, Result},
    graph::{
        border::Border,
        compile::{CHAIN_MASK, INPUT, PREVIOUS},
        stage::{NanRule, Stage},
    },
    text::pretty_json,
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
    /// The further inputs, by their names.
    pub(crate) with: BTreeMap<String, PathBuf>,
    /// The error message for the first method that was called on a stage which it does not suit.
    pub(super) misplaced: Option<&'static str>,
}

impl Filter {
    /// Makes a filter of one stage. The constructors in `ops` all call this.
    pub(crate) fn of(spec: StageSpec) -> Self {
        Self { specs: vec![spec], ..Self::default() }
    }

    /// Sets an option of the last stage. If that stage has no such option, `mistake` is reported
    /// when the filter is used.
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

    /// Appends the stages of `next`. Its mask, further inputs, voxel size and output type, where
    /// set, take over.
    pub fn then(mut self, next: Self) -> Self {
        self.specs.extend(next.specs);
        self.with.extend(next.with);
        self.output_type = next.output_type.or(self.output_type);
        self.voxel_size = next.voxel_size.or(self.voxel_size);
        self.mask = next.mask.or(self.mask);
        Self { misplaced: self.misplaced.or(next.misplaced), ..self }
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

    /// Gives the whole chain a further input, which stages read by its name. It must lie on their
    /// grid. One image serves every slice, and one volume every channel and time point.
    ///
    /// ```
    /// use volfilter::Filter;
    ///
    /// let even = Filter::calc("v / flat").with("flat", "flat.tif");
    /// assert_eq!(even, "calc v / flat --with flat=flat.tif".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn with(mut self, name: impl Into<String>, file: impl AsRef<Path>) -> Self {
        self.with.insert(name.into(), file.as_ref().to_owned());
        self
    }

    /// Names the stage's result for later stages, as `--as` does.
    ///
    /// ```
    /// use volfilter::{Filter, Level};
    ///
    /// let body = Filter::threshold(Some(Level::Otsu), None).named("body");
    /// let smooth = body.then(Filter::calc("input")).then(Filter::gaussian(2.0).inside("body"));
    ///
    /// let words = "threshold --above otsu --as body | calc input | gaussian --sigma 2 --mask body";
    /// assert_eq!(smooth, words.parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn named(self, name: impl Into<String>) -> Self {
        self.set("as", name.into(), Some("`named` must follow a filter"))
    }

    /// Confines the stage to the non-zero voxels of a named volume, in place of the chain's
    /// [`mask`](Self::mask).
    pub fn inside(self, name: impl Into<String>) -> Self {
        self.set("mask", name.into(), Some("`inside` must follow a filter"))
    }

    /// The spec as JSON, with its version, its defaults and any kernel written out.
    #[must_use]
    pub fn to_json(&self) -> String {
        pretty_json(&self.to_value())
    }

    pub(crate) fn to_value(&self) -> Value {
        let stages: Value = self.specs.iter().map(StageSpec::to_json).collect();
        let mut spec = json!({ "version": VERSION, "stages": stages });
        if let Some(sample) = self.output_type {
            spec["type"] = json!(sample);
        }
        if let Some(size) = self.voxel_size {
            spec["voxel-size"] =
                if size.has_unit() { size.to_json() } else { format!("{size}px").into() };
        }
        if let Some(mask) = &self.mask {
            spec["mask"] = json::path(mask);
        }
        for (name, path) in &self.with {
            spec["with"][name] = json::path(path);
        }
        spec
    }

    /// The spacing that was given in place of the file's.
    pub(crate) fn given_spacing(&self) -> Result<Option<Spacing>> {
        self.voxel_size.map(Lengths::as_spacing).transpose()
    }

    /// Resolves the stages for this input, so that their lengths are in voxels.
    pub(crate) fn stages(&self, input: &StageInput) -> Result<Vec<Stage>> {
        self.resolve(input, self.specs.len() > 1, true)
    }

    /// Resolves the stages. If nothing is known of the input, this still finds every mistake that
    /// does not depend on it. Unless `knows_all_names` is set, an unknown name is taken for an
    /// input that will be given later.
    pub(super) fn resolve(
        &self,
        input: &StageInput,
        numbered: bool,
        knows_all_names: bool,
    ) -> Result<Vec<Stage>> {
        if let Some(mistake) = self.misplaced {
            return Err(Error::usage(mistake));
        }
        let mut volume = input.clone();
        volume.facts.spacing = self.given_spacing()?.or(input.facts.spacing);
        volume.named.remove(CHAIN_MASK);
        for name in self.with.keys() {
            volume.named.entry(name.clone()).or_default();
        }
        volume.named.keys().try_for_each(|name| names::check(name))?;
        volume.named.extend([INPUT, PREVIOUS].map(|name| (name.into(), volume.facts)));
        let mut stages = Vec::new();
        for (index, spec) in self.specs.iter().enumerate() {
            let here = |error| if numbered { in_stage(index, spec.op, error) } else { error };
            if knows_all_names {
                names::refuse_unknown(spec, &volume).map_err(here)?;
            }
            for left in (0..spec.repetitions().map_err(here)?).rev() {
                let (mask, gives_name) =
                    (spec.optional("mask"), spec.optional("as").filter(|_| left == 0));
                let stage = spec.resolve(&volume).map_err(here)?;
                let stage = Stage { number: index + 1, mask, gives_name, ..stage };
                stages.push(names::connect(stage, &mut volume).map_err(here)?);
            }
        }
        Ok(stages)
    }
}

pub(super) fn in_stage(index: usize, op: &Op, error: Error) -> Error {
    located(format!("stage {} ({})", index + 1, op.name), error)
}
