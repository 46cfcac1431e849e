//! Writes the input's header with only what changed patched, or a new one, and then the voxels.

use std::io;

use nifti::{NiftiType, Unit};

use super::{
    COLOUR_TYPES, DATA_TYPES, Metadata,
    fields::*,
    intent::{clear_channel_intent, describe_values},
    orientation::qform_direction,
    pair_names,
    read::{NO_UNIT, length_unit},
};
use crate::{
    error::Result,
    format::{
        Destination,
        entry::{Encoding, header_patch::HeaderPatch},
        header::{
            Header,
            axes::{Axis, Dimension},
        },
        io::{
            contiguous::{ContiguousEncoder, Placement},
            fault::{InFile, refuse},
            location::Location,
        },
    },
    message::{Message, message},
    volume::{LengthUnit, SampleType, Spacing},
};

pub fn create(output: &Destination, patch: &HeaderPatch) -> Result<Encoding> {
    let pair = output.location.path().and_then(pair_names);
    let (header_file, file) = match pair.map(|names| names.map(Location::Path)) {
        Some([header, image]) => (Some(output.start_at(&header)?), output.start_at(&image)?),
        None => (None, output.start()?),
    };
    let mut notes = Vec::new();
    let (Metadata { fields, extensions }, axes) =
        compose(patch, header_file.is_some(), &mut notes).in_file(file.name())?;
    let preamble = [fields.bytes, extensions].concat();
    // Starts a file that holds `preamble`, and then `length` bytes of voxels.
    let start = |file, preamble: &[u8], length| {
        let (start, sample_bytes) = (preamble.len() as u64, patch.output.sample.bytes());
        let placement = Placement { start, length, order: fields.order, sample_bytes };
        ContiguousEncoder::new(file, output.packing.gzip_level(), preamble, placement)
    };
    let header_file = header_file.map(|it| start(it, &preamble, 0)?.into_file()).transpose()?;
    let before_voxels = if header_file.is_some() { &[] } else { &preamble[..] };
    let mut encoder = Box::new(start(file, before_voxels, patch.output.data_bytes())?);
    encoder.header_file = header_file;
    Ok(Encoding { encoder, axes, notes })
}

/// Returns the output's header, and the order in which it stores the axes.
fn compose(
    patch: &HeaderPatch,
    is_pair: bool,
    notes: &mut Vec<Message>,
) -> io::Result<(Metadata, Vec<Dimension>)> {
    let output = &patch.output;
    let is_colour = |count| output.sample == SampleType::U8 && output.size(Axis::Sample) == count;
    let colour =
        COLOUR_TYPES.into_iter().find(|&(_, count)| is_colour(count) && output.scale.is_none());
    let own = patch.input.native.get::<Metadata>();
    let (mut metadata, dims, colour) = match own {
        Some(own) => patched(own.clone(), patch, colour, is_pair, notes)?,
        None => {
            let dims = standard_dims(output, colour.is_some())?;
            (fresh(patch, &dims), dims, colour)
        }
    };
    let fields = &mut metadata.fields;
    let plain = DATA_TYPES.into_iter().find(|&(_, sample)| sample == output.sample);
    let Some((code, samples)) = colour.or(plain.map(|(code, _)| (code, 1))) else {
        refuse!("NIfTI cannot hold {}", output.sample);
    };
    fields.set(DATATYPE, f64::from(code as u16));
    fields.set(BITPIX, (samples * output.sample.bits()) as f64);
    if output.scale != patch.input.scale || own.is_none() {
        fields.set(SCL_SLOPE, output.scale.map_or(1.0, |scale| scale.slope));
        fields.set(SCL_INTER, output.scale.map_or(0.0, |scale| scale.intercept));
    }
    describe_values(fields, patch);
    place_voxels(&mut metadata, is_pair);
    let samples = colour.map(|(_, count)| Dimension::new(Axis::Sample, count));
    Ok((metadata, dims.into_iter().rev().chain(samples).collect()))
}

/// The data type and the number of samples, if the voxels are stored as colours.
type Colour = Option<(NiftiType, usize)>;

/// Patches the input's header. The axes keep their stored order, since the orientation refers to
/// it. Only regrouped planes take the standard order.
fn patched(
    mut metadata: Metadata,
    patch: &HeaderPatch,
    colour: Colour,
    is_pair: bool,
    notes: &mut Vec<Message>,
) -> io::Result<(Metadata, Vec<Dimension>, Colour)> {
    let was_colour = metadata.is_colour();
    let (fields, output) = (&mut metadata.fields, &patch.output);
    let is_analyze_type = DATA_TYPES[..5].iter().any(|&(_, sample)| sample == output.sample);
    if fields.version == Version::Analyze && !(is_pair && is_analyze_type) {
        notes.push("the Analyze header becomes NIfTI-1, with no orientation".into());
        *fields = fields.analyze_as_nifti();
        metadata.extensions.clear();
    }
    let mut dims: Vec<_> = output.axes.iter().rev().copied().collect();
    let colour = colour.filter(|_| was_colour && dims[0].axis == Axis::Sample);
    if patch.input.is_reshaped() {
        dims = standard_dims(output, colour.is_some())?;
        set_regrouped_rank(fields, dims.len());
    } else if was_colour {
        let samples = dims.remove(0);
        // Only u8 can be a colour voxel; other samples become the slowest axis.
        if colour.is_none() {
            if samples.size > 1 {
                let filler = |place| Dimension::new(Axis::Other(9 + place as u8), 1);
                dims.extend((dims.len()..4).map(filler));
                dims.push(samples);
            }
            check_rank(&dims)?;
            fields.set(DIM, dims.len() as f64);
        }
    }
    if was_colour && colour.is_none() {
        // Readers ignore the scale of colour voxels, but they would apply it to these plain ones.
        fields.set(SCL_SLOPE, 1.0);
        fields.set(SCL_INTER, 0.0);
    }
    for (index, dimension) in dims.iter().enumerate() {
        fields.set(DIM.at(index + 1), dimension.size as f64);
    }
    if patch.alters_spacing() {
        let has_no_lengths = patch.input.spacing.unit.is_none() && patch.input.affine().is_none();
        if has_no_lengths && fields.version != Version::Analyze {
            name_unit(fields, &patch.input_spacing);
        }
        set_spacing(fields, &patch.input_spacing, &dims);
    }
    follow_subset(fields, patch, &dims);
    let has_analyze_origin = fields.version == Version::Analyze
        && (0..3).any(|axis| fields.integer(ANALYZE_ORIGIN.at(axis)) != 0);
    for (column, dimension) in dims.iter().enumerate() {
        let Some(axis) = dimension.axis.spatial().filter(|&axis| patch.resizes(axis)) else {
            continue;
        };
        let scaled = |step: f64| {
            // The grid was computed from the step as it was read, which is the shortest decimal of
            // the file's f32. That value is used here too.
            let read = patch.input_spacing.steps[axis];
            let read = read.filter(|&it| f64::from(it as f32) == step.abs());
            patch.grid.step(axis, read.map_or(step, |it| it.copysign(step)))
        };
        match fields.version {
            _ if column >= 3 => {}
            Version::Analyze if !has_analyze_origin => {}
            Version::Analyze => notes.extend(move_analyze_origin(fields, column, patch, axis)),
            _ => resample_axis(fields, column, patch.shift(axis), scaled),
        }
        let step = PIXDIM.at(column + 1);
        fields.set(step, scaled(fields.get(step)));
    }
    Ok((metadata, dims, colour))
}

/// Sets the number of axes after planes were regrouped, and clears what refers to the old axes.
fn set_regrouped_rank(fields: &mut Fields, rank: usize) {
    fields.set(DIM, rank as f64);
    (rank + 1..8).for_each(|unused| fields.set(DIM.at(unused), 1.0));
    if fields.version != Version::Analyze {
        clear_slice_timing(fields);
    }
    clear_channel_intent(fields);
}

fn clear_slice_timing(fields: &mut Fields) {
    [SLICE_START, SLICE_END, SLICE_CODE].into_iter().for_each(|field| fields.set(field, 0.0));
}

/// Moves the start of each axis along which channels or time points are left out.
fn follow_subset(fields: &mut Fields, patch: &HeaderPatch, dims: &[Dimension]) {
    let is_altered = |(_, it): &(usize, &Dimension)| patch.subset.alters(it.axis);
    for (column, dimension) in dims.iter().enumerate().filter(is_altered) {
        let first = patch.input_index(dimension.axis, 0) as f64;
        match column {
            _ if fields.version == Version::Analyze => {}
            // The first three stored axes lie in space, whatever the user calls them.
            ..3 => resample_axis(fields, column, first, |step| step),
            3 => fields.set(TOFFSET, fields.get(TOFFSET) + first * fields.get(PIXDIM.at(4))),
            _ => clear_channel_intent(fields),
        }
    }
    // Trailing axes of one element are dropped, so that one channel of a volume is a 3D image.
    if patch.subset.alters(Axis::Channel) && dims.len() > 3 {
        let is_used =
            |it: &Dimension| it.size > 1 || it.axis == Axis::Time && patch.subset.alters(it.axis);
        fields.set(DIM, dims.iter().rposition(is_used).map_or(3, |last| 3.max(last + 1)) as f64);
    }
}

/// Returns the axes in the order of the standard, fastest first: x, y, z, time, then the rest.
fn standard_dims(header: &Header, is_colour: bool) -> io::Result<Vec<Dimension>> {
    let mut dims: Vec<_> =
        [Axis::X, Axis::Y, Axis::Z].map(|axis| Dimension::new(axis, header.size(axis))).into();
    let is_left = |dimension: &&Dimension| {
        let is_in_voxel = is_colour && dimension.axis == Axis::Sample;
        dimension.size > 1 && dimension.axis.spatial().is_none() && !is_in_voxel
    };
    let mut rest: Vec<_> = header.axes.iter().rev().filter(is_left).copied().collect();
    rest.sort_by_key(|dimension| match dimension.axis {
        Axis::Time => 0,
        Axis::Channel => 1,
        Axis::Sample => 2,
        _ => 3,
    });
    if rest.first().is_some_and(|first| matches!(first.axis, Axis::Channel | Axis::Sample)) {
        dims.push(Dimension::new(Axis::Time, 1));
    }
    dims.extend(rest);
    check_rank(&dims)?;
    Ok(dims)
}

fn check_rank(dims: &[Dimension]) -> io::Result<()> {
    if dims.len() > 7 {
        refuse!("NIfTI holds 7 axes, and this volume needs {}", dims.len());
    }
    Ok(())
}

/// Makes a header for an input that is not NIfTI.
fn fresh(patch: &HeaderPatch, dims: &[Dimension]) -> Metadata {
    let (header, times) = (&patch.output, patch.subset.times.as_ref());
    let fits_one = dims.iter().all(|dimension| dimension.size <= i16::MAX as usize);
    let mut fields = Fields::blank(if fits_one { Version::One } else { Version::Two });
    fields.set(DIM, dims.len() as f64);
    for index in 0..7 {
        fields.set(DIM.at(index + 1), dims.get(index).map_or(1.0, |found| found.size as f64));
    }
    let has_time = times.is_some() || header.size(Axis::Time) > 1;
    if let Some(seconds) = header.seconds_per_frame.filter(|_| has_time) {
        fields.set(TOFFSET, times.map_or(0.0, |times| times.start as f64 * seconds));
        fields.set(PIXDIM.at(4), seconds);
        fields.set(XYZT_UNITS, f64::from(Unit::Sec as u8));
    }
    // A step that is unknown stays 0.
    (1..=3).for_each(|index| fields.set(PIXDIM.at(index), 0.0));
    name_unit(&mut fields, &header.spacing);
    set_spacing(&mut fields, &header.spacing, dims);
    Metadata { fields, extensions: Vec::new() }
}

/// Sets the unit of length in a header that has none yet.
fn name_unit(fields: &mut Fields, spacing: &Spacing) {
    let unit = match spacing.unit {
        None => Unit::Unknown,
        Some(LengthUnit::Metre) => Unit::Meter,
        Some(LengthUnit::Millimetre) => Unit::Mm,
        Some(LengthUnit::Micrometre | LengthUnit::Nanometre | LengthUnit::Angstrom) => Unit::Micron,
    };
    fields.set(XYZT_UNITS, (fields.integer(XYZT_UNITS) | unit as i64) as f64);
    if spacing.unit.is_none() && spacing.steps != [None; 3] {
        fields.set_text(DESCRIP, NO_UNIT);
    } else if fields.text(DESCRIP) == NO_UNIT.as_bytes() {
        fields.set_text(DESCRIP, "");
    }
}

/// Writes the steps in the header's own unit, since its offsets are in that unit too. The sform is
/// stretched to agree with the steps.
fn set_spacing(fields: &mut Fields, spacing: &Spacing, dims: &[Dimension]) {
    let own_unit = length_unit(fields).nanometres();
    let factor = spacing.unit.map_or(1.0, |unit| unit.nanometres() / own_unit);
    for (column, dimension) in dims.iter().take(3).enumerate() {
        let Some(step) = dimension.axis.spatial().and_then(|axis| spacing.steps[axis]) else {
            continue;
        };
        fields.set(PIXDIM.at(column + 1), step * factor);
        if !fields.has_transform(SFORM_CODE) {
            continue;
        }
        let entries = [0, 4, 8].map(|row| SROW.at(row + column));
        let length = entries.iter().map(|&entry| fields.get(entry).powi(2)).sum::<f64>().sqrt();
        for entry in entries.into_iter().filter(|_| length > 0.0) {
            fields.set(entry, fields.get(entry) * step * factor / length);
        }
    }
}

/// Keeps every voxel at its place in the world when `column` starts `shift` voxels further on, and
/// its steps are `scaled`.
fn resample_axis(fields: &mut Fields, column: usize, shift: f64, scaled: impl Fn(f64) -> f64) {
    let add =
        |fields: &mut Fields, field, amount: f64| fields.set(field, fields.get(field) + amount);
    let distance = shift * fields.get(PIXDIM.at(column + 1)).abs();
    for (row, component) in qform_direction(fields, column).into_iter().enumerate() {
        if fields.has_transform(QFORM_CODE) {
            add(fields, QOFFSET.at(row), distance * component);
        }
        if fields.has_transform(SFORM_CODE) {
            let step = fields.get(SROW.at(4 * row + column));
            add(fields, SROW.at(4 * row + 3), shift * step);
            fields.set(SROW.at(4 * row + column), scaled(step));
        }
    }
    if fields.integer(DIM_INFO) >> 4 & 3 == column as i64 + 1 {
        // The timing pattern counts from slices that may be gone.
        clear_slice_timing(fields);
    }
}

/// Analyze gives the origin as the index of a voxel. Returns a note if the origin now lies between
/// two voxels.
fn move_analyze_origin(
    fields: &mut Fields,
    column: usize,
    patch: &HeaderPatch,
    axis: usize,
) -> Option<Message> {
    let origin = patch.output_index(axis, fields.get(ANALYZE_ORIGIN.at(column)) - 1.0) + 1.0;
    fields.set(ANALYZE_ORIGIN.at(column), origin.round());
    let letter = ['x', 'y', 'z'][axis];
    let is_between = (origin - origin.round()).abs() > 1e-6;
    is_between.then(|| message!("Analyze rounds the origin along {letter} to a voxel"))
}

/// Sets the magic and the offset of the voxels.
fn place_voxels(Metadata { fields, extensions }: &mut Metadata, is_pair: bool) {
    if fields.is_pair() != is_pair || extensions.is_empty() {
        extensions.truncate(used_length(fields, extensions));
    }
    if !is_pair && extensions.len() < 4 {
        *extensions = vec![0; 4];
    }
    fields.set_magic(is_pair);
    let end = fields.bytes.len() + extensions.len();
    // NIfTI-1 stores the offset as f32, which holds multiples of 16 exactly up to our limit.
    let end = if end as f32 as usize == end { end } else { end.next_multiple_of(16) };
    extensions.resize(end - fields.bytes.len(), 0);
    fields.set(VOX_OFFSET, if is_pair { 0.0 } else { end as f64 });
}

/// The length of the flag and the extensions, without padding.
fn used_length(fields: &Fields, extensions: &[u8]) -> usize {
    if extensions.len() < 4 || extensions[0] == 0 {
        return 0;
    }
    let mut end = 4;
    while let Some(size) = extensions.get(end..end + 4).map(|size| fields.order.unsigned(size))
        && (8..=(extensions.len() - end) as u64).contains(&size)
    {
        end += size as usize;
    }
    end
}
