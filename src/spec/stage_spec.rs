//! One stage of a chain as it was asked for, with its lengths still in their units.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    number_block::VolumeReader,
    op::{EdgeDefaults, Op, Parameter, Scope, StageInput, Syntax},
    setting::{Argument, Setting},
    size::Size,
    window::{WINDOW, Window},
};
use crate::{
    error::{Error, Result},
    format::Header,
    graph::{
        border::Border,
        builder::Builder,
        stage::{Edges, NanRule, OutputType, Stage},
    },
    message::{message, parameter, parameter_set_to, usage},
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

    pub(super) fn from_settings(
        op: &'static Op,
        settings: &[Setting],
        read_volume: VolumeReader,
    ) -> Result<Self> {
        let mut spec = Self::new(op);
        for setting in settings.iter().filter(|it| it.parameter.scope != Scope::Chain) {
            spec = spec.with(setting.parameter.name, setting.read_with(read_volume)?);
        }
        // A spec holds the voxels of a PSF, so the file's spacing must become an option.
        if let Some(Argument::NumberBlock(psf)) = spec.arguments.get_mut("psf")
            && let Some(spacing) = psf.spacing.take()
        {
            spec.arguments.entry("psf-spacing").or_insert(spacing.into());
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

    /// The values of an option that may differ by channel: one for all channels, or one for each.
    pub fn per_channel<T: From<Argument>>(
        &self,
        name: &'static str,
        volume: &StageInput,
    ) -> Result<Vec<Option<T>>> {
        let Some(Argument::Channels(each)) = self.arguments.get(name) else {
            return Ok(vec![self.optional(name)]);
        };
        if let Some(channels) = volume.header.map(Header::channels).filter(|&it| it != each.len()) {
            let given = counted(each.len() as u64, "channel");
            return Err(usage!(
                parameter(name),
                " has values for {given}, but the input has {channels}; give one value, or one \
                 for each"
            ));
        }
        Ok(each.iter().map(|it| Some(it.clone().into())).collect())
    }

    /// The value of a required option that chooses a variant of an enum.
    pub fn choice<T: DeserializeOwned>(&self, name: &'static str) -> Result<T> {
        self.get(name).map(Argument::variant)
    }

    /// Returns which of these options is given. It is an error to give none, or two.
    pub fn one_of(&self, names: &[&'static str]) -> Result<&'static str> {
        self.at_most_one(names)?.ok_or_else(|| {
            let mut refusal = message!(self.op.name);
            for (index, name) in names.iter().enumerate() {
                let form = self.op.parameter(name).expect("an option").syntax.placeholder();
                refusal.push(if index == 0 { " needs " } else { " or " });
                refusal.push(parameter_set_to(name, form));
            }
            Error::usage(refusal)
        })
    }

    pub fn at_most_one(&self, names: &[&'static str]) -> Result<Option<&'static str>> {
        let mut given = names.iter().copied().filter(|name| self.arguments.contains_key(name));
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => Err(exclusive(first, second)),
            (first, _) => Ok(first),
        }
    }

    pub fn has_units(&self) -> bool {
        self.arguments.values().any(|argument| match argument {
            Argument::Lengths(lengths) => lengths.has_unit(),
            Argument::Size(size) => !matches!(size, Size::Voxels(_)),
            _ => false,
        })
    }

    pub fn border(&self) -> Border {
        self.optional("border").map_or(Border::default(), Argument::variant)
    }

    pub(super) fn resolve(&self, volume: &StageInput) -> Result<Stage> {
        // A constructor can be given a variant or a level that its option does not take.
        for parameter in self.op.all_parameters() {
            if let (
                Syntax::Choice(_) | Syntax::Size | Syntax::Level | Syntax::Interval(_),
                Some(argument),
            ) = (parameter.syntax, self.arguments.get(parameter.name))
            {
                Setting::json(parameter, argument.to_json()).read()?;
            }
        }
        let (name, border, fill) = (self.op.name, self.border(), self.optional("fill"));
        let nan = self.choice("nan")?;
        if let Some(&option) = self.arguments.keys().find(|it| self.op.edges.refuses(it)) {
            return Err(usage!(
                "{name} always repeats the edge voxel, so it takes no ",
                parameter(option),
                "; drop it"
            ));
        }
        if fill.is_some() && border != Border::Constant {
            let (fill, constant) = (parameter("fill"), parameter_set_to("border", "constant"));
            return Err(usage!(fill, " has no effect without ", constant, "; add that"));
        }
        if nan == NanRule::Omit && self.op.edges.propagates_nan() {
            let [one, other] = ["propagate", "error"].map(|it| parameter_set_to("nan", it));
            return Err(usage!(
                "{name} cannot leave NaN out of its sums; use ",
                one,
                " or ",
                other
            ));
        }
        let edges = Edges { border, fill: fill.unwrap_or(0.0), nan };
        let stage = Stage { name, edges, ..(self.op.resolve)(self, volume)? };
        let (how, stage) = match ["subtract", "divide"].map(|it| self.optional(it) == Some(true)) {
            [false, false] => return Ok(stage),
            [true, false] => ("subtracted", stage.followed_by(Builder::subtract)),
            [false, true] => ("divided", stage.followed_by(Builder::divide)),
            [true, true] => return Err(exclusive("subtract", "divide")),
        };
        let detail = Some(stage.detail.as_ref().map_or(how.into(), |it| format!("{it}, {how}")));
        Ok(Stage { detail, ..stage }.gives(OutputType::Float))
    }

    pub(super) fn repetitions(&self) -> Result<usize> {
        const MOST: usize = 100;
        match self.get("repeat")? {
            count @ 1..=MOST => Ok(count),
            count => Err(usage!(parameter("repeat"), " takes 1 to {MOST}, not {count}")),
        }
    }

    /// Spells out every default, so that the text keeps its meaning and equal stages read the same.
    pub(super) fn to_json(&self) -> Value {
        let mut fields = Map::from_iter([("filter".into(), self.op.name.into())]);
        for Parameter { name, .. } in self.op.all_parameters() {
            let zero = (*name == "fill" && self.border() == Border::Constant).then(|| 0.into());
            let value = self.arguments.get(name).map(Argument::to_json).or(zero);
            fields.extend(value.map(|value| (name.to_string(), value)));
        }
        fields.into()
    }
}

fn exclusive(first: &'static str, second: &'static str) -> Error {
    usage!(parameter(first), " and ", parameter(second), " cannot be used together; drop one")
}
