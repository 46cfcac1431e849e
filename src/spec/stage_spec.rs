//! One stage of a chain as it was asked for, with its lengths still in their units.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    op::{EdgeDefaults, Op, Parameter, Scope, StageInput, Syntax},
    setting::{Argument, Given, Setting},
    usage,
    window::{WINDOW, Window},
};
use crate::{
    error::Result,
    format::Header,
    graph::{
        border::Border,
        stage::{Edges, NanRule, OutputType, Stage},
    },
    text::counted,
};

/// A filter with the values of its options, defaults included.
#[derive(Clone, Debug, PartialEq)]
pub struct StageSpec {
    pub op: &'static Op,
    pub(super) arguments: BTreeMap<&'static str, Argument>,
}

impl StageSpec {
    pub fn new(op: &'static Op) -> Self {
        let default = |parameter: &'static Parameter| {
            let default = Setting::typed(parameter, parameter.default?).read();
            Some((parameter.name, default.expect("a default is valid")))
        };
        let nan = if op.edges.propagates_nan() { NanRule::Propagate } else { NanRule::Omit };
        let mut spec = Self { op, arguments: op.all_parameters().filter_map(default).collect() };
        if matches!(op.edges, EdgeDefaults::BorderByValues | EdgeDefaults::FixedBorder) {
            spec.arguments.remove("border");
        }
        spec.with("nan", Argument::choice(nan))
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Argument>) -> Self {
        self.arguments.insert(name, value.into());
        self
    }

    pub fn with_window(mut self, window: Window) -> Self {
        self.arguments.extend(window.arguments);
        self
    }

    pub(super) fn from_settings(op: &'static Op, settings: &[Setting]) -> Result<Self> {
        let mut spec = Self::new(op);
        for setting in settings.iter().filter(|it| it.parameter.scope != Scope::Chain) {
            spec = spec.with(setting.parameter.name, setting.read()?);
        }
        if op.parameters.contains(&WINDOW) {
            spec.complete_window()?;
        }
        Ok(spec)
    }

    /// The value of an option, if it is given or has a default.
    pub fn optional<T: From<Argument>>(&self, name: &str) -> Option<T> {
        self.arguments.get(name).cloned().map(T::from)
    }

    /// The value of an option that the filter needs.
    pub fn get<T: From<Argument>>(&self, name: &'static str) -> Result<T> {
        Ok(self.arguments[self.one_of(&[name])?].clone().into())
    }

    /// As `optional`, for all channels or for each.
    pub fn per_channel<T: From<Argument>>(
        &self,
        name: &str,
        volume: &StageInput,
    ) -> Result<Vec<Option<T>>> {
        let Some(Argument::Channels(each)) = self.arguments.get(name) else {
            return Ok(vec![self.optional(name)]);
        };
        match volume.header.map(Header::channels) {
            Some(channels) if channels != each.len() => Err(usage(format!(
                "--{name} has values for {}, but the input has {channels}; give one value, or one for each",
                counted(each.len() as u64, "channel")
            ))),
            _ => Ok(each.iter().map(|it| Some(it.clone().into())).collect()),
        }
    }

    /// As `optional`, for a number that must be finite and 0 or more.
    pub fn magnitude(&self, name: &str) -> Result<Option<f64>> {
        as_magnitude(name, self.optional(name))
    }

    /// The same for all channels or for each.
    pub fn magnitudes(&self, name: &str, volume: &StageInput) -> Result<Vec<Option<f64>>> {
        self.per_channel(name, volume)?.into_iter().map(|it| as_magnitude(name, it)).collect()
    }

    /// As `get`, for a choice among the variants of an enum.
    pub fn choice<T: DeserializeOwned>(&self, name: &'static str) -> Result<T> {
        self.get(name).map(Argument::variant)
    }

    /// The one of these options that is given. None and two are both refused.
    pub fn one_of(&self, names: &[&'static str]) -> Result<&'static str> {
        self.at_most_one(names)?.ok_or_else(|| {
            let parameters = names.iter().map(|name| self.op.parameter(name).expect("an option"));
            let options: Vec<_> =
                parameters.map(|it| format!("--{} {}", it.name, it.syntax.placeholder())).collect();
            usage(format!("{} needs {}", self.op.name, options.join(" or ")))
        })
    }

    pub fn at_most_one(&self, names: &[&'static str]) -> Result<Option<&'static str>> {
        let mut given = names.iter().copied().filter(|name| self.arguments.contains_key(name));
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                Err(usage(format!("--{first} and --{second} cannot be used together; drop one")))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn has_units(&self) -> bool {
        self.arguments
            .values()
            .any(|argument| matches!(argument, Argument::Lengths(it) if it.has_unit()))
    }

    pub(super) fn border(&self) -> Border {
        self.optional("border").map_or(Border::default(), Argument::variant)
    }

    pub(super) fn resolve(&self, volume: &StageInput) -> Result<Stage> {
        // A constructor can be given a variant or a level that its option does not take.
        for parameter in self.op.all_parameters() {
            if let (Syntax::Choice(_) | Syntax::Level | Syntax::Interval(_), Some(argument)) =
                (parameter.syntax, self.arguments.get(parameter.name))
            {
                Setting { parameter, given: Given::Json(argument.to_json()) }.read()?;
            }
        }
        let (name, border, fill) = (self.op.name, self.border(), self.optional("fill"));
        let nan = self.choice("nan")?;
        if let Some(option) = self.arguments.keys().find(|it| self.op.edges.refuses(it)) {
            return Err(usage(format!(
                "{name} always repeats the edge voxel, so it takes no --{option}; drop it"
            )));
        }
        if fill.is_some() && border != Border::Constant {
            return Err(usage("--fill has no effect without --border constant; add that"));
        }
        if nan == NanRule::Omit && self.op.edges.propagates_nan() {
            return Err(usage(format!(
                "{name} cannot leave NaN out of its sums; use --nan propagate or --nan error"
            )));
        }
        let edges = Edges { border, fill: fill.unwrap_or(0.0), nan };
        let stage = Stage { name, edges, ..(self.op.resolve)(self, volume)? };
        let stage = match ["subtract", "divide"].map(|name| self.optional(name) == Some(true)) {
            [false, false] => return Ok(stage),
            [true, false] => stage.followed_by(|builder, v, smooth| builder.subtract(v, smooth)),
            [false, true] => stage.followed_by(|builder, v, smooth| {
                builder.calculate(builder.voxel(v) / builder.voxel(smooth))
            }),
            [true, true] => {
                return Err(usage("--subtract and --divide cannot be used together; drop one"));
            }
        };
        let how = if self.get("subtract")? { "subtracted" } else { "divided" };
        let detail = Some(stage.detail.as_ref().map_or(how.into(), |it| format!("{it}, {how}")));
        Ok(Stage { detail, ..stage }.gives(OutputType::Float))
    }

    pub(super) fn repetitions(&self) -> Result<usize> {
        const MOST: usize = 100;
        match self.get("repeat")? {
            count @ 1..=MOST => Ok(count),
            count => Err(usage(format!("--repeat takes 1 to {MOST}, not {count}"))),
        }
    }

    /// Spells out every default, so that the text keeps its meaning and equal stages read the same.
    pub(super) fn to_json(&self) -> Value {
        let mut fields = Map::from_iter([("filter".into(), self.op.name.into())]);
        let plain = Self::new(self.op).arguments;
        let is_told =
            |it: &&Parameter| !it.is_extra || self.arguments.get(it.name) != plain.get(it.name);
        for Parameter { name, .. } in self.op.all_parameters().filter(is_told) {
            let zero = (*name == "fill" && self.border() == Border::Constant).then(|| 0.into());
            let value = self.arguments.get(name).map(Argument::to_json).or(zero);
            fields.extend(value.map(|value| (name.to_string(), value)));
        }
        fields.into()
    }
}

fn as_magnitude(name: &str, number: Option<f64>) -> Result<Option<f64>> {
    match number {
        Some(number) if !(number.is_finite() && number >= 0.0) => {
            Err(usage(format!("--{name} must be a finite number, 0 or more, not {number}")))
        }
        fine => Ok(fine),
    }
}
