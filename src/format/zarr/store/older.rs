//! Protects an existing store. An output replaces one whole image, and never a part of it or more.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::{PARTS, is_finished};
use crate::{
    error::{Error, Result},
    format::{
        io::{fault::InFile, location::parent_of, rights, temporary::HIDDEN_PREFIX},
        zarr::{
            array::is_chunk_name,
            companions::LABELS,
            find::level_folders,
            node::{DOCUMENTS, Node, is_document},
        },
    },
};

/// Refuses an output of any format that is a level of an image, or lies in one.
pub fn refuse_level(output: &Path) -> Result<()> {
    let Ok(path) = output.canonicalize().or_else(|_| {
        parent_of(output).canonicalize().map(|it| it.join(output.file_name().unwrap_or_default()))
    }) else {
        return Ok(());
    };
    let has_it_as_level = |group: &Node| {
        let levels = group.multiscales().iter().flat_map(|it| level_folders(&group.folder, it));
        levels.flatten().any(|level| level != group.folder && path.starts_with(level))
    };
    let mut groups = path.ancestors().skip(1).filter_map(|it| Node::read(it).ok().flatten());
    groups.find(has_it_as_level).map_or(Ok(()), |image| {
        let image = image.folder.display();
        let cause = format!("it belongs to a level of the image {image}, which is never replaced");
        Err(Error::file(output, cause + " in part; choose another name"))
    })
}

/// The folders of the arrays of the first image in a store.
fn arrays_of(folder: &Path) -> Vec<PathBuf> {
    match Node::read(folder) {
        Ok(Some(group)) if group.array.is_none() => match group.multiscales().first() {
            Some(pyramid) => level_folders(folder, pyramid).flatten().collect(),
            None if group.ome().get("bioformats2raw.layout").is_some() => {
                arrays_of(&folder.join("0"))
            }
            None => Vec::new(),
        },
        // The levels of an unfinished or damaged store are named as chunks are.
        _ => vec![folder.to_owned()],
    }
}

/// Whether it is something that this program or a file manager leaves behind.
fn is_litter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    [PARTS, ".DS_Store", "Thumbs.db", "desktop.ini"].contains(&&*name)
        || [HIDDEN_PREFIX, "._"].iter().any(|start| name.starts_with(start))
}

/// Whether a path within an array is that of a chunk, such as `c/0/1` or `0.1`, or of metadata.
fn is_of_array(within: &Path) -> bool {
    let is_key = |path: &Path| path.iter().all(|name| is_chunk_name(&name.to_string_lossy()));
    is_key(within)
        || is_document(within) && within.iter().count() <= 2 && within.parent().is_some_and(is_key)
}

/// Refuses a store that holds more than one image, apart from the `labels` that the new store has
/// too. Without `sees_chunks`, it saves the time of a search among the chunks. Errors name
/// `output`.
pub fn refuse_other_content(
    store: &Path,
    output: &Path,
    labels: &[String],
    sees_chunks: bool,
) -> Result<()> {
    let mut arrays = arrays_of(store);
    // bioformats2raw puts the image under `0`.
    let images = [store.to_owned(), store.join("0")];
    let label_groups = images.each_ref().map(|image| image.join(LABELS));
    let replaced = label_groups.iter().flat_map(|it| labels.iter().map(|name| it.join(name)));
    arrays.extend(replaced.flat_map(|label| arrays_of(&label)));
    let ome = store.join("OME");
    let is_own = |path: &Path| {
        let folder = parent_of(path);
        let describes_group = is_document(path)
            && (folder == store
                || folder == ome
                || label_groups.iter().any(|it| it == folder)
                || arrays.iter().any(|array| array.starts_with(folder)));
        describes_group
            || path == store.join(".zmetadata")
            || path == ome.join("METADATA.ome.xml")
            || arrays.iter().any(|array| path.strip_prefix(array).is_ok_and(is_of_array))
    };
    let is_chunks = |entry: &DirEntry| {
        let holds_it = |array: &PathBuf| array == parent_of(entry.path()) && is_finished(array);
        entry.file_type().is_dir() && arrays.iter().any(holds_it) && is_own(entry.path())
    };
    let is_seen =
        |it: &DirEntry| it.depth() == 0 || !is_litter(it) && (sees_chunks || !is_chunks(it));
    for entry in WalkDir::new(store).into_iter().filter_entry(is_seen) {
        let entry = entry.map_err(Into::into).in_file(output)?;
        if entry.file_type().is_dir() || is_own(entry.path()) {
            continue;
        }
        // The message names the other image or the labels, and not one of their chunks.
        let is_other = |above: &&Path| {
            above.starts_with(store)
                && !label_groups.iter().any(|it| it == above)
                && !arrays.iter().any(|array| array.starts_with(above))
                && is_finished(above)
        };
        let other = entry.path().ancestors().filter(is_other).last().unwrap_or(entry.path());
        let other = other.strip_prefix(store).unwrap_or(other).display();
        let cause = format!("it also holds {other}, which is never replaced with the image");
        return Err(Error::file(output, cause + "; move that away, or choose another name"));
    }
    Ok(())
}

/// Gives each file and folder of `new` the rights of its counterpart in `older`. A file without
/// a counterpart takes the rights of the older metadata, and a folder those of the nearest folder.
pub fn pass_on_rights(older: &Path, new: &Path) -> std::io::Result<()> {
    let document = DOCUMENTS.iter().map(|name| older.join(name)).find(|it| it.is_file());
    let walk = WalkDir::new(new).into_iter().filter_entry(|it| it.file_name() != PARTS);
    for entry in walk {
        let entry = entry?;
        let twin = older.join(entry.path().strip_prefix(new).unwrap_or(entry.path()));
        let model = match entry.file_type() {
            kind if kind.is_symlink() => continue,
            _ if older.is_file() => older,
            kind if kind.is_dir() => twin.ancestors().find(|it| it.is_dir()).unwrap_or(older),
            _ if twin.is_file() => &twin,
            _ => document.as_deref().unwrap_or(older),
        };
        rights::inherit_at(entry.path(), model)?;
    }
    Ok(())
}
