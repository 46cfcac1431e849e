//! Finds the array that a store stands for, and the OME image that it is a level of.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::{
    node::{Node, list},
    store,
};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{
        entry::options::ReadOptions,
        io::{fault::InFile, limits},
    },
    message::{JobOption, Message, Piece, message, usage},
    text::listed,
};

pub struct Found {
    pub array: Node,
    pub level: Option<ImageLevel>,
    pub series_count: usize,
    /// The user named the array itself, and not a group that holds it.
    pub is_named: bool,
}

/// The place of an array in an OME image.
pub struct ImageLevel {
    pub group: Node,
    pub multiscale: Value,
    /// The array's place among its `datasets`.
    pub index: usize,
}

/// Whether a search should take the folder as one volume, and not look into it. A store that is
/// damaged or unfinished is taken, so that it is reported.
pub fn is_image_store(folder: &Path) -> bool {
    let holds_others = |node: Node| !is_image(&node) && series_in(&node).is_empty();
    store::is_store(folder) && !Node::read(folder).ok().flatten().is_some_and(holds_others)
}

fn is_image(node: &Node) -> bool {
    node.array.is_some() || !node.multiscales().is_empty()
}

/// Returns the images `0`, `1` and so on that bioformats2raw makes of a file's series. A missing
/// image keeps its number.
pub fn series_in(root: &Node) -> Vec<PathBuf> {
    let has = |key: &str| root.ome().get(key).is_some();
    let has_layout = has("bioformats2raw.layout") && !has("plate");
    let folder = |number: usize| root.folder.join(number.to_string());
    let is_there = |number| store::is_finished(&folder(number));
    (0..).take_while(|&it| has_layout && (is_there(it) || is_there(it + 1))).map(folder).collect()
}

pub fn find(root: &Path, options: &ReadOptions) -> Result<Found> {
    let node = match &options.dataset {
        None => required(root)?,
        Some(path) => Node::read(&within(root, path)?)?.ok_or_else(|| {
            let advice = choices(root, &images_in(root));
            let (root, dataset) = (root.display(), JobOption::Dataset.set_to(path));
            usage!("{root}: there is no ", dataset, "; ", advice)
        })?,
    };
    if is_image(&node) {
        let (series_count, is_named) = (node.multiscales().len().max(1), node.array.is_some());
        let found = in_image(node, options.series_among(series_count), options)?;
        return Ok(Found { series_count, is_named, ..found });
    }
    let series = series_in(&node);
    let folder = match (series.get(options.series_among(series.len())), &*images_in(&node.folder)) {
        (Some(folder), _) | (None, [folder]) => folder.clone(),
        (None, images) => {
            let mut cause = message!("it is a group, and no single image; ", choices(root, images));
            if !images.is_empty() {
                let batch = message!(JobOption::Recursive, " ", JobOption::OutDir.set_to("DIR"));
                cause.push(Piece::ForCommand(message!(", or filter all with ", batch)));
            }
            return Err(Error::file(&node.folder, cause));
        }
    };
    Ok(Found { series_count: series.len().max(1), ..in_image(required(&folder)?, 0, options)? })
}

fn required(folder: &Path) -> Result<Node> {
    Node::read(folder)?.ok_or_else(|| Error::file(folder, store::why_no_metadata(folder)))
}

/// Takes an array as it is. Of a group, it takes the finest level of the pyramid with this number.
fn in_image(node: Node, pyramid: usize, options: &ReadOptions) -> Result<Found> {
    if node.array.is_some() {
        let level = match level_of(&node.folder) {
            Ok(level) => level,
            Err(error @ Error::Io { .. }) => return Err(error),
            Err(_) if options.axes.is_some() => None,
            Err(error) => {
                let ErrorKind::File(path) = error.kind() else { return Err(error) };
                let advice = message!("; to read the array without it, name its ", JobOption::Axes);
                return Err(Error::file(&path, message!(error.cause(), advice)));
            }
        };
        return Ok(Found { level, array: node, series_count: 1, is_named: false });
    }
    let multiscale = node.multiscales().get(pyramid).cloned().unwrap_or_default();
    let datasets = list(&multiscale["datasets"]);
    if datasets.len() > limits::LEVELS {
        let cause = "its pyramid has over 32 levels, which is the limit";
        return Err(Error::file(&node.folder, cause));
    }
    let Some(path) = datasets.first().and_then(|dataset| dataset["path"].as_str()) else {
        return Err(Error::file(&node.folder, "its multiscales name no dataset"));
    };
    let array = required(&within(&node.folder, path)?)?;
    if array.array.is_none() {
        return Err(Error::file(&array.folder, "it is a group, but its image names it as a level"));
    }
    let level = Some(ImageLevel { group: node, multiscale, index: 0 });
    Ok(Found { array, level, series_count: 1, is_named: false })
}

/// Finds the image that an array is a level of. The image names the array's axes.
fn level_of(array: &Path) -> Result<Option<ImageLevel>> {
    const DEEPEST: usize = 3;
    let array = array.canonicalize().in_file(array)?;
    for folder in array.ancestors().skip(1).take(DEEPEST) {
        let Some(group) = Node::read(folder)? else { continue };
        let found = group.multiscales().iter().find_map(|multiscale| {
            let index =
                level_folders(folder, multiscale).position(|it| it.as_ref() == Some(&array));
            Some((multiscale.clone(), index?))
        });
        if let Some((multiscale, index)) = found {
            return Ok(Some(ImageLevel { group, multiscale, index }));
        }
    }
    Ok(None)
}

pub fn level_folders(group: &Path, multiscale: &Value) -> impl Iterator<Item = Option<PathBuf>> {
    let datasets = list(&multiscale["datasets"]).iter().take(limits::LEVELS);
    datasets.map(|dataset| within(group, dataset["path"].as_str()?).ok())
}

fn within(folder: &Path, path: &str) -> Result<PathBuf> {
    let relative = Path::new(path.trim_matches('/'));
    match relative.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
        true => Ok(folder.join(relative)),
        false => Err(Error::file(folder, format!("the path {path:?} leads out of the store"))),
    }
}

/// The first few arrays and images under a group.
fn images_in(group: &Path) -> Vec<PathBuf> {
    const DEEPEST: usize = 5;
    const MOST: usize = 9;
    let mut walk =
        WalkDir::new(group).min_depth(1).max_depth(DEEPEST).sort_by_file_name().into_iter();
    let mut images = Vec::new();
    while let Some(found) = walk.next().filter(|_| images.len() < MOST) {
        if let Some(entry) = found.ok().filter(|entry| entry.file_type().is_dir())
            && is_image_store(entry.path())
        {
            images.push(entry.into_path());
            walk.skip_current_dir();
        }
    }
    images
}

fn choices(root: &Path, images: &[PathBuf]) -> Message {
    let name = |it: &PathBuf| it.strip_prefix(root).unwrap_or(it).display().to_string();
    match images.iter().map(name).collect::<Vec<_>>() {
        names if names.is_empty() => "it holds no array".into(),
        names => {
            message!("give ", JobOption::Dataset, " with a path such as ", listed(&names, "or"))
        }
    }
}
