//! What a store says beside its voxels, and the header that follows from it.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    array::StoredArray,
    companions::{Companions, is_under_labels},
    data_type::DataType,
    find::{Found, ImageLevel},
    node::list,
};
use crate::{
    format::{
        header::{
            Header, Position,
            axes::{Axis, Dimension},
            positive,
            units::{FileUnit, seconds_in, spacing},
        },
        io::fault::refuse,
    },
    message::{Message, message},
    volume::{Values, X, Y, Z},
};

/// The attribute whose `values` tells that a store holds a mask or labels.
pub const OWN_ATTRIBUTE: &str = "volfilter";

/// The attributes that describe the input's own arrays or its place among others.
const STRUCTURE: [&str; 8] = [
    OWN_ATTRIBUTE,
    "ome",
    "multiscales",
    "omero",
    "image-label",
    "bioformats2raw.layout",
    "_ARRAY_DIMENSIONS",
    "_creator",
];

/// What the input's store says of its array. Each list has an entry for each stored axis, slowest
/// first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub shape: Vec<usize>,
    /// The size of a chunk, which an output keeps. A sharded array has `None`, since its chunks are
    /// too small for a file each.
    pub chunk: Option<Vec<usize>>,
    /// An axis without a name has an empty string.
    pub dimension_names: Option<Vec<String>>,
    /// The user's own attributes, from the image's group or else from the array.
    pub attributes: Map<String, Value>,
    pub image: Option<Image>,
    /// The version of Zarr. The parts of release 0.1.0 lack this field and those that follow.
    #[serde(default)]
    pub version: Option<u8>,
    #[serde(default)]
    values: Option<Values>,
    #[serde(default)]
    pub companions: Companions,
}

/// The OME metadata of one level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: Option<String>,
    /// Objects with a `name`, and perhaps a `type` and a `unit`.
    pub axes: Vec<Value>,
    pub own: Transform,
    /// The transformation that all levels share. It applies after `own`.
    pub shared: Option<Transform>,
    /// The number of levels from this one to the coarsest.
    pub levels: usize,
    /// This field and the next are each an object, or null.
    pub omero: Value,
    pub image_label: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transform {
    pub scale: Vec<f64>,
    pub translation: Option<Vec<f64>>,
}

impl Transform {
    /// Combines a list of transformations into one. Returns `None` if the list is missing or empty.
    fn parse(steps: &Value, axes: usize) -> io::Result<Option<Self>> {
        let mut whole = Self { scale: vec![1.0; axes], translation: None };
        for step in list(steps).iter().filter(|step| step["type"] != "identity") {
            let kind = step["type"].as_str().unwrap_or_default();
            let numbers: Option<Vec<_>> = list(&step[kind]).iter().map(Value::as_f64).collect();
            whole = match (kind, numbers.filter(|it| it.len() == axes)) {
                ("sequence", _) => Self::parse(&step["transformations"], axes)?
                    .iter()
                    .fold(whole, |all, it| all.then(it)),
                ("scale", Some(scale)) => whole.then(&Self { scale, translation: None }),
                ("translation", translation @ Some(_)) => {
                    whole.then(&Self { scale: vec![1.0; axes], translation })
                }
                _ => refuse!(
                    "its transformation {kind:?} is not a scale or a translation of its {axes} axes"
                ),
            };
        }
        Ok((!list(steps).is_empty()).then_some(whole))
    }

    fn then(&self, next: &Self) -> Self {
        let axes = 0..self.scale.len();
        let shifted = |axis| self.shift(axis) * next.scale[axis] + next.shift(axis);
        let has_translation = self.translation.is_some() || next.translation.is_some();
        Self {
            scale: axes.clone().map(|axis| self.scale[axis] * next.scale[axis]).collect(),
            translation: has_translation.then(|| axes.map(shifted).collect()),
        }
    }

    pub fn shift(&self, axis: usize) -> f64 {
        self.translation.as_ref().map_or(0.0, |translation| translation[axis])
    }
}

/// The axes that a pyramid states, each as an object.
fn stated_axes(ImageLevel { multiscale, index, .. }: &ImageLevel) -> Option<Vec<Value>> {
    // From OME-Zarr 0.6 on, the axes belong to the coordinate system that the last transformation
    // leads to.
    let of_system = || {
        let steps = [multiscale, &multiscale["datasets"][*index]].map(|it| list(&it[STEPS]));
        let output = steps.iter().find_map(|it| it.last()).map(|step| &step["output"]);
        let name = output.map(|it| it.get("name").unwrap_or(it));
        let systems = list(&multiscale["coordinateSystems"]);
        systems.iter().find(|it| Some(&it["name"]) == name).or(systems.first())?.get("axes")
    };
    // Before OME-Zarr 0.4, an axis was just a letter.
    let as_object =
        |axis: &Value| if axis.is_object() { axis.clone() } else { json!({ "name": axis }) };
    Some(list(multiscale.get("axes").or_else(of_system)?).iter().map(as_object).collect())
}

const STEPS: &str = "coordinateTransformations";

impl Image {
    fn parse(level: &ImageLevel, count: usize, names: Option<&[String]>) -> io::Result<Self> {
        let ImageLevel { group, multiscale, index } = level;
        if multiscale.get("coordinateSystems").is_some() && list(&multiscale[STEPS]).len() > 1 {
            refuse!("its image has transformations into several coordinate systems");
        }
        // Before OME-Zarr 0.3 the axes were always these five. Some programs left out the leading
        // ones.
        let usual = ["t", "c", "z", "y", "x"].map(String::from);
        let implied = names.unwrap_or(&usual[usual.len().saturating_sub(count)..]);
        let implied = || implied.iter().map(|name| json!({ "name": name })).collect();
        let axes = stated_axes(level).unwrap_or_else(implied);
        if axes.len() != count {
            refuse!("its image names {} axes, but the array has {count}", axes.len());
        }
        let (datasets, key) = (list(&multiscale["datasets"]), STEPS);
        let own = Transform::parse(&datasets[*index][key], count)?;
        let object = |key: &str| {
            Some(&group.ome()[key]).filter(|it| it.is_object()).cloned().unwrap_or_default()
        };
        let image = Self {
            name: multiscale["name"].as_str().map(str::to_owned),
            axes,
            own: own.unwrap_or(Transform { scale: vec![1.0; count], translation: None }),
            shared: Transform::parse(&multiscale[key], count)?,
            levels: datasets.len() - index,
            omero: object("omero"),
            image_label: object("image-label"),
        };
        let Transform { scale, translation } = image.transform();
        if !scale.iter().chain(translation.iter().flatten()).all(|it| it.is_finite()) {
            refuse!("its scale or translation is not finite");
        }
        Ok(image)
    }

    fn transform(&self) -> Transform {
        self.shared.as_ref().map_or(self.own.clone(), |shared| self.own.then(shared))
    }

    fn unit(&self, axis: usize) -> Option<&str> {
        self.axes[axis]["unit"].as_str()
    }
}

/// Returns which axis has this name and type, if either of them tells.
pub(super) fn meaning(name: &str, kind: Option<&str>) -> Option<Axis> {
    let named = match &*name.to_lowercase() {
        "x" => Some(Axis::X),
        "y" => Some(Axis::Y),
        "z" => Some(Axis::Z),
        "t" | "time" => Some(Axis::Time),
        "c" | "channel" | "channels" => Some(Axis::Channel),
        _ => None,
    };
    match kind {
        Some("time") => Some(Axis::Time),
        Some("channel") => Some(Axis::Channel),
        Some("space") => named.filter(|axis| axis.spatial().is_some()),
        _ => named,
    }
}

/// Returns a name for an OME axis from which `meaning` can tell the axis without its type.
fn name_by_type(axis: &Value) -> String {
    let kind = axis["type"].as_str().filter(|kind| ["time", "channel"].contains(kind));
    kind.or(axis["name"].as_str()).unwrap_or_default().into()
}

/// Returns whether the array holds a mask, labels or intensities, if its store tells.
fn values_of(found: &Found, array: &StoredArray) -> Option<Values> {
    let owner = found.level.as_ref().map_or(&found.array, |level| &level.group);
    let recorded = Values::deserialize(&owner.attributes[OWN_ATTRIBUTE]["values"]).ok();
    let is_label = owner.ome()["image-label"].is_object() || is_under_labels(&owner.folder);
    let is_bool = array.data_type == DataType::Bool;
    recorded.or(is_label.then_some(Values::Labels)).or(is_bool.then_some(Values::Mask))
}

impl Metadata {
    /// Fails if the OME metadata does not fit the array. If the user named the array itself, it is
    /// read as a plain array instead, with a note.
    pub fn new(found: &Found, array: &StoredArray, notes: &mut Vec<Message>) -> io::Result<Self> {
        let (count, node) = (array.shape.len(), &found.array);
        let names = node.array.iter().filter_map(|it| it.get("dimension_names"));
        let names = names.chain(node.attributes.get("_ARRAY_DIMENSIONS")).next();
        let text = |name: &Value| name.as_str().unwrap_or_default().to_owned();
        let names = names.map(|names| Vec::from_iter(list(names).iter().map(text)));
        let (mut names, mut image) = (names.filter(|names| names.len() == count), None);
        if let Some(level) = &found.level {
            match Image::parse(level, count, names.as_deref()) {
                Ok(parsed) => image = Some(parsed),
                Err(cause) if found.is_named => {
                    notes
                        .push(message!("{cause}, so it is read as a plain array, with no spacing"));
                    let axes = stated_axes(level).filter(|axes| axes.len() == count);
                    names = axes.map(|it| it.iter().map(name_by_type).collect()).or(names);
                }
                Err(cause) => {
                    let path = level.multiscale["datasets"][level.index]["path"].as_str();
                    let array = level.group.folder.join(path.unwrap_or_default());
                    refuse!("{cause}; to read its voxels alone, name {}", array.display())
                }
            }
        }
        let owner = found.level.as_ref().map_or(node, |level| &level.group);
        let mut attributes = owner.attributes.as_object().cloned().unwrap_or_default();
        attributes.retain(|key, _| !STRUCTURE.contains(&&**key));
        Ok(Self {
            shape: array.shape.clone(),
            chunk: (!array.is_sharded()).then(|| array.chunk.clone()),
            dimension_names: names,
            attributes,
            image,
            version: Some(node.version),
            values: values_of(found, array),
            companions: Companions::default(),
        })
    }

    /// Labels the stored axes. Those whose names say nothing become x, y and z, from the last one
    /// backwards. An axis does not become z if its type says that it is not in space, if it follows
    /// y and x, as a colour does, or if it has a name such as `q1`, which our outputs give other axes.
    pub fn axes(&self) -> Vec<Dimension> {
        let describe = |axis: usize| match (&self.image, &self.dimension_names) {
            (Some(image), _) => {
                (image.axes[axis]["name"].as_str(), image.axes[axis]["type"].as_str())
            }
            (None, names) => (names.as_ref().map(|names| &*names[axis]), None),
        };
        let mut labels = vec![None; self.shape.len()];
        for axis in (0..labels.len()).rev() {
            let (name, kind) = describe(axis);
            labels[axis] =
                meaning(name.unwrap_or_default(), kind).filter(|it| !labels.contains(&Some(*it)));
        }
        for axis in (0..labels.len()).rev() {
            let follows_x = labels[..axis].ends_with(&[Some(Axis::Y), Some(Axis::X)]);
            let (name, kind) = describe(axis);
            let number = name.and_then(|name| name.strip_prefix('q')?.parse::<u8>().ok());
            let is_plain = self.image.is_none() && !follows_x && number.is_none();
            let may_be_space = kind.map_or(is_plain, |kind| kind == "space");
            let mut free =
                [Axis::X, Axis::Y, Axis::Z].into_iter().filter(|it| !labels.contains(&Some(*it)));
            let next = free.next().filter(|&it| may_be_space || it != Axis::Z);
            labels[axis] = labels[axis].or(next).or(Some(Axis::Other(axis as u8)));
        }
        labels
            .into_iter()
            .flatten()
            .zip(&self.shape)
            .map(|(axis, &size)| Dimension::new(axis, size))
            .collect()
    }

    /// Sets the spacing and the time step.
    pub fn calibrate(&self, header: &mut Header) {
        let Some(image) = &self.image else { return };
        let scale = image.transform().scale;
        let step = |axis| self.place_of(header, axis).map(|it| (scale[it], image.unit(it)));
        let length = |axis| {
            step(axis).map_or((None, None), |(it, unit)| (Some(it), unit.and_then(FileUnit::named)))
        };
        let seconds = step(Axis::Time).and_then(|(it, unit)| positive(it * seconds_in(unit?)?));
        (header.spacing, header.seconds_per_frame) =
            (spacing([Axis::X, Axis::Y, Axis::Z].map(length)), seconds);
    }

    /// Returns the index of the stored axis that the header labels as `axis`. There is none if the
    /// user has regrouped the axes.
    pub fn place_of(&self, header: &Header, axis: Axis) -> Option<usize> {
        let is_as_stored = header.axes.iter().map(|it| it.size).eq(self.shape.iter().copied());
        header
            .axes
            .iter()
            .position(|it| it.axis == axis)
            .filter(|_| is_as_stored && !header.is_reshaped())
    }

    pub fn values(&self) -> Values {
        let is_label = self.image.as_ref().is_some_and(|image| !image.image_label.is_null());
        self.values.or(is_label.then_some(Values::Labels)).unwrap_or_default()
    }

    pub fn annotate(&self, header: &mut Header) {
        header.values = self.values();
        let Some(image) = &self.image else { return };
        let transform = image.transform();
        // Regrouped planes keep their origin, as they keep their spacing.
        let stored = self.axes();
        let labelled = if header.is_reshaped() { &stored } else { &header.axes };
        let is_space = |place: &usize| stored[*place].axis.spatial().is_some();
        // A header's origin presumes axes that run forwards, so a flipped image gets none.
        let is_flipped = (0..stored.len()).filter(is_space).any(|it| transform.scale[it] < 0.0);
        if transform.translation.is_some() && !is_flipped {
            let start = |axis: Axis| {
                let place = labelled.iter().position(|it| it.axis == axis).filter(is_space)?;
                let units = image.unit(place).and_then(FileUnit::named).zip(header.spacing.unit);
                Some(
                    transform.shift(place)
                        * units.map_or(1.0, |(own, it)| own.nanometres() / it.nanometres()),
                )
            };
            let axes = [Axis::X, Axis::Y, Axis::Z];
            header.position = Position::Origin([X, Y, Z].map(|it| start(axes[it]).unwrap_or(0.0)));
        }
        let channels = self.channels(header).iter();
        let name = |it: &Value| Some(it["label"].as_str()?.to_owned());
        let colour = |it: &Value| {
            let digits = it["color"].as_str()?.trim_start_matches('#').get(..6)?;
            u32::from_str_radix(digits, 16).ok()?.to_be_bytes().last_chunk().copied()
        };
        header.channel_names =
            channels.clone().map(name).collect::<Option<_>>().unwrap_or_default();
        header.channel_colours = channels.map(colour).collect::<Option<_>>().unwrap_or_default();
    }

    /// Returns OMERO's record of each channel, or nothing if the records do not match the header's
    /// channels.
    pub fn channels(&self, header: &Header) -> &[Value] {
        let channels = self.image.as_ref().map_or(&[][..], |image| list(&image.omero["channels"]));
        let are_true = channels.len() == header.channels() && channels.iter().all(Value::is_object);
        if are_true { channels } else { &[] }
    }
}
