//! Composes the JSON files of an output.

use serde_json::{Map, Value, json};

use super::{
    attributes::remove_outdated,
    codecs::bytes_codec,
    data_type::short_name,
    metadata::{Image, Metadata, OWN_ATTRIBUTE, meaning},
    node::documents,
    pyramid::{Pyramid, PyramidLevel},
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            WHITE,
            axes::{Axis, Dimension},
        },
        io::byte_order::ByteOrder,
        packing::Packing,
    },
    message::Message,
    volume::{LengthUnit, SampleType, Values, X, Y, Z},
};

/// All of a store's metadata but the range of each channel, which is known only at the end.
pub struct Composition {
    version: u8,
    /// The metadata of each level's array, without attributes.
    pub arrays: Vec<Value>,
    names: Option<Vec<String>>,
    attributes: Map<String, Value>,
    /// The OME metadata, or null for a plain array.
    ome: Value,
    is_mask: bool,
    /// A note on the attributes that are left out.
    pub note: Option<Message>,
}

/// One axis of the first level.
struct OutputAxis {
    description: Value,
    scale: f64,
    translation: Option<f64>,
    /// The index of the axis in the input, if the input's transformation for all levels still
    /// holds.
    place: Option<usize>,
}

impl Composition {
    pub fn new(patch: &HeaderPatch, pyramid: &Pyramid, packing: Packing) -> Self {
        let own = patch.input.native.get::<Metadata>();
        let axes: Vec<_> = pyramid.axes.iter().map(|it| output_axis(patch, pyramid, it)).collect();
        let name = |own: &OutputAxis| own.description["name"].as_str().unwrap_or_default().into();
        let has_gap = |own: &Metadata| own.dimension_names.iter().flatten().any(String::is_empty);
        let names = match own.filter(|own| own.image.is_none() && !pyramid.is_ome) {
            Some(own) if !patch.input.is_relabelled && !has_gap(own) => own.dimension_names.clone(),
            _ => Some(axes.iter().map(name).collect()),
        };
        let array = |level| array(pyramid, level, patch.output.sample, packing, names.as_ref());
        let mut attributes = own.map(|own| own.attributes.clone()).unwrap_or_default();
        let (note, values) = (remove_outdated(&mut attributes, patch), patch.output.values);
        if values != Values::Intensity {
            attributes.insert(OWN_ATTRIBUTE.into(), json!({ "values": values }));
        }
        Self {
            version: pyramid.version,
            arrays: (0..pyramid.levels.len()).map(array).collect(),
            attributes,
            is_mask: values == Values::Mask,
            note,
            ome: if pyramid.is_ome { ome(patch, pyramid, &axes) } else { Value::Null },
            names,
        }
    }

    /// Whether a channel lacks the window in which viewers show it.
    pub fn needs_ranges(&self) -> bool {
        let channels = self.ome["omero"]["channels"].as_array();
        channels.is_some_and(|all| all.iter().any(|it| it.get("window").is_none()))
    }

    /// Returns each file with its path in the store. Readers can open the store once the last of
    /// them is written. `range` gives the least and the greatest voxel of a channel.
    pub fn files(&self, range: impl Fn(usize) -> [f64; 2]) -> Vec<(String, Value)> {
        let (mut files, mut ome, mut attributes) =
            (Vec::new(), self.ome.clone(), self.attributes.clone());
        let mut add = |folder: &str, array: Option<&Value>, mut attributes: Map<_, _>| {
            let names = self.names.clone().filter(|_| array.is_some() && self.version == 2);
            attributes.extend(names.map(|names| ("_ARRAY_DIMENSIONS".into(), names.into())));
            let own = documents(self.version, array.cloned(), attributes).into_iter();
            files.extend(own.map(|(name, json)| (format!("{folder}{name}"), json)));
        };
        if ome.is_null() {
            add("", self.arrays.first(), attributes);
            return files;
        }
        for (level, array) in self.arrays.iter().enumerate() {
            add(&format!("{level}/"), Some(array), Map::new());
        }
        let channels = ome.pointer_mut("/omero/channels").and_then(Value::as_array_mut);
        for (number, channel) in channels.into_iter().flatten().enumerate() {
            if channel.get("window").is_none() {
                let [low, high] = match range(number) {
                    // The window of a mask must not be empty, even if all its voxels are equal.
                    [low, high] if self.is_mask && high <= 0.0 => [low.min(0.0), 1.0],
                    [low, high] if self.is_mask => [low.min(0.0), high],
                    range => range,
                };
                channel["window"] = json!({ "min": low, "max": high, "start": low, "end": high });
            }
        }
        if self.version == 3 {
            attributes.insert("ome".into(), ome);
        } else {
            attributes.extend(ome.as_object().cloned().unwrap_or_default());
        }
        add("", None, attributes);
        files
    }
}

fn array(
    pyramid: &Pyramid,
    level: usize,
    sample: SampleType,
    packing: Packing,
    names: Option<&Vec<String>>,
) -> Value {
    let level = &pyramid.levels[level];
    let (shape, chunk) =
        (pyramid.stored(level.extent, |it| it.size), pyramid.stored(level.chunk, |_| 1));
    let compressor = match packing {
        Packing::Zstd(level) => Some(("zstd", level)),
        // The metadata allows only zlib's levels, and no reader needs the true one.
        Packing::Deflate(level) => Some(("gzip", level.min(9))),
        _ => None,
    };
    if pyramid.version == 2 {
        let order = if sample.bytes() == 1 { '|' } else { '<' };
        let compressor = match pyramid.blosc(packing) {
            Some((name, level)) => Some(json!({
                "id": "blosc", "cname": name, "clevel": level, "shuffle": 1, "blocksize": 0,
            })),
            None => compressor.map(|(id, level)| json!({ "id": id, "level": level })),
        };
        return json!({
            "zarr_format": 2, "shape": shape, "chunks": chunk,
            "dtype": format!("{order}{}", short_name(sample)),
            "compressor": compressor,
            "fill_value": 0, "order": "C", "filters": null, "dimension_separator": "/",
        });
    }
    let mut codecs = vec![bytes_codec(ByteOrder::Little)];
    codecs.extend(compressor.map(|(name, level)| match name {
        "zstd" => json!({ "name": name, "configuration": { "level": level, "checksum": true } }),
        _ => json!({ "name": name, "configuration": { "level": level } }),
    }));
    let mut array = json!({
        "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": sample.numpy_name(),
        "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": chunk } },
        "chunk_key_encoding": { "name": "default", "configuration": { "separator": "/" } },
        "fill_value": 0, "codecs": codecs,
    });
    if let Some(names) = names {
        array["dimension_names"] = names.clone().into();
    }
    array
}

/// Returns the input's OME metadata, if the job changes neither the meaning of its axes nor their
/// spacing.
fn true_image<'a>(patch: &HeaderPatch<'a>) -> Option<(&'a Metadata, &'a Image)> {
    let own = patch.input.native.get::<Metadata>()?;
    Some((own, own.image.as_ref()?))
        .filter(|_| !patch.input.is_relabelled && !patch.alters_spacing())
}

fn output_axis(
    patch: &HeaderPatch,
    pyramid: &Pyramid,
    Dimension { axis, .. }: &Dimension,
) -> OutputAxis {
    let name = match axis {
        Axis::Other(number) => format!("q{number}"),
        _ => axis.letter().into(),
    };
    let mut description = json!({ "name": name });
    let kind = match axis {
        Axis::Time => Some("time"),
        Axis::Channel => Some("channel"),
        _ => axis.spatial().map(|_| "space"),
    };
    if let Some(kind) = kind {
        description["type"] = kind.into();
    }
    let scaled = |step| axis.spatial().map_or(step, |it| patch.grid.step(it, step));
    let (scale, shift) = match axis.spatial() {
        Some(it) => (patch.grid.scale[it], patch.shift(it)),
        None if *axis == Axis::Time => (1.0, patch.input_index(Axis::Time, 0) as f64),
        None => (1.0, 0.0),
    };
    if let Some((own, image)) = true_image(patch)
        && let Some(place) = own.place_of(patch.input, *axis)
    {
        // The input's words stay only where they cannot make a reader take the axis for another.
        let stays = |key: &str, word: &str| match key {
            "name" => meaning(word, None).map_or_else(
                || {
                    let has_z = pyramid.axes.iter().any(|it| it.axis == Axis::Z);
                    !word.is_empty() && (pyramid.is_ome || kind.is_none() && has_z)
                },
                |named| named == *axis,
            ),
            "type" => kind.is_none() && !["time", "channel", "space"].contains(&word),
            _ => true,
        };
        for key in ["name", "type", "unit"] {
            if let Some(word) = image.axes[place][key].as_str().filter(|word| stays(key, word)) {
                description[key] = word.into();
            }
        }
        let (step, is_moved) =
            (image.own.scale[place], image.own.translation.is_some() || shift != 0.0);
        let translation = is_moved.then(|| image.own.shift(place) + shift * step);
        return OutputAxis { description, scale: scaled(step), translation, place: Some(place) };
    }
    let (step, unit) = match axis.spatial() {
        Some(it) => (patch.output.spacing.steps[it], patch.output.spacing.unit.map(unit_name)),
        None => (patch.output.seconds_per_frame.filter(|_| *axis == Axis::Time), Some("second")),
    };
    if let Some(unit) = step.and(unit) {
        description["unit"] = unit.into();
    }
    // Viewers put a store without a translation at 0, so a crop needs one to lie over its input.
    let from_zero = (shift != 0.0).then(|| shift * step.map_or(1.0, |step| step / scale));
    let origin = axis.spatial().zip(patch.origin()).map(|(it, origin)| origin[it]);
    OutputAxis {
        description,
        scale: step.unwrap_or(scale),
        translation: origin.or(from_zero),
        place: None,
    }
}

fn unit_name(unit: LengthUnit) -> &'static str {
    match unit {
        LengthUnit::Angstrom => "angstrom",
        LengthUnit::Nanometre => "nanometer",
        LengthUnit::Micrometre => "micrometer",
        LengthUnit::Millimetre => "millimeter",
        LengthUnit::Metre => "meter",
    }
}

fn transformations(scale: Vec<f64>, translation: Option<Vec<f64>>) -> Value {
    let translation = translation.map(|it| json!({ "type": "translation", "translation": it }));
    [json!({ "type": "scale", "scale": scale })].into_iter().chain(translation).collect()
}

fn ome(patch: &HeaderPatch, pyramid: &Pyramid, axes: &[OutputAxis]) -> Value {
    let dataset = |(number, level): (usize, &PyramidLevel)| {
        let factors = pyramid.stored([X, Y, Z].map(|it| level.factor[it] as f64), |_| 1.0);
        let each = || axes.iter().zip(&factors);
        // A voxel lies at the centre of its block.
        let start = |(it, factor): (&OutputAxis, &f64)| {
            it.translation.unwrap_or(0.0) + it.scale * (factor - 1.0) / 2.0
        };
        let is_moved = number > 0 || axes.iter().any(|it| it.translation.is_some());
        let scale = each().map(|(it, factor)| it.scale * factor).collect();
        let steps = transformations(scale, is_moved.then(|| each().map(start).collect()));
        json!({ "path": number.to_string(), "coordinateTransformations": steps })
    };
    let mut multiscale = json!({
        "axes": Value::from_iter(axes.iter().map(|it| it.description.clone())),
        "datasets": Value::from_iter(pyramid.levels.iter().enumerate().map(dataset)),
        "type": if patch.output.values == Values::Intensity { "mean" } else { "mode" },
    });
    if let Some(shared) = true_image(patch).and_then(|(_, image)| image.shared.as_ref()) {
        let reordered =
            |all: &Vec<f64>| axes.iter().filter_map(|it| Some(all[it.place?])).collect();
        multiscale["coordinateTransformations"] =
            transformations(reordered(&shared.scale), shared.translation.as_ref().map(reordered));
    }
    let image = patch.input.native.get::<Metadata>().and_then(|own| own.image.as_ref());
    if let Some(name) = image.and_then(|image| image.name.clone()) {
        multiscale["name"] = name.into();
    }
    let mut ome = json!({});
    match pyramid.version {
        3 => ome["version"] = "0.5".into(),
        _ => multiscale["version"] = "0.4".into(),
    }
    ome["multiscales"] = json!([multiscale]);
    // The colours and properties of labels hold only while each keeps its number.
    let label = image.and_then(|it| it.image_label.as_object()).filter(|_| patch.keeps_codes());
    let is_label = patch.output.values == Values::Labels && !patch.output.sample.is_float();
    let label = is_label.then(|| label.cloned().unwrap_or_default());
    for (key, object) in [("omero", omero(patch, image)), ("image-label", label)] {
        if let Some(mut object) = object {
            // `version` is that of the input, and `source` is a path relative to the input.
            object.retain(|key, _| key != "version" && key != "source");
            ome[key] = object.into();
        }
    }
    ome
}

/// Returns the `omero` metadata, which tells viewers how to name and show the channels. There is
/// none unless the input gives such details or the output is a mask.
fn omero(patch: &HeaderPatch, image: Option<&Image>) -> Option<Map<String, Value>> {
    let (input, count) = (patch.input, patch.output.channels());
    let records = input.native.get::<Metadata>().map(|own| patch.of_channels(own.channels(input)));
    let mut records = records.unwrap_or_default();
    let (names, colours) = (patch.of_channels(&input.channel_names), patch.channel_colours());
    let is_mask = patch.output.values == Values::Mask;
    let colours = if is_mask { vec![WHITE; count] } else { colours };
    if records.is_empty() && names.is_empty() && colours.is_empty() {
        return None;
    }
    records.resize(count, json!({ "active": true }));
    let keeps_range = patch.keeps_range() && !is_mask;
    for record in records.iter_mut().filter_map(Value::as_object_mut) {
        record.retain(|key, _| match &**key {
            "window" => keeps_range && !patch.alters_values(),
            "inverted" | "lut" | "family" | "coefficient" => keeps_range,
            _ => true,
        });
    }
    for (record, name) in records.iter_mut().zip(names) {
        record["label"] = name.into();
    }
    for (number, record) in records.iter_mut().enumerate() {
        if let Some([red, green, blue]) =
            colours.get(number).or(record.get("color").is_none().then_some(&WHITE))
        {
            record["color"] = format!("{red:02X}{green:02X}{blue:02X}").into();
        }
    }
    let mut omero = image.and_then(|image| image.omero.as_object()).cloned().unwrap_or_default();
    if let Some(defaults) = omero.get_mut("rdefs").and_then(Value::as_object_mut) {
        let is_untrue = |key: &str| {
            key == "defaultZ" && patch.resizes(Z)
                || key == "defaultT" && patch.subset.times.is_some()
        };
        defaults.retain(|key, _| !is_untrue(key));
    }
    omero.insert("channels".into(), records.into());
    Some(omero)
}
