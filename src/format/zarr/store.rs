//! The folder that an output is written in, and how it gets its name.
//!
//! A single run writes a hidden folder, and renames it. Shards write under the output's own name,
//! or beside it while an older store has that name, and `merge` adds the metadata.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{find::is_image_store, node::DOCUMENTS};
use crate::{
    error::{Error, Result},
    format::{
        entry::{ending::stem_before, options::WriteOptions},
        io::{
            atomic_file::{AtomicFile, close},
            commit::{Commit, CommitPolicy, Rename, already_exists, sync_all_in},
            fault::InFile,
            location::{parent_of, replaceable},
            temporary::{Temporary, delay_exit},
        },
    },
};

/// The folder of the shards' parts, within their store.
const PARTS: &str = "volfilter-unfinished";
/// Starts the name of an empty file there, which ends with a checksum of the store's layout.
const LAYOUT: &str = "layout-";

pub fn is_finished(folder: &Path) -> bool {
    DOCUMENTS.iter().any(|name| folder.join(name).is_file())
}

fn has_parts(folder: &Path) -> bool {
    folder.join(PARTS).is_dir()
}

fn is_unfinished(folder: &Path) -> bool {
    has_parts(folder) && !is_finished(folder)
}

/// Whether it is a folder that is, or is named as, a Zarr store.
pub fn is_store(path: &Path) -> bool {
    path.is_dir()
        && (is_finished(path) || is_unfinished(path) || stem_before(path, &[".zarr"]).is_some())
}

pub fn why_no_metadata(folder: &Path) -> &'static str {
    match folder.exists() {
        _ if is_unfinished(folder) => {
            "it is unfinished: when all its shards are done, run volfilter merge on it"
        }
        true => {
            "it has no zarr.json, .zarray or .zgroup, so it is unfinished or was not copied whole"
        }
        false => "it is missing, though the store's metadata names it",
    }
}

/// The output without a closing separator, and past any links.
fn resolved(output: &Path) -> PathBuf {
    let bare = output.components().as_path();
    replaceable(bare).unwrap_or(bare.to_owned())
}

fn shared_folder(output: &Path) -> PathBuf {
    let output = resolved(output);
    let beside = output.with_added_extension("unfinished");
    // A merge that was stopped may have written its metadata already.
    if has_parts(&beside) || is_finished(&output) || output.is_file() { beside } else { output }
}

/// Where the shards of this output leave their parts.
pub fn parts_folder(output: &Path) -> PathBuf {
    shared_folder(output).join(PARTS)
}

/// Refuses what is in the way. Only a file or the store of one image is ever replaced.
pub fn check(output: &Path, options: &WriteOptions) -> Result<()> {
    let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut all| all.next().is_none());
    let is_free = |folder: &Path| !folder.exists() || is_empty(folder);
    let (named, is_shared) = (resolved(output), options.share.is_some());
    let shared = shared_folder(output);
    if is_shared && !is_free(&shared) && !has_parts(&shared) || named.file_name().is_none() {
        return Err(Error::file(&shared, "it holds other files; choose another name"));
    }
    if is_free(&named) || is_shared && is_unfinished(&named) {
        return Ok(());
    }
    if named.is_dir() && !is_finished(&named) && !is_unfinished(&named) {
        let cause = "it is a folder but no Zarr store, and is never replaced; choose another name";
        return Err(Error::file(output, cause));
    }
    if is_finished(&named) && !is_image_store(&named) {
        let cause = "it is a group that may hold other images, and is never replaced; \
                     choose another name";
        return Err(Error::file(output, cause));
    }
    match options.policy.replace {
        true => Ok(()),
        false if is_unfinished(&named) => {
            Err(Error::file(output, format!("{}, or use --force", why_no_metadata(&named))))
        }
        false => Err(already_exists(output)),
    }
}

pub struct Store {
    /// As the user named it.
    pub name: PathBuf,
    pub folder: PathBuf,
    hidden: Option<Temporary>,
    policy: CommitPolicy,
}

impl Store {
    /// Shards that lay the store out otherwise would leave their chunks among ours, and are
    /// refused.
    pub fn start(output: &Path, options: &WriteOptions, layout: &[Value]) -> Result<Self> {
        let (name, policy) = (output.to_owned(), options.policy);
        if options.share.is_none() {
            let (hidden, ()) =
                Temporary::create(parent_of(&resolved(output)), output, |it| fs::create_dir(it))?;
            return Ok(Self { name, folder: hidden.path().into(), hidden: Some(hidden), policy });
        }
        let folder = shared_folder(output);
        let parts = folder.join(PARTS);
        let own =
            format!("{LAYOUT}{:08x}", crc32fast::hash(Value::from(layout).to_string().as_bytes()));
        fs::create_dir_all(&parts).in_file(output)?;
        let names = parts
            .read_dir()
            .in_file(output)?
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        if names.filter(|it| it.starts_with(LAYOUT)).any(|it| it != own) {
            let cause = "it is an unfinished store of another shape, type or codec; delete it";
            return Err(Error::file(&folder, cause));
        }
        File::create(parts.join(own)).in_file(output)?;
        Ok(Self { name, folder, hidden: None, policy })
    }

    /// Writes a chunk, or with `None` leaves it out. An earlier run of a shard may have left one.
    pub fn put(&self, key: &str, bytes: Option<&[u8]>) -> Result<()> {
        let path = self.folder.join(key);
        let put = || {
            let Some(bytes) = bytes else {
                return fs::remove_file(&path)
                    .or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) });
            };
            let mut file = File::create(&path).or_else(|_| {
                fs::create_dir_all(parent_of(&path))?;
                File::create(&path)
            })?;
            file.write_all(bytes)?;
            close(file)
        };
        // A signal removes the hidden folder, which this would make again.
        let _delay = delay_exit()?;
        put().in_file(&self.name)
    }

    /// `None` if the chunk is left out.
    pub fn checksum_of(&self, key: &str) -> io::Result<Option<u32>> {
        match fs::read(self.folder.join(key)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(crc32fast::hash(&bytes))),
        }
    }

    /// Writes the metadata, of which the last file makes the store open, and gives it its name.
    pub fn commit(self, mut metadata: Vec<(String, Value)>) -> Result<()> {
        let (to, text) = (resolved(&self.name), |json: &Value| format!("{json:#}\n").into_bytes());
        let last = metadata.pop_if(|_| self.folder == to);
        metadata.iter().try_for_each(|(key, json)| self.put(key, Some(&text(json))))?;
        match last {
            Some((key, json)) => {
                if self.policy.sync {
                    sync_all_in(&self.folder, &self.name)?;
                }
                let mut file = AtomicFile::create(&to.join(key), self.policy)?;
                file.write_all(&text(&json)).in_file(&self.name)?;
                file.commit()?;
            }
            None => self.rename(&to)?,
        }
        // The store is whole with or without its parts.
        let _ = fs::remove_dir_all(to.join(PARTS));
        Ok(())
    }

    fn rename(&self, to: &Path) -> Result<()> {
        if let Some(older) = to.metadata().ok().filter(|older| older.is_dir()) {
            fs::set_permissions(&self.folder, older.permissions()).in_file(&self.name)?;
            // An empty folder is in nobody's way, and any other stays.
            let _ = fs::remove_dir(to);
        }
        let rename = Rename { from: self.folder.clone(), to: to.to_owned() };
        Commit::files(self.policy, vec![rename])?;
        // After a swap of names, this is what was replaced. `hidden` removes its own.
        if self.hidden.is_none() {
            let _ = fs::remove_file(&self.folder).or_else(|_| fs::remove_dir_all(&self.folder));
        }
        Ok(())
    }
}
