//! A small block of numbers, for a footprint or a kernel, from JSON, a text table or any volume.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use ndarray::ArrayView3;
use serde_json::Value;

use super::{Lengths, json, located, table};
use crate::{
    error::{Error, Result},
    format::Format,
    graph::{
        footprint::{Footprint, check_size},
        weights::Weights,
    },
    message::usage,
    text::dimensions,
    volume::{Extent, X, Y},
};

/// Reads the voxels of a volume's file. Its second argument is "kernel", "footprint" or "psf".
pub type VolumeReader = fn(&Path, &str) -> Result<NumberBlock>;

const MOST_PSF_VOXELS: usize = 1 << 25;

#[derive(Clone, Debug, PartialEq)]
pub struct NumberBlock {
    pub size: Extent,
    /// The numbers, with x as the fastest axis.
    pub values: Arc<[f64]>,
    /// The voxel size that a PSF's file states. It is 0 along an axis where it is not known.
    pub spacing: Option<Lengths>,
}

impl NumberBlock {
    pub fn from_array(array: ArrayView3<f64>) -> Self {
        let (z, y, x) = array.dim();
        Self { size: [x, y, z], values: array.iter().copied().collect(), spacing: None }
    }

    /// Refuses a block that is too large. A PSF is cropped later, so it may be wider than a window.
    pub fn check_size(size: Extent, what: &str) -> Result<()> {
        match size.iter().fold(1, |count: usize, width| count.saturating_mul(*width)) {
            1..=MOST_PSF_VOXELS if what == "psf" => Ok(()),
            1.. if what == "psf" => Err(usage!(
                "the PSF is ",
                dimensions(size),
                " voxels, but the limit is 2^25; crop it"
            )),
            _ => check_size(size, what),
        }
    }

    /// Reads lists nested as `[z][y][x]`; `[y][x]` is one slice and `[x]` one row.
    /// `what` is "kernel" or "footprint".
    pub fn from_json(value: &Value, what: &str) -> Result<Self> {
        let firsts = std::iter::successors(value.as_array(), |list| list.first()?.as_array());
        let lengths: Vec<usize> = firsts.map(Vec::len).collect();
        if !(1..=3).contains(&lengths.len()) {
            return Err(usage!(
                "the {what} must be lists of numbers nested as [z][y][x], as in [[[1, 2, 1]]]"
            ));
        }
        let mut size = [1; 3];
        size.iter_mut().zip(lengths.iter().rev()).for_each(|(width, length)| *width = *length);
        Self::check_size(size, what)?;
        let mut values = Vec::new();
        gather(value, &lengths, &mut Vec::new(), &mut values)
            .map_err(|fault| usage!("the {what} {fault}"))?;
        Ok(Self { size, values: values.into(), spacing: None })
    }

    /// Reads a file of JSON, a text table, or any volume.
    pub fn read(path: &Path, what: &str, read_volume: VolumeReader) -> Result<Self> {
        let block = text_in(path).and_then(|text| match text {
            Some(bytes) => Self::from_text(&bytes, path, what),
            None => read_volume(path, what),
        });
        block.map_err(|error| located(path.display().to_string(), error))
    }

    fn from_text(bytes: &[u8], path: &Path, what: &str) -> Result<Self> {
        let text = lossy(bytes);
        if json::is_named_json(path) || json::is_json(&text) {
            return Self::from_json(&json::parse(&json::decode(bytes)?)?, what);
        }
        if !is_text(&text) {
            return Err(usage!(
                "this is not text; give the {what} as JSON, a table, or a volume in a file"
            ));
        }
        table::parse(&text, what)
    }

    pub fn footprint(&self) -> Result<Footprint> {
        if let Some(value) = self.values.iter().find(|value| !value.is_finite()) {
            return Err(usage!("the footprint is not finite: it holds {value}"));
        }
        let [width, height, _] = self.size;
        Footprint::from_fn(self.size, |[x, y, z]| self.values[(z * height + y) * width + x] != 0.0)
    }

    pub fn correlation(&self) -> Result<Weights> {
        Weights::correlation(self.size, self.values.to_vec())
    }

    pub fn to_json(&self) -> Value {
        let row = |row: &[f64]| Value::from_iter(row.iter().copied().map(json::number));
        let plane = |plane: &[f64]| Value::from_iter(plane.chunks(self.size[X].max(1)).map(row));
        self.values.chunks((self.size[X] * self.size[Y]).max(1)).map(plane).collect()
    }
}

/// Reads the file, or returns `None` if it is a volume. A pipe cannot be opened twice, so it always
/// counts as text.
fn text_in(path: &Path) -> Result<Option<Vec<u8>>> {
    const SHEET: &str = "a spreadsheet or an archive; save the table as CSV";
    const OTHERS: [(&[u8], &str); 3] = [
        (b"PK\x03\x04", SHEET),
        (b"\xd0\xcf\x11\xe0", SHEET),
        (b"\x93NUMPY", "in NumPy's own format; save it with numpy.savetxt, or as a TIFF"),
    ];
    if path.is_dir() {
        return Ok(None);
    }
    let failed = |cause| Error::io(path, cause);
    let (mut file, mut head) = (File::open(path).map_err(failed)?, Vec::new());
    file.by_ref().take(json::HEAD_BYTES).read_to_end(&mut head).map_err(failed)?;
    // The `.img` file of a NIfTI pair can begin with any bytes, so a format's ending rules out a
    // table.
    let is_table = Format::named_by(path).is_none() && is_text(&lossy(&head));
    if is_table || json::is_named_json(path) || !path.is_file() || json::starts_as_json(&head) {
        return json::read_bytes(std::io::Cursor::new(head).chain(file), path).map(Some);
    }
    match OTHERS.iter().find(|(mark, _)| head.starts_with(mark)) {
        Some((_, kind)) => Err(usage!("this is {kind}")),
        None => Ok(None),
    }
}

/// Decodes text without failing, as the comments of a table may be in any encoding.
fn lossy(bytes: &[u8]) -> String {
    json::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into_owned())
}

fn is_text(text: &str) -> bool {
    text.chars().all(|letter| !letter.is_control() || letter.is_ascii_whitespace())
}

/// Appends the numbers under `value`, which stands at `place` and must have these `lengths`.
fn gather(
    value: &Value,
    lengths: &[usize],
    place: &mut Vec<usize>,
    values: &mut Vec<f64>,
) -> Result<(), String> {
    let at = |place: &[usize]| place.iter().map(|index| format!("[{index}]")).collect::<String>();
    match (value, lengths) {
        (Value::Array(items), [length, inner @ ..]) if items.len() == *length => {
            for (index, item) in items.iter().enumerate() {
                place.push(index);
                gather(item, inner, place, values)?;
                place.pop();
            }
        }
        (Value::Array(items), [length, ..]) => {
            let found = items.len();
            return Err(format!("is ragged: {} has {found} entries, not {length}", at(place)));
        }
        (Value::Array(_), []) | (_, [_, ..]) => {
            return Err(format!("is ragged: {} is not nested like the first entry", at(place)));
        }
        (Value::Bool(inside), []) => values.push(f64::from(*inside)),
        // JavaScript and MATLAB write NaN and infinity as null.
        (Value::Null, []) => return Err(format!("is not finite: {} is null", at(place))),
        (other, []) => values.push(
            json::as_number(other)
                .ok_or_else(|| format!("holds {other} at {}, which is not a number", at(place)))?,
        ),
    }
    Ok(())
}
