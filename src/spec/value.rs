//! The value of one option, as typed or as JSON, and its readings.

use std::{ffi::OsString, path::PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    grid::Grid,
    json,
    lengths::{Lengths, per_axis},
    usage,
    vocabulary::{Argument, Word, unknown},
};
use crate::{error::Result, volume::Extent};

/// An option with its value, not yet understood.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub(super) word: &'static Word,
    pub(super) given: Given,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Given {
    Typed(OsString),
    Json(Value),
}

impl Setting {
    /// An option from the command line. A switch has the value `true`.
    pub fn typed(word: &'static Word, value: impl Into<OsString>) -> Self {
        Self { word, given: Given::Typed(value.into()) }
    }

    /// JSON is read as the words that it stands for: `[7, 7, 3]` as `7,7,3`.
    fn text(&self) -> String {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match &self.given {
            Given::Typed(text) => text.to_string_lossy().trim().to_owned(),
            Given::Json(Value::Array(items)) => {
                items.iter().map(word).collect::<Vec<_>>().join(",")
            }
            Given::Json(value) => word(value).trim().to_owned(),
        }
    }

    pub(super) fn switch(&self) -> Result<bool> {
        let text = self.text();
        text.to_lowercase().parse().map_err(|_| usage(format!("'{text}' is not true or false")))
    }

    pub(super) fn choice<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self.text();
        let known = if let Argument::OneOf(known) = self.word.argument { known } else { &[] };
        T::deserialize(Value::String(text.to_lowercase()))
            .map_err(|_| unknown("value", &text, "", known.iter().copied()))
    }

    pub(super) fn number(&self) -> Result<f64> {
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

    pub(super) fn count(&self) -> Result<usize> {
        whole_number(&self.text())
    }

    pub(super) fn widths(&self) -> Result<Extent> {
        let text = self.text();
        if text.parse::<Lengths>().is_ok_and(|lengths| lengths.has_unit()) {
            return Err(usage(format!("'{text}' is not in voxels; for a length, use --radius")));
        }
        let [x, y, z] = per_axis(&text)?.map(whole_number);
        Ok([x?, y?, z?])
    }

    pub(super) fn lengths(&self) -> Result<Lengths> {
        self.text().parse()
    }

    pub(super) fn path(&self) -> Result<PathBuf> {
        match &self.given {
            Given::Typed(path) if !path.is_empty() => Ok(path.into()),
            _ => Err(usage("give the name of a file")),
        }
    }

    /// A footprint or a kernel: nested lists, or the name of a file that holds one.
    pub(super) fn grid(&self) -> Result<Grid> {
        if let Given::Json(value) = &self.given {
            return Grid::from_json(value, self.word.name);
        }
        let (path, text) = (self.path()?, self.text());
        if text.starts_with('[') && text.ends_with(']') && !path.exists() {
            return Grid::from_json(&json::parse(&text)?, self.word.name);
        }
        Grid::read(&path, self.word.name)
    }
}

/// Also takes `3.0`, which is how many programs write a whole number.
fn whole_number(text: &str) -> Result<usize> {
    match text.parse::<f64>() {
        Ok(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as usize),
        _ => Err(usage(format!("'{text}' is not a whole number of 0 or more"))),
    }
}
