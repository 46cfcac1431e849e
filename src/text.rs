//! Numbers and names as people read them.

use crate::volume::Extent;

/// Spells out the characters that a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders || matches!(character, '\u{fffe}' | '\u{ffff}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Prints indented JSON. serde_json leaves DEL and the C1 controls as they are, but terminals obey
/// them, so they are escaped here.
pub fn pretty_json(value: &impl serde::Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("every key is a string");
    let mut safe = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe + "\n"
}

/// Spells `value` to this many significant digits, without trailing zeros.
pub fn rounded(value: f64, digits: usize) -> String {
    let short: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if short == 0.0 || (1e-4..1e9).contains(&short.abs()) {
        (short + 0.0).to_string()
    } else {
        format!("{short:e}")
    }
}

pub fn duration(seconds: f64) -> String {
    if seconds < 0.9995 {
        format!("{} ms", rounded(seconds * 1e3, 3))
    } else {
        format!("{} s", rounded(seconds, if seconds < 1e3 { 3 } else { 5 }))
    }
}

pub fn byte_size(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", rounded(bytes as f64 / 1024f64.powi(power as i32), 3))
}

pub fn dimensions([x, y, z]: Extent) -> String {
    format!("{x}x{y}x{z}")
}

/// Spells a count with its noun: "1 slab", "2 slabs".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins the words as in `a, b or c`, where `or` is the conjunction.
pub fn listed(words: &[impl AsRef<str>], conjunction: &str) -> String {
    match &words.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
        [first @ .., last] if !first.is_empty() => {
            format!("{} {conjunction} {last}", first.join(", "))
        }
        one => one.concat(),
    }
}
