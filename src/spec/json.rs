//! JSON text: read however an editor saved it, and written so that people can read it.

use std::{fmt::Write, io::Read, path::Path};

use serde_json::{Value, error::Category};

use super::usage;
use crate::error::{Error, Result};

/// How much of a file tells whether it is JSON.
pub(super) const HEAD_BYTES: u64 = 64;

/// All the text of `path`, which `reader` reads from its start.
pub(super) fn read_text(reader: impl Read, path: &Path) -> Result<String> {
    decode(&read_bytes(reader, path)?)
}

/// The same, not yet decoded.
pub(super) fn read_bytes(mut reader: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |bytes: &mut Vec<u8>, most| {
        reader.by_ref().take(most).read_to_end(bytes).map_err(|cause| Error::io(path, cause))
    };
    read(&mut bytes, HEAD_BYTES)?;
    // JSON may hold the largest kernel. The lower limit stops a scan or a device named by mistake.
    let (what, mebibytes) = if starts_as_json(&bytes) { ("JSON", 512) } else { ("text", 8) };
    read(&mut bytes, mebibytes << 20)?;
    if bytes.len() as u64 > mebibytes << 20 {
        return Err(usage(format!("this is longer than {mebibytes} MiB, the limit for {what}")));
    }
    Ok(bytes)
}

pub(super) fn starts_as_json(head: &[u8]) -> bool {
    decode(head).is_ok_and(|text| is_json(&text))
}

/// The text of a file in UTF-8, or in the UTF-16 that PowerShell writes.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let text = text.ok_or_else(|| usage("this is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn is_json(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim_start().starts_with(['[', '{'])
}

pub(super) fn parse(text: &str) -> Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(usage("the file is empty"));
    }
    serde_json::from_str(text).map_err(|error| {
        // Python writes these words, though JSON has none for them.
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or("");
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or("");
        let not_finite = ["NaN", "Inf", "inf"].iter().any(|word| rest.starts_with(word))
            || error.to_string().starts_with("number out of range");
        match error.classify() {
            Category::Syntax if not_finite => usage(format!(
                "the number at line {} column {} is not finite",
                error.line(),
                error.column()
            )),
            _ => usage(format!("this is not valid JSON: {error}")),
        }
    })
}

/// Also takes a number in quotes.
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

/// A path that keeps its meaning in whatever folder the text is saved.
pub(super) fn path(path: &Path) -> Value {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).to_string_lossy().into()
}

/// Indented JSON with each list of plain values on one line, and no control character in a string.
pub fn pretty(value: &Value) -> String {
    let mut text = String::new();
    write_value(&mut text, value, 0);
    text + "\n"
}

fn write_value(text: &mut String, value: &Value, depth: usize) {
    let nests = |item: &Value| item.is_array() || item.is_object();
    let (brackets, entries, one_line): (_, Vec<_>, _) = match value {
        Value::Array(items) => {
            (['[', ']'], items.iter().map(|item| (None, item)).collect(), !items.iter().any(nests))
        }
        Value::Object(fields) => {
            let entries = fields.iter().map(|(key, item)| (Some(key), item));
            (['{', '}'], entries.collect(), fields.is_empty())
        }
        plain => return write_plain(text, plain),
    };
    let line = |depth: usize| format!("\n{}", "  ".repeat(depth));
    text.push(brackets[0]);
    for (index, (key, item)) in entries.into_iter().enumerate() {
        if index > 0 {
            text.push_str(if one_line { ", " } else { "," });
        }
        if !one_line {
            text.push_str(&line(depth + 1));
        }
        if let Some(key) = key {
            write_plain(text, &key.as_str().into());
            text.push_str(": ");
        }
        write_value(text, item, depth + 1);
    }
    if !one_line {
        text.push_str(&line(depth));
    }
    text.push(brackets[1]);
}

/// serde_json leaves DEL and the C1 controls as they are, and terminals obey them.
fn write_plain(text: &mut String, value: &Value) {
    for character in value.to_string().chars() {
        if character.is_control() {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
}
