//! The folder that an output is written in, and how it gets its name.
//!
//! A single run writes a hidden folder, and renames it. Shards write under the output's own name,
//! or beside it while an older store has that name. Their merge adds the metadata.

mod older;

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use serde_json::Value;

pub use self::older::refuse_level;
use self::older::{pass_on_rights, refuse_other_content};
use super::{companions::LABELS, find::is_image_store, node::DOCUMENTS};
use crate::{
    error::{Error, Result},
    format::{
        container::remove,
        entry::{ending::stem_before, options::WriteOptions},
        io::{
            atomic_file::{AtomicFile, close},
            commit::{Commit, CommitPolicy, Rename, already_exists, sync_all_in},
            fault::InFile,
            location::{parent_of, resolved},
            lock::Lock,
            rights,
            temporary::{Temporary, delay_exit},
        },
    },
    message::{JobOption, message},
};

/// The folder of the shards' parts, within their store.
const PARTS: &str = "volfilter-unfinished";
/// An empty file among the parts has this prefix, and then a checksum of the store's layout.
const LAYOUT: &str = "layout-";
/// An empty file among the parts, which says that this version wrote to the store.
const VERSION: &str = concat!("version-", env!("CARGO_PKG_VERSION"));
/// An empty file among the parts, which says that the store is about to swap names with an older
/// one.
const SWAPS: &str = "swaps";

pub fn is_finished(folder: &Path) -> bool {
    DOCUMENTS.iter().any(|name| folder.join(name).is_file())
}

fn has_parts(folder: &Path) -> bool {
    folder.join(PARTS).is_dir()
}

fn is_unfinished(folder: &Path) -> bool {
    has_parts(folder) && !is_finished(folder)
}

/// Whether the path is a Zarr store, or a folder with the name of one.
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

fn beside(output: &Path) -> PathBuf {
    resolved(output).with_added_extension("unfinished")
}

/// Returns the folder that shards write in. It is beside the output while that name is taken.
fn shared_folder(output: &Path) -> PathBuf {
    let (beside, output) = (beside(output), resolved(output));
    // A merge that was stopped may have written its metadata already.
    if has_parts(&beside) || is_finished(&output) || output.is_file() { beside } else { output }
}

/// Whether a merge was stopped after it swapped names, so that the older store is still beside.
fn has_replaced_store_beside(output: &Path) -> bool {
    output.join(PARTS).join(SWAPS).exists() && !has_parts(&beside(output))
}

/// Removes the parts and the older store after a merge. Returns whether there was any such thing.
/// The caller holds the output's lock.
pub fn end_merge(output: &Path) -> Result<bool> {
    if !is_finished(output) || !has_parts(output) {
        return Ok(false);
    }
    if has_replaced_store_beside(output) {
        remove(&beside(output))?;
    }
    remove(&output.join(PARTS)).map(|()| true)
}

/// Returns the names in a folder, or none if it cannot be read.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

/// Where the shards of this output leave their parts.
pub fn parts_folder(output: &Path) -> PathBuf {
    shared_folder(output).join(PARTS)
}

/// Refuses what is in the way. `labels` names the label images that the output will have.
pub fn check(output: &Path, options: &WriteOptions, labels: &[String]) -> Result<()> {
    let (named, is_shared) = (resolved(output), options.share.is_some());
    let shared = shared_folder(output);
    let is_taken = !is_free(&shared) && !has_parts(&shared) && !has_replaced_store_beside(output);
    if is_shared && is_taken || named.file_name().is_none() {
        return Err(Error::file(&shared, "it holds other files; choose another name"));
    }
    let mut found = names_in(&shared.join(LABELS)).into_iter().filter(|_| is_shared);
    if let Some(name) =
        found.find(|it| !labels.contains(it) && shared.join(LABELS).join(it).is_dir())
    {
        let cause = format!("it holds {LABELS}/{name}, which another job left; move that away");
        return Err(Error::file(&shared, cause));
    }
    if is_free(&named) || is_shared && shared == named {
        return Ok(());
    }
    // Shards do not search among the chunks for other files. Their merge does that once.
    check_replaceable(output, labels, !is_shared && options.policy.replace)?;
    match options.policy.replace {
        true => Ok(()),
        false if is_unfinished(&named) => Err(Error::file(
            output,
            message!(why_no_metadata(&named), ", or use ", JobOption::Force),
        )),
        false => Err(already_exists(output)),
    }
}

fn is_free(folder: &Path) -> bool {
    !folder.exists() || folder.read_dir().is_ok_and(|mut all| all.next().is_none())
}

/// Only a file or the store of one image is ever replaced.
fn check_replaceable(output: &Path, labels: &[String], sees_chunks: bool) -> Result<()> {
    let named = resolved(output);
    if !named.is_dir() || is_free(&named) {
        return Ok(());
    }
    if !is_finished(&named) && !is_unfinished(&named) {
        let cause = "it is a folder but no Zarr store, and is never replaced; choose another name";
        return Err(Error::file(output, cause));
    }
    if is_finished(&named) && !is_image_store(&named) {
        let cause = "it is a group that may hold other images, and is never replaced; \
                     choose another name";
        return Err(Error::file(output, cause));
    }
    refuse_other_content(&named, output, labels, sees_chunks)
}

/// Makes the folder with the rights of the older output, so that a private store stays private.
fn create_folder(folder: &Path, output: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    let is_writable = output.metadata().is_ok_and(|older| !older.permissions().readonly());
    if is_writable { rights::inherit_at(folder, output) } else { Ok(()) }
}

pub struct Store {
    /// The output's path, as the user named it.
    pub name: PathBuf,
    /// The folder that is written now.
    pub folder: PathBuf,
    hidden: Option<Temporary>,
    policy: CommitPolicy,
}

impl Store {
    /// Makes the folder to write in. A shard is refused if other shards gave the store another
    /// `layout`, since their chunks would mix.
    pub fn start(output: &Path, options: &WriteOptions, layout: &[Value]) -> Result<Self> {
        let (name, policy) = (output.to_owned(), options.policy);
        if options.share.is_none() {
            end_merge(output)?;
            let create = |folder: &Path| create_folder(folder, output);
            let (hidden, ()) = Temporary::create(parent_of(&resolved(output)), output, create)?;
            return Ok(Self { name, folder: hidden.path().into(), hidden: Some(hidden), policy });
        }
        let _turn = Lock::in_turn(&beside(output))?;
        end_merge(output)?;
        let folder = shared_folder(output);
        let parts = folder.join(PARTS);
        let own =
            format!("{LAYOUT}{:08x}", crc32fast::hash(Value::from(layout).to_string().as_bytes()));
        let names = names_in(&parts);
        if names.iter().any(|it| it.starts_with(LAYOUT) && *it != own) {
            if !options.resumes || names.iter().any(|it| it == VERSION) {
                let cause = "it is an unfinished store of another shape, type or codec; delete it";
                return Err(Error::file(&folder, cause));
            }
            // Another version began this same job, so all its shards are done again anyway.
            refuse_other_content(&folder, &folder, &[], true)?;
            let stale = names_in(&folder).into_iter().filter(|name| name != PARTS);
            let mut stale =
                stale.map(|it| folder.join(it)).chain(names.iter().map(|it| parts.join(it)));
            stale.try_for_each(|path| remove(&path))?;
        }
        if !folder.exists() && output.exists() {
            match create_folder(&folder, output) {
                // Without locks, another shard may make it first.
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                made => made.in_file(output)?,
            }
        }
        fs::create_dir_all(&parts).in_file(output)?;
        for name in [VERSION, &own] {
            File::create(parts.join(name)).in_file(output)?;
        }
        Ok(Self { name, folder, hidden: None, policy })
    }

    /// Writes a chunk. With `None`, it removes any chunk that an earlier run of the shard left.
    pub fn put(&self, key: &str, bytes: Option<&[u8]>) -> Result<()> {
        // A signal removes the hidden folder, and must wait, or this would make the folder again.
        let _delay = delay_exit()?;
        let path = self.folder.join(key);
        let Some(bytes) = bytes else { return remove(&path) };
        let put = || {
            let mut file = File::create(&path).or_else(|_| {
                fs::create_dir_all(parent_of(&path))?;
                File::create(&path)
            })?;
            file.write_all(bytes)?;
            close(file)
        };
        put().in_file(&self.name)
    }

    /// Returns `None` if the chunk does not exist.
    pub fn checksum_of(&self, key: &str) -> io::Result<Option<u32>> {
        match fs::read(self.folder.join(key)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(crc32fast::hash(&bytes))),
        }
    }

    /// Writes the metadata, and gives the store its name. The last file of `metadata` is the one
    /// that makes the store readable.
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
        // The store is whole even if its parts cannot be removed. The next run tries that again.
        let _ = end_merge(&to);
        Ok(())
    }

    fn rename(&self, to: &Path) -> Result<()> {
        if to.exists() {
            // The older store may have changed during the run.
            check_replaceable(&self.name, &names_in(&self.folder.join(LABELS)), true)?;
            if self.hidden.is_none() {
                File::create(self.folder.join(PARTS).join(SWAPS)).in_file(&self.name)?;
            }
            pass_on_rights(to, &self.folder).in_file(&self.name)?;
            // This removes only an empty folder, which may always be replaced.
            let _ = fs::remove_dir(to);
        }
        // After a swap of names, `hidden` or `end_merge` removes what was replaced.
        Commit::files(self.policy, vec![Rename { from: self.folder.clone(), to: to.to_owned() }])
    }
}
