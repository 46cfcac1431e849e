//! The value of one option: as it was given, which is a setting, and once read, an argument.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    grid::Grid,
    json,
    lengths::{Lengths, per_axis},
    located,
    op::{Parameter, Syntax, synonym, unknown},
    usage,
};
use crate::{error::Result, graph::level::Level, volume::Extent};

/// What [`Syntax::Spacing`] takes in place of lengths.
pub const FINEST: &str = "finest";

macro_rules! arguments {
    ($($variant:ident($type:ty)),+) => {
        /// The value of an option, with one variant for each [`Syntax`].
        #[derive(Clone, Debug, PartialEq)]
        pub enum Argument {
            $($variant($type)),+
        }

        $(impl From<$type> for Argument {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl From<Argument> for $type {
            fn from(argument: Argument) -> Self {
                let Argument::$variant(value) = argument else {
                    panic!("{argument:?} is read as another type than its option declares")
                };
                value
            }
        })+
    };
}

arguments! {
    Switch(bool), Choice(String), Number(f64), Count(usize),
    Widths(Extent), Lengths(Lengths), Grid(Grid), Path(PathBuf),
    Level(Level), Interval([Level; 2]), Channels(Vec<Argument>)
}

impl Argument {
    /// The choice that names a variant of an enum.
    pub fn choice(variant: impl Serialize) -> Self {
        Self::Choice(json!(variant).as_str().expect("a plain enum").into())
    }

    pub fn variant<T: DeserializeOwned>(self) -> T {
        T::deserialize(self.to_json()).expect("each choice of an option names a variant")
    }

    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Switch(switch) => json!(switch),
            Self::Choice(word) => json!(word),
            Self::Number(number) => json::number(*number),
            Self::Count(count) => json!(count),
            Self::Widths(widths) => json!(widths),
            Self::Lengths(lengths) => lengths.to_json(),
            Self::Level(level) => level.given().map_or(json!(level.to_string()), json::number),
            Self::Interval([from, to]) => json!(format!("{from}:{to}")),
            Self::Grid(grid) => grid.to_json(),
            Self::Path(path) => json::path(path),
            Self::Channels(each) => {
                json!({ "channels": Vec::from_iter(each.iter().map(Self::to_json)) })
            }
        }
    }
}

/// An option with its value, not yet read.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub(super) parameter: &'static Parameter,
    pub(super) given: Given,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Given {
    Typed(OsString),
    Json(Value),
}

impl Setting {
    /// An option from the command line. A switch has the value `true`.
    pub fn typed(parameter: &'static Parameter, value: impl Into<OsString>) -> Self {
        Self { parameter, given: Given::Typed(value.into()) }
    }

    pub(super) fn read(&self) -> Result<Argument> {
        let argument = match &self.given {
            Given::Json(Value::Object(fields)) if self.parameter.is_per_channel => {
                self.channels(fields).map(Argument::Channels)
            }
            _ => self.read_one(),
        };
        argument.map_err(|error| located(format_args!("--{}", self.parameter.name), error))
    }

    fn channels(&self, fields: &Map<String, Value>) -> Result<Vec<Argument>> {
        let each = fields.get("channels").and_then(Value::as_array);
        let each = each.filter(|each| fields.len() == 1 && !each.is_empty()).ok_or_else(|| {
            usage(r#"give one value, or one for each channel, as in {"channels": [40, 55]}"#)
        })?;
        each.iter().map(|it| Self { given: Given::Json(it.clone()), ..*self }.read_one()).collect()
    }

    fn read_one(&self) -> Result<Argument> {
        match self.parameter.syntax {
            Syntax::Switch => self.switch().map(Argument::Switch),
            Syntax::Choice(known) => self.choice(known).map(Argument::Choice),
            Syntax::Number(_) => self.number().map(Argument::Number),
            Syntax::Count(_) => whole_number(&self.text()).map(Argument::Count),
            Syntax::Widths => self.widths().map(Argument::Widths),
            Syntax::Lengths => self.text().parse().map(Argument::Lengths),
            Syntax::Level => self.text().parse().map(Argument::Level),
            Syntax::Interval(form) => self.interval(form).map(Argument::Interval),
            Syntax::Grid => self.grid().map(Argument::Grid),
            Syntax::Path => self.path().map(Argument::Path),
            Syntax::Spacing if self.text().eq_ignore_ascii_case(FINEST) => {
                Ok(Argument::Choice(FINEST.into()))
            }
            Syntax::Spacing => self.text().parse().map(Argument::Lengths),
            Syntax::Name | Syntax::Expression | Syntax::Binding => {
                Ok(Argument::Choice(self.text()))
            }
        }
    }

    /// The names and files of `NAME=FILE`, or of a JSON object.
    pub(super) fn bindings(&self) -> Result<Vec<(String, PathBuf)>> {
        let split = |text: &OsStr| {
            let bytes = text.as_encoded_bytes();
            let (name, rest) = bytes.split_at(bytes.iter().position(|it| *it == b'=')?);
            // SAFETY: the bytes are those of an `OsStr`, cut just after an ASCII character.
            let path = unsafe { OsStr::from_encoded_bytes_unchecked(&rest[1..]) };
            Some((String::from_utf8_lossy(name).trim().to_owned(), PathBuf::from(path)))
        };
        let pairs: Option<Vec<_>> = match &self.given {
            Given::Json(Value::Object(fields)) => {
                fields.iter().map(|(name, it)| Some((name.clone(), it.as_str()?.into()))).collect()
            }
            Given::Json(other) => {
                other.as_str().and_then(|it| split(it.as_ref())).map(|it| vec![it])
            }
            Given::Typed(text) => split(text).map(|it| vec![it]),
        };
        pairs.filter(|pairs| pairs.iter().all(|it| !it.1.as_os_str().is_empty())).ok_or_else(|| {
            usage(format!("--with: '{}' is not NAME=FILE, as in flat=flat.tif", self.text()))
        })
    }

    /// JSON is read as the words that it stands for: `[7, 7, 3]` as `7,7,3`.
    pub(super) fn text(&self) -> String {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match &self.given {
            Given::Typed(text) => text.to_string_lossy().trim().to_owned(),
            Given::Json(Value::Array(items)) => {
                items.iter().map(word).collect::<Vec<_>>().join(",")
            }
            Given::Json(value) => word(value).trim().to_owned(),
        }
    }

    fn switch(&self) -> Result<bool> {
        let text = self.text();
        text.to_lowercase().parse().map_err(|_| usage(format!("'{text}' is not true or false")))
    }

    fn choice(&self, known: &[&str]) -> Result<String> {
        let text = self.text();
        let typed = text.to_lowercase();
        let word = known.iter().find(|word| **word == typed || synonym(word) == Some(&typed));
        let word = word.map(|word| word.to_string());
        word.ok_or_else(|| unknown("value", &text, "", known.iter().copied()))
    }

    fn number(&self) -> Result<f64> {
        let text = self.text();
        let number: f64 = text.parse().map_err(|_| {
            let advice = if text.contains(',') { "; give one, with a decimal point" } else { "" };
            usage(format!("'{text}' is not a number{advice}"))
        })?;
        // A 64-bit fill that was rounded on the way would put a wrong value in the output.
        match text.parse::<i128>() {
            Ok(whole) if whole != number as i128 => Err(usage(format!(
                "{whole} has more digits than can be kept exactly; the nearest is {number:.0}"
            ))),
            _ => Ok(number),
        }
    }

    /// JSON may give a list of two.
    fn interval(&self, form: &str) -> Result<[Level; 2]> {
        let text = self.text();
        let separator = if matches!(self.given, Given::Json(Value::Array(_))) { ',' } else { ':' };
        let (from, to) = (text.split_once(separator)).ok_or_else(|| {
            usage(format!("'{text}' is not {form}; give two values with a colon between them"))
        })?;
        Ok([from.parse()?, to.parse()?])
    }

    fn widths(&self) -> Result<Extent> {
        let text = self.text();
        if text.parse::<Lengths>().is_ok_and(|lengths| lengths.has_unit()) {
            let advice =
                if self.parameter.name == "size" { "; for a length, use --radius" } else { "" };
            return Err(usage(format!("'{text}' is not in voxels{advice}")));
        }
        let [x, y, z] = per_axis(&text)?.map(whole_number);
        Ok([x?, y?, z?])
    }

    pub(super) fn path(&self) -> Result<PathBuf> {
        match &self.given {
            Given::Typed(path) if !path.is_empty() => Ok(path.into()),
            _ => Err(usage("give the name of a file")),
        }
    }

    /// A footprint or a kernel: nested lists, or the name of a file that holds one.
    fn grid(&self) -> Result<Grid> {
        if let Given::Json(value) = &self.given {
            return Grid::from_json(value, self.parameter.name);
        }
        let (path, text) = (self.path()?, self.text());
        if text.starts_with('[') && text.ends_with(']') && !path.exists() {
            return Grid::from_json(&json::parse(&text)?, self.parameter.name);
        }
        Grid::read(&path, self.parameter.name)
    }
}

/// Also takes `3.0`, which is how many programs write a whole number.
fn whole_number(text: &str) -> Result<usize> {
    match text.parse::<f64>() {
        Ok(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as usize),
        _ => Err(usage(format!("'{text}' is not a whole number of 0 or more"))),
    }
}
