//! Reads JSON text however an editor saved it, and gives numbers and paths their JSON form.

use std::{io::Read, path::Path};

use serde_json::Value;

use crate::{
    error::{Error, Result},
    message::usage,
};

/// This many bytes at the start of a file tell whether it is JSON.
pub(super) const HEAD_BYTES: u64 = 64;

/// Reads all of `reader`, which is the file `path`, up to a limit on its size.
pub(super) fn read_bytes(mut reader: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |bytes: &mut Vec<u8>, most| {
        reader.by_ref().take(most).read_to_end(bytes).map_err(|cause| Error::io(path, cause))
    };
    read(&mut bytes, HEAD_BYTES)?;
    // JSON may have to hold the largest kernel. Other text has a lower limit, so that a scan or a
    // device that was named by mistake is not read whole.
    let (what, mebibytes) = if starts_as_json(&bytes) { ("JSON", 512) } else { ("text", 8) };
    read(&mut bytes, mebibytes << 20)?;
    if bytes.len() as u64 > mebibytes << 20 {
        return Err(usage!("this is longer than {mebibytes} MiB, the limit for {what}"));
    }
    Ok(bytes)
}

pub(super) fn starts_as_json(head: &[u8]) -> bool {
    decode(head).is_ok_and(|text| is_json(&text))
}

/// The text of a file in UTF-8, or in the UTF-16 that PowerShell writes.
pub fn decode(bytes: &[u8]) -> Result<String> {
    // A byte order mark overrides this guess.
    let guess = match bytes {
        [1..=0x7f, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=0x7f, ..] => encoding_rs::UTF_16BE,
        _ => encoding_rs::UTF_8,
    };
    match guess.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::usage("this is not UTF-8 text; save it as UTF-8")),
    }
}

pub(super) fn is_json(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim_start().starts_with(['[', '{'])
}

pub(super) fn parse(text: &str) -> Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(usage!("the file is empty"));
    }
    serde_json::from_str(text).map_err(|error| {
        // Python writes these words, though JSON has none for them.
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or("");
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or("");
        let not_finite = ["NaN", "Inf", "inf"].iter().any(|word| rest.starts_with(word))
            || error.to_string().starts_with("number out of range");
        if error.is_syntax() && not_finite {
            let (line, column) = (error.line(), error.column());
            return usage!("the number at line {line} column {column} is not finite");
        }
        usage!("this is not valid JSON: {error}")
    })
}

/// Reads a number, which may be in quotes.
pub(super) fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

pub(super) fn is_named_json(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
}

/// A number that reads back the same: whole ones without `.0`, NaN and infinity as words.
pub fn number(value: f64) -> Value {
    let whole = value as i32;
    if f64::from(whole).to_bits() == value.to_bits() {
        whole.into()
    } else if value.is_finite() {
        value.into()
    } else {
        value.to_string().into()
    }
}

/// Makes a path absolute, so that it keeps its meaning wherever the JSON is saved.
pub(super) fn path(path: &Path) -> Value {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).to_string_lossy().into()
}
