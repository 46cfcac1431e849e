//! The companions of an image are what its store holds beside it: `labels/`, and the OME-XML of
//! bioformats2raw. Each is copied into a Zarr output if it is still true of that output.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{
    array::is_chunk_name,
    find::{ImageLevel, find, level_folders, series_in},
    metadata::Metadata,
    node::{Node, is_document, list},
    pyramid::Pyramid,
    store::is_finished,
};
use crate::{
    error::{Error, Result},
    format::{
        entry::{header_patch::HeaderPatch, options::ReadOptions},
        io::{atomic_file::close, fault::InFile, location::parent_of, temporary::delay_exit},
    },
    message::{JobOption, Message, message},
    text::listed,
    volume::Z,
};

pub const LABELS: &str = "labels";
pub const OME_XML: &str = "OME/METADATA.ome.xml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Companions {
    /// The names of the folders in `labels/`.
    labels: Vec<String>,
    /// Whether one of the label images has several channels.
    are_labels_by_channel: bool,
    /// The names of the other groups and arrays, such as `tables`, which no output takes along.
    others: Vec<String>,
    has_xml: bool,
    /// Whether the XML describes other images too.
    is_xml_shared: bool,
    /// Whether a coarser level is read. The companions describe the finest.
    is_coarser: bool,
    #[serde(skip)]
    sources: Sources,
}

/// The paths of the input's `labels/` and XML. Each machine of a sharded job may mount the input
/// elsewhere, so these paths are neither stored in a part nor compared.
#[derive(Clone, Debug, Default)]
struct Sources {
    labels: PathBuf,
    xml: PathBuf,
}

impl PartialEq for Sources {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Companions {
    /// Names each kind of companion, and tells whether there is one.
    pub(super) fn kinds(&self) -> [(&'static str, bool); 3] {
        [
            ("label images", !self.labels.is_empty()),
            ("other groups", !self.others.is_empty()),
            ("OME-XML", self.has_xml),
        ]
    }

    pub fn of(ImageLevel { group, index, .. }: &ImageLevel) -> Result<Self> {
        let folder = group.folder.join(LABELS);
        let labels = folders_in(&folder).in_file(&folder)?;
        let above = group.folder.canonicalize().ok();
        let root = above.and_then(|it| Node::read(it.parent()?).ok().flatten());
        let series = root.as_ref().map_or(0, |root| series_in(root).len());
        let root = root.filter(|_| series > 0);
        let xml = root.as_ref().unwrap_or(group).folder.join(OME_XML);
        let mut others = Vec::new();
        for node in root.iter().chain([group]) {
            others.extend(others_in(node).in_file(&node.folder)?);
        }
        Ok(Self {
            are_labels_by_channel: labels.iter().any(|name| has_channels(&folder.join(name))),
            labels,
            others,
            has_xml: xml.is_file(),
            is_xml_shared: series > 1,
            is_coarser: *index > 0,
            sources: Sources { labels: folder, xml },
        })
    }
}

fn folders_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.is_dir().then(|| folder.read_dir()).transpose()?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        names.extend((entry.path().is_dir() && !name.starts_with('.')).then_some(name));
    }
    names.sort();
    Ok(names)
}

/// Returns the names of the groups and arrays in a group, apart from its series, levels, labels and
/// OME-XML.
fn others_in(group: &Node) -> io::Result<Vec<String>> {
    let levels = group.multiscales().iter().flat_map(|it| level_folders(&group.folder, it));
    let mut known = series_in(group);
    known.extend(levels.flatten().chain([LABELS, OME_XML].map(|it| group.folder.join(it))));
    let mut names = folders_in(&group.folder)?;
    names.retain(|name| {
        let folder = group.folder.join(name);
        is_finished(&folder) && !known.iter().any(|it| it.starts_with(&folder))
    });
    Ok(names)
}

fn has_channels(label: &Path) -> bool {
    let count = || {
        let found = find(label, &ReadOptions::default()).ok()?;
        let axes = &found.level?.multiscale["axes"];
        let place = list(axes).iter().position(|it| it["type"] == "channel" || it == "c")?;
        found.array.array?["shape"][place].as_u64()
    };
    count().is_some_and(|count| count > 1)
}

/// Whether the path lies in the `labels/` of a store.
pub fn is_under_labels(path: &Path) -> bool {
    const DEEPEST: usize = 4;
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default();
    let is_of_store = |folder: &Path| is_finished(folder) || is_finished(parent_of(folder));
    path.ancestors().skip(1).take(DEEPEST).any(|it| it.ends_with(LABELS) && is_of_store(it))
}

/// The companions that are copied into one output.
#[derive(Default)]
pub struct Carried {
    /// The names of the label images that are copied.
    pub labels: Vec<String>,
    has_xml: bool,
    sources: Sources,
    /// A note for each companion that is left out.
    pub notes: Vec<Message>,
}

impl Carried {
    pub fn new(output: &Path, patch: &HeaderPatch, pyramid: &Pyramid) -> Self {
        // New labels in the input's own `labels/` lie beside the others already.
        let own = patch.input.native.get::<Metadata>().filter(|_| !is_under_labels(output));
        let Some(Metadata { companions: own, version, .. }) = own else { return Self::default() };
        let is_same_grid = pyramid.is_ome
            && !(own.is_coarser || patch.resizes_planes() || patch.resizes(Z))
            && !(patch.input.is_relabelled || patch.alters_spacing())
            && patch.subset.times.is_none();
        let mut carried = Self { sources: own.sources.clone(), ..Self::default() };

        let misfit = if !is_same_grid || own.are_labels_by_channel && !patch.subset.is_all() {
            Some("they lie on another grid")
        } else {
            (*version != Some(pyramid.version)).then_some("they are in the other version of Zarr")
        };
        match (misfit, own.labels.first()) {
            (Some(cause), Some(first)) => {
                let names = listed(&own.labels, "and");
                carried.notes.push(message!(
                    "the input's labels ({names}) are left out, since {cause}; \
                     convert each on its own, as with ",
                    JobOption::Dataset.set_to(format!("{LABELS}/{first}"))
                ));
            }
            _ => carried.labels = own.labels.clone(),
        }

        if !own.others.is_empty() {
            let names = listed(&own.others, "and");
            carried.notes.push(message!("the input's other groups ({names}) are left out"));
        }

        let is_same_array = is_same_grid && patch.subset.is_all() && !patch.alters_values();
        carried.has_xml = own.has_xml && is_same_array && !own.is_xml_shared;
        if own.has_xml && !carried.has_xml {
            carried.notes.push(note_on_xml());
        }
        carried
    }

    /// Copies the files into the folder of a new store, and returns their paths within it.
    pub fn copy_into(&self, folder: &Path) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        let mut copy = |from: &Path, key: String| {
            let (to, mut source) = (folder.join(&key), File::open(from).in_file(from)?);
            // A signal removes the hidden folder. It has to wait, or the copy would make that
            // folder again.
            let _delay = delay_exit()?;
            fs::create_dir_all(parent_of(&to)).in_file(&to)?;
            let mut file = File::create(&to).in_file(&to)?;
            io::copy(&mut source, &mut file).and_then(|_| close(file)).in_file(&to)?;
            keys.push(key);
            Ok::<_, Error>(())
        };
        if self.has_xml {
            copy(&self.sources.xml, OME_XML.into())?;
        }
        let labels = &self.sources.labels;
        let walk = WalkDir::new(labels).min_depth(1).follow_links(true).into_iter();
        let walk = walk.filter_entry(|it| {
            !it.file_name().as_encoded_bytes().starts_with(b".") || is_document(it.path())
        });
        for entry in (!self.labels.is_empty()).then_some(walk).into_iter().flatten() {
            let entry = entry.map_err(|cause| Error::io(labels, cause.into()))?;
            let is_chunk = is_chunk_name(&entry.file_name().to_string_lossy());
            if entry.file_type().is_file() && (is_chunk || is_document(entry.path())) {
                let below = entry.path().strip_prefix(labels).unwrap_or(entry.path());
                let names = below.iter().map(|name| name.to_string_lossy());
                copy(entry.path(), names.fold(LABELS.into(), |key, it| key + "/" + &it))?;
            }
        }
        Ok(keys)
    }
}

pub fn note_on_xml() -> Message {
    message!("the input's {OME_XML} is left out, since it would not be true of the output")
}
