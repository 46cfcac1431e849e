//! The JSON files of one group or array.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};

use crate::{
    error::Result,
    format::io::{
        fault::{InFile, refusal, refuse},
        limits,
    },
};

/// The files that make their folder a group or an array. The first belongs to Zarr 3.
pub const DOCUMENTS: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
pub const ATTRIBUTES: &str = ".zattrs";

pub fn is_document(path: &Path) -> bool {
    DOCUMENTS.iter().chain([&ATTRIBUTES]).any(|name| path.ends_with(name))
}

pub struct Node {
    pub folder: PathBuf,
    /// The version of Zarr: 2 or 3.
    pub version: u8,
    /// The array's metadata, or `None` for a group.
    pub array: Option<Value>,
    /// This is always a JSON object.
    pub attributes: Value,
    pub files: Vec<PathBuf>,
}

impl Node {
    /// Returns `None` if the folder is neither a group nor an array.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let Some(path) = DOCUMENTS.map(|it| folder.join(it)).into_iter().find(|it| it.is_file())
        else {
            return Ok(None);
        };
        let mut metadata = read_object(&path).in_file(&path)?;
        let is_array = path.ends_with(".zarray") || metadata["node_type"] == "array";
        let (beside, is_v3) = (folder.join(ATTRIBUTES), path.ends_with(DOCUMENTS[0]));
        let mut files = vec![path];
        let attributes = match is_v3 || !beside.is_file() && !beside.is_symlink() {
            true => Some(metadata["attributes"].take()).filter(Value::is_object),
            false => {
                files.push(beside.clone());
                Some(read_object(&beside).in_file(&beside)?)
            }
        };
        let (array, attributes) = (is_array.then_some(metadata), attributes.unwrap_or(json!({})));
        let version = if is_v3 { 3 } else { 2 };
        Ok(Some(Self { folder: folder.to_owned(), version, array, attributes, files }))
    }

    /// Version 0.5 keeps OME's attributes under a key, and earlier ones among the others.
    pub fn ome(&self) -> &Value {
        self.attributes.get("ome").filter(|it| it.is_object()).unwrap_or(&self.attributes)
    }

    /// Returns the pyramids of a group. Usually there is one.
    pub fn multiscales(&self) -> &[Value] {
        list(&self.ome()["multiscales"])
    }
}

/// Returns the names and contents of the files of an array, or of a group if `array` is `None`.
/// Readers can open the node once the last file is written.
pub fn documents(
    version: u8,
    array: Option<Value>,
    attributes: Map<String, Value>,
) -> Vec<(&'static str, Value)> {
    if version == 3 {
        let mut node = array.unwrap_or(json!({ "zarr_format": 3, "node_type": "group" }));
        node["attributes"] = attributes.into();
        return vec![(DOCUMENTS[0], node)];
    }
    let group = || (DOCUMENTS[2], json!({ "zarr_format": 2 }));
    vec![(ATTRIBUTES, attributes.into()), array.map_or_else(group, |it| (DOCUMENTS[1], it))]
}

/// Returns the items of a JSON list, and no items for any other value.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |items| items)
}

fn read_object(path: &Path) -> io::Result<Value> {
    let mut text = Vec::new();
    File::open(path)?.take(limits::JSON_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > limits::JSON_BYTES {
        refuse!("it is over the limit of 16 MiB for a JSON file");
    }
    let text = String::from_utf8_lossy(&text);
    let parsed = serde_json::from_str(&quote_non_numbers(text.trim_start_matches('\u{feff}')));
    match parsed.map_err(|cause| refusal(format!("its JSON is damaged: {cause}")))? {
        object @ Value::Object(_) => Ok(object),
        _ => refuse!("its JSON is not an object"),
    }
}

/// Python writes NaN and Infinity bare, which JSON does not allow. Zarr has them as strings.
fn quote_non_numbers(mut rest: &str) -> String {
    let (mut quoted, mut is_in_string, mut is_escaped) = (String::new(), false, false);
    while let Some(letter) = rest.chars().next() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        if !is_in_string && let Some(word) = words.find(|word| rest.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        is_in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        quoted.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    quoted
}
