//! How a filter declares its name and options, once for commands, chains and JSON.

use std::collections::BTreeMap;

use super::stage_spec::StageSpec;
use crate::{
    error::{Error, Result},
    format::Header,
    graph::{facts::Facts, stage::Stage},
    message::usage,
    volume::{Extent, SampleType},
};

/// The definition of one filter.
pub struct Op {
    pub name: &'static str,
    /// One line for the help.
    pub about: &'static str,
    /// Where the help lists it.
    pub group: Group,
    /// What follows `volfilter NAME`. The tests run each.
    pub examples: &'static [&'static str],
    /// Its own options, in groups that filters can share, such as [`WINDOW`](super::WINDOW).
    pub parameters: &'static [&'static [Parameter]],
    pub edges: EdgeDefaults,
    /// Checks the options, and puts lengths in voxels.
    pub resolve: fn(&StageSpec, &StageInput) -> Result<Stage>,
}

/// What is known of the volume that a stage reads. Before a file is open, nothing is.
#[derive(Clone, Debug, Default)]
pub struct StageInput<'a> {
    pub facts: Facts,
    /// The volumes that have a name. A further input has no grid until a stage has read it.
    pub named: BTreeMap<String, Facts>,
    /// The header of the chain's input.
    pub header: Option<&'a Header>,
    /// For each volume of the first time point, the volumes of its channel at all time points.
    pub time_series: &'a [Vec<usize>],
}

impl StageInput<'_> {
    pub fn extent(&self) -> Option<Extent> {
        self.facts.grid.map(|grid| grid.extent)
    }
}

/// What a filter does at the edges and with NaN by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeDefaults {
    /// It reflects the volume, and leaves NaN out.
    Usual,
    /// It reflects the volume, and cannot leave NaN out.
    PropagatesNan,
    /// It leaves NaN out, and its border depends on what the values are.
    BorderByValues,
    /// It repeats the edge voxel and takes no other border. It cannot leave NaN out.
    FixedBorder,
}

impl EdgeDefaults {
    pub(super) fn propagates_nan(self) -> bool {
        matches!(self, Self::PropagatesNan | Self::FixedBorder)
    }

    /// Whether a filter refuses this option.
    pub(super) fn refuses(self, option: &str) -> bool {
        self == Self::FixedBorder && ["border", "fill"].contains(&option)
    }
}

/// The purpose of a filter, which decides its section in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// It removes noise.
    Denoise,
    /// It removes the background, or finds edges and spots.
    Features,
    /// It changes the shapes of objects, masks and labels.
    Morphology,
    /// It makes a mask, or changes the range of the values.
    Intensity,
    /// It finds, sorts or measures whole objects.
    Objects,
    /// It changes the grid.
    Geometry,
}

impl Op {
    /// Lists the filter's own options, and then the shared ones.
    pub fn all_parameters(&self) -> impl Iterator<Item = &'static Parameter> + use<> {
        self.parameters.iter().copied().flatten().chain([&REPEAT, &AS]).chain(SHARED)
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&'static Parameter> {
        self.all_parameters().find(|parameter| parameter.name == name)
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// All the filters, and for the names that other programs use, what to write here.
#[derive(Clone, Copy)]
pub struct OpTable(pub &'static [&'static Op], pub &'static [(&'static str, &'static str)]);

impl OpTable {
    pub fn named(self, name: &str) -> Result<&'static Op> {
        let known = self.0.iter().copied().find(|op| op.name.eq_ignore_ascii_case(name));
        known.ok_or_else(|| match self.in_place_of(name) {
            Some(ours) => usage!("unknown filter '{name}'; try {ours}"),
            None => unknown("filter", name, "", self.0.iter().map(|op| op.name)),
        })
    }

    /// Returns the stage that does what other programs call `name`.
    pub fn in_place_of(self, name: &str) -> Option<&'static str> {
        let is_among = |names: &str| names.split(' ').any(|it| it.eq_ignore_ascii_case(name));
        self.1.iter().find(|(names, _)| is_among(names)).map(|&(_, ours)| ours)
    }

    /// The names of the filters that take the option `name`.
    pub fn owners(self, name: &str) -> Vec<&'static str> {
        self.0.iter().filter(|op| op.parameter(name).is_some()).map(|op| op.name).collect()
    }

    /// The option `name` of `op`, which the user writes after `dashes`.
    pub fn parameter(self, op: &Op, name: &str, dashes: &str) -> Result<&'static Parameter> {
        // Only JSON gives an expression by the name of its option.
        let is_named = |it: &&Parameter| it.syntax != Syntax::Expression || dashes.is_empty();
        op.parameter(name).ok_or_else(|| {
            let owners = self.owners(name).join(", ");
            if owners.is_empty() {
                let options = op.all_parameters().filter(is_named);
                return unknown("option", name, dashes, options.map(|it| it.name));
            }
            let own = op.parameters.iter().copied().flatten();
            let spelled = |it: &Parameter| match is_named(&it) {
                true => format!("{dashes}{}", it.name),
                false => "an expression".into(),
            };
            let own = own.map(spelled).collect::<Vec<_>>().join(", ");
            Error::usage(format!("'{dashes}{name}' belongs to {owners}; {} takes {own}", op.name))
        })
    }
}

/// The declaration of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: &'static str,
    pub syntax: Syntax,
    pub help: &'static str,
    /// The default value, as a user would type it.
    pub default: Option<&'static str>,
    pub scope: Scope,
    /// JSON may give a value for each channel, as `{"channels": [..]}`.
    pub is_per_channel: bool,
}

impl Parameter {
    pub const fn new(name: &'static str, syntax: Syntax, help: &'static str) -> Self {
        let default = if matches!(syntax, Syntax::Switch) { Some("false") } else { None };
        Self { name, syntax, help, default, scope: Scope::Filter, is_per_channel: false }
    }

    pub const fn per_channel(self) -> Self {
        Self { is_per_channel: true, ..self }
    }

    /// Gives the option a default.
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

/// What an option governs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What one stage computes.
    Filter,
    /// How one stage treats edges and NaN.
    Edges,
    /// All stages at once.
    Chain,
}

/// The form of an option's value. The string in a variant is its placeholder in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Switch,
    Choice(&'static [&'static str]),
    Number(&'static str),
    Count(&'static str),
    /// Whole voxels along each axis.
    Widths,
    Lengths,
    /// One number, or one length with a unit.
    Length,
    /// The size of an object.
    Size,
    Level,
    /// Two levels, or two numbers, as `A:B`.
    Interval(&'static str),
    /// A kernel or a footprint.
    NumberBlock,
    Path,
    /// Lengths, or the word `finest`.
    Spacing,
    /// The name of a volume.
    Name,
    /// `NAME=FILE`, which may be given many times.
    Binding,
    /// Arithmetic, which follows its filter without the name of its option.
    Expression,
}

impl Syntax {
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Switch | Self::Choice(_) => "WORD",
            Self::Number(placeholder) | Self::Count(placeholder) | Self::Interval(placeholder) => {
                placeholder
            }
            Self::Level => "LEVEL",
            Self::Widths | Self::Lengths | Self::Spacing => "X,Y,Z",
            Self::Length => "LENGTH",
            Self::Size => "SIZE",
            Self::Name => "NAME",
            Self::Binding => "NAME=FILE",
            Self::Expression => "EXPRESSION",
            Self::NumberBlock | Self::Path => "FILE",
        }
    }
}

/// The NumPy spelling of a choice that is a sample type, such as `uint8`.
pub fn synonym(choice: &str) -> Option<&'static str> {
    choice.parse().ok().map(SampleType::numpy_name)
}

const fn shared(scope: Scope, name: &'static str, syntax: Syntax, help: &'static str) -> Parameter {
    Parameter { scope, ..Parameter::new(name, syntax, help) }
}

const REPEAT: Parameter =
    Parameter::new("repeat", Syntax::Count("N"), "Run the filter this many times").or("1");

const AS: Parameter = Parameter::new("as", Syntax::Name, "Name the result for later stages");

/// The options of the filters that smooth.
#[rustfmt::skip]
pub const BACKGROUND: &[Parameter] = &[
    Parameter::new("subtract", Syntax::Switch,
        "Give the voxel minus the result, as a float: removes a background"),
    Parameter::new("divide", Syntax::Switch,
        "Give the voxel over the result, as a float: evens out a shading"),
];

/// The options that every filter takes.
#[rustfmt::skip]
pub const SHARED: &[Parameter] = &[
    shared(Scope::Edges, "border",
        Syntax::Choice(&["reflect", "mirror", "nearest", "wrap", "constant", "shrink"]),
        "What lies past the edges; shrink leaves it out").or("reflect"),
    shared(Scope::Edges, "fill", Syntax::Number("V"),
        "The outside value of --border constant [default: 0]"),
    shared(Scope::Edges, "nan", Syntax::Choice(&["omit", "propagate", "error"]),
        "What a NaN in a window does [default: omit; convolve and derivatives propagate]"),
    shared(Scope::Chain, "mask", Syntax::Path,
        "Filter only where this file or named volume is non-zero; other voxels are copied, or 0 in a difference or threshold"),
    shared(Scope::Chain, "with", Syntax::Binding,
        "A further input, which stages read by its NAME; may be repeated"),
    shared(Scope::Chain, "type",
        Syntax::Choice(&["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"]),
        "Sample type of the output; values are rounded and clipped, never rescaled"),
    shared(Scope::Chain, "voxel-size", Syntax::Lengths,
        "Spacing for lengths and sizes, in place of the file's: 0.3,0.3,2um, or 1px for voxels"),
];

/// Returns the known word of which `word` is a slip, or a shorter or longer form. Words that only
/// look alike, such as `invert` and `convert`, do not count.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(MOST_SHOWN).collect();
    let slips = |name: &str| strsim::osa_distance(&word, &name.to_lowercase());
    let is_near = |name: &&str| {
        slips(name) <= word.len().max(name.len()) / 4
            || word.len() >= 3 && name.starts_with(&word)
            || name.len() >= 3 && word.starts_with(name)
    };
    known.iter().copied().filter(is_near).min_by_key(|name| slips(name))
}

/// The most characters of an unknown word that count.
const MOST_SHOWN: usize = 40;

/// Refuses `word`, and suggests the nearest of `known` or else lists them. `dashes` is what the
/// user writes before such a word.
pub(super) fn unknown<'a>(
    what: &str,
    word: &str,
    dashes: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let known = Vec::from_iter(known);
    let advice = match nearest(word, &known) {
        Some(name) => format!("did you mean '{dashes}{name}'?"),
        None => format!("use one of {dashes}{}", known.join(&format!(", {dashes}"))),
    };
    usage!("unknown {what} '{dashes}{word:.MOST_SHOWN$}'; {advice}")
}
