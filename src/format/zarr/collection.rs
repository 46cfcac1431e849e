//! A group of images, such as a plate or one of its wells, whose metadata a batch mirrors.

use std::{fs, io::Write, path::Path};

use serde_json::{Map, Value, json};

use super::{
    companions::{OME_XML, note_on_xml},
    node::{Node, documents},
};
use crate::{
    error::{Error, Result},
    format::{
        Format,
        io::{
            atomic_file::AtomicFile,
            commit::{CommitPolicy, create_folders},
            fault::InFile,
            location::parent_of,
        },
    },
    message::{JobOption, Message, message},
};

/// The attributes of a group that version 0.5 keeps under `ome`.
const OME_KEYS: [&str; 4] = ["plate", "well", "bioformats2raw.layout", "series"];

#[derive(PartialEq)]
pub struct Collection {
    version: u8,
    attributes: Map<String, Value>,
}

impl Collection {
    /// Reads the group in this folder, and restates it for this `version` of Zarr if one is given.
    /// Returns `None` if there is no group, or if the format that is `asked` for has no groups.
    pub fn read(folder: &Path, asked: Option<Format>, version: Option<u8>) -> Result<Option<Self>> {
        if asked.is_some_and(|format| format != Format::Zarr) {
            return Ok(None);
        }
        let Some(node) = Node::read(folder)? else { return Ok(None) };
        let version = version.unwrap_or(node.version);
        let mut attributes = node.attributes.as_object().cloned().unwrap_or_default();
        if version == node.version {
            return Ok(Some(Self { version, attributes }));
        }
        let mut ome = Map::new();
        for key in OME_KEYS {
            ome.extend(node.ome().get(key).map(|value| (key.to_owned(), value.clone())));
            attributes.remove(key);
        }
        attributes.remove("ome");
        let ome_version = json!(if version == 3 { "0.5" } else { "0.4" });
        for object in ome.values_mut().filter_map(Value::as_object_mut) {
            object.insert("version".into(), ome_version.clone());
        }
        if version == 3 && !ome.is_empty() {
            ome.insert("version".into(), ome_version);
            attributes.insert("ome".into(), ome.into());
        } else {
            attributes.extend(ome);
        }
        Ok(Some(Self { version, attributes }))
    }

    /// Refuses a folder that is another group. That group's metadata is never replaced, since it
    /// may describe other images too.
    pub fn check(&self, folder: &Path) -> Result<()> {
        match Self::read(folder, None, None)? {
            Some(other) if other != *self && !self.attributes.is_empty() => Err(Error::file(
                folder,
                message!(
                    "it has other Zarr metadata than the input's group, which is never replaced; \
                     choose another ",
                    JobOption::OutDir
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Makes the folder this group, unless it is one already.
    pub fn write(&self, folder: &Path, policy: CommitPolicy) -> Result<()> {
        if Node::read(folder)?.is_some() {
            return self.check(folder);
        }
        documents(self.version, None, self.attributes.clone()).into_iter().try_for_each(
            |(name, json)| put(&folder.join(name), format!("{json:#}\n").as_bytes(), policy),
        )
    }

    /// Copies the OME-XML that bioformats2raw gives a plate, if the XML `is_true` of the outputs.
    /// Otherwise it removes the copy that an earlier run made, and returns a note.
    pub fn carry_description(
        input: &Path,
        output: &Path,
        is_true: bool,
        policy: CommitPolicy,
    ) -> Result<Option<Message>> {
        let [from, to] = [input, output].map(|folder| folder.join(OME_XML));
        if !from.is_file() {
            return Ok(None);
        }
        let xml = fs::read(&from).in_file(&from)?;
        let is_input = same_file::is_same_file(&from, &to).unwrap_or(false);
        match is_true {
            true if !to.exists() => put(&to, &xml, policy)?,
            false if !is_input && fs::read(&to).is_ok_and(|older| older == xml) => {
                fs::remove_file(&to).in_file(&to)?;
            }
            _ => {}
        }
        Ok((!is_true).then(note_on_xml))
    }
}

/// Several shards may write the same bytes at once, so the file is replaced.
fn put(path: &Path, bytes: &[u8], policy: CommitPolicy) -> Result<()> {
    create_folders(parent_of(path), policy)?;
    let mut file = AtomicFile::create(path, CommitPolicy { replace: true, ..policy })?;
    file.write_all(bytes).in_file(path)?;
    file.commit()
}
