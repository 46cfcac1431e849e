//! The value of one option. A [`Setting`] is the value as it was given, and an [`Argument`] is the
//! value once it has been read.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    json,
    lengths::{Lengths, per_axis},
    located,
    number_block::{NumberBlock, VolumeReader},
    op::{Parameter, Syntax, synonym, unknown},
    size::Size,
};
use crate::{
    error::Result,
    graph::level::Level,
    message::{JobOption, parameter, usage},
    volume::Extent,
};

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
    Widths(Extent), Lengths(Lengths), NumberBlock(NumberBlock), Path(PathBuf),
    Size(Size), Level(Level), Interval([Level; 2]), Channels(Vec<Argument>)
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
            Self::Size(Size::Voxels(voxels)) => json::number(*voxels),
            Self::Size(size) => json!(size.to_string()),
            Self::Level(level) => level.given().map_or(json!(level.to_string()), json::number),
            Self::Interval([from, to]) => json!(format!("{from}:{to}")),
            Self::NumberBlock(grid) => grid.to_json(),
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
    given: Given,
    /// Where a file that it names is looked for.
    pub(super) folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
enum Given {
    Typed(OsString),
    Json(Value),
}

impl Setting {
    /// An option from the command line. A switch has the value `true`.
    pub fn typed(parameter: &'static Parameter, value: impl Into<OsString>) -> Self {
        Self { parameter, given: Given::Typed(value.into()), folder: PathBuf::new() }
    }

    pub(super) fn json(parameter: &'static Parameter, value: Value) -> Self {
        Self { parameter, given: Given::Json(value), folder: PathBuf::new() }
    }

    pub(super) fn read(&self) -> Result<Argument> {
        self.read_with(|_, _| unreachable!("this option is no kernel and no footprint"))
    }

    pub(super) fn read_with(&self, read_volume: VolumeReader) -> Result<Argument> {
        let text = self.text();
        let argument = match (self.parameter.syntax, &self.given) {
            (_, Given::Json(Value::Object(fields))) if self.parameter.is_per_channel => {
                return self.channels(fields);
            }
            (Syntax::Switch, _) => switch(&text).map(Argument::Switch),
            (Syntax::Choice(known), _) => choice(&text, known).map(Argument::Choice),
            (Syntax::Number(_), _) => number(&text).map(Argument::Number),
            (Syntax::Count(_), _) => whole_number(&text).map(Argument::Count),
            (Syntax::Widths, _) => widths(&text, self.parameter.name).map(Argument::Widths),
            (Syntax::Spacing, _) if text.eq_ignore_ascii_case(FINEST) => {
                Ok(Argument::Choice(FINEST.into()))
            }
            (Syntax::Size, _) => Size::read(&text).map(Argument::Size),
            (Syntax::Lengths | Syntax::Length | Syntax::Spacing, _) => {
                text.parse().map(Argument::Lengths)
            }
            (Syntax::Level, _) => text.parse().map(Argument::Level),
            (Syntax::Interval(form), Given::Json(Value::Array(_))) => interval(&text, ',', form),
            (Syntax::Interval(form), _) => interval(&text, ':', form),
            (Syntax::NumberBlock, _) => self.number_block(read_volume).map(Argument::NumberBlock),
            (Syntax::Path, _) => self.path().map(Argument::Path),
            (Syntax::Name | Syntax::Expression | Syntax::Binding, _) => Ok(Argument::Choice(text)),
        };
        argument.map_err(|error| located(parameter(self.parameter.name), error))
    }

    fn channels(&self, fields: &Map<String, Value>) -> Result<Argument> {
        const FORM: &str =
            r#"give one value, or one for each channel, as in {"channels": [40, 55]}"#;
        let is_list = |each: &&Vec<Value>| !each.is_empty() && !each.iter().any(Value::is_object);
        let each = fields.get("channels").and_then(Value::as_array).filter(is_list);
        let each = each.filter(|_| fields.len() == 1);
        let each = each.ok_or_else(|| usage!(parameter(self.parameter.name), ": {FORM}"))?;
        let arguments = each.iter().map(|it| Self::json(self.parameter, it.clone()).read());
        arguments.collect::<Result<_>>().map(Argument::Channels)
    }

    /// Reads the names and files from `NAME=FILE`, or from a JSON object.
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
            let text = self.text();
            usage!(JobOption::With, ": '{text}' is not NAME=FILE, as in flat=flat.tif")
        })
    }

    /// The value as text. JSON becomes the words that it stands for, so `[7, 7, 3]` is `7,7,3`.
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

    pub(super) fn path(&self) -> Result<PathBuf> {
        match &self.given {
            Given::Typed(path) if !path.is_empty() => Ok(self.folder.join(path)),
            Given::Json(Value::String(path)) if !path.is_empty() => Ok(self.folder.join(path)),
            _ => Err(usage!("give the name of a file")),
        }
    }

    /// Reads a footprint or a kernel, given as nested lists or as the name of a file.
    fn number_block(&self, read_volume: VolumeReader) -> Result<NumberBlock> {
        let (what, text) = (self.parameter.name, self.text());
        match &self.given {
            Given::Json(lists) if !lists.is_string() => NumberBlock::from_json(lists, what),
            _ if text.starts_with('[') && text.ends_with(']') && !self.path()?.exists() => {
                NumberBlock::from_json(&json::parse(&text)?, what)
            }
            _ => NumberBlock::read(&self.path()?, what, read_volume),
        }
    }
}

fn switch(text: &str) -> Result<bool> {
    text.to_lowercase().parse().map_err(|_| usage!("'{text}' is not true or false"))
}

fn choice(text: &str, known: &[&str]) -> Result<String> {
    let typed = text.to_lowercase();
    let word = known.iter().find(|word| **word == typed || synonym(word) == Some(&typed));
    word.map(|it| it.to_string()).ok_or_else(|| unknown("value", text, "", known.iter().copied()))
}

fn number(text: &str) -> Result<f64> {
    let advice = if text.contains(',') { "; give one, with a decimal point" } else { "" };
    let number: f64 = text.parse().map_err(|_| usage!("'{text}' is not a number{advice}"))?;
    // A 64-bit fill that was rounded on the way would put a wrong value in the output.
    match text.parse::<i128>() {
        Ok(whole) if whole != number as i128 => Err(usage!(
            "{whole} has more digits than can be kept exactly; the nearest is {number:.0}"
        )),
        _ => Ok(number),
    }
}

fn interval(text: &str, separator: char, form: &str) -> Result<Argument> {
    let (from, to) = text.split_once(separator).ok_or_else(|| {
        usage!("'{text}' is not {form}; give two values with a colon between them")
    })?;
    Ok(Argument::Interval([from.parse()?, to.parse()?]))
}

fn widths(text: &str, option: &str) -> Result<Extent> {
    if text.parse::<Lengths>().is_ok_and(|lengths| lengths.has_unit()) {
        return Err(match option {
            "size" => usage!("'{text}' is not in voxels; for a length, use ", parameter("radius")),
            _ => usage!("'{text}' is not in voxels"),
        });
    }
    let [x, y, z] = per_axis(text)?.map(whole_number);
    Ok([x?, y?, z?])
}

/// Reads a whole number. It may be written `3.0`, as many programs do.
fn whole_number(text: &str) -> Result<usize> {
    match text.parse::<f64>() {
        Ok(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as usize),
        _ => Err(usage!("'{text}' is not a whole number of 0 or more")),
    }
}
