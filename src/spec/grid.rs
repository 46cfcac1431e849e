//! A small block of numbers, for a footprint or a kernel, from JSON or from any volume.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use ndarray::ArrayView3;
use serde_json::Value;

use super::{
    json, located, usage,
    volumes::{Reading, open_single},
};
use crate::{
    error::{Error, Result},
    format::OpenInput,
    graph::{
        footprint::{Footprint, check_size},
        weights::Weights,
    },
    volume::{Extent, X, Y, Z, voxel_count, whole},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    size: Extent,
    /// x fastest.
    values: Arc<[f64]>,
}

impl Grid {
    pub fn from_array(array: ArrayView3<f64>) -> Self {
        let (z, y, x) = array.dim();
        Self { size: [x, y, z], values: array.iter().copied().collect() }
    }

    /// Reads lists nested as `[z][y][x]`; `[y][x]` is one slice and `[x]` one row.
    /// `what` is "kernel" or "footprint".
    pub fn from_json(value: &Value, what: &str) -> Result<Self> {
        let firsts = std::iter::successors(value.as_array(), |list| list.first()?.as_array());
        let lengths: Vec<usize> = firsts.map(Vec::len).collect();
        if !(1..=3).contains(&lengths.len()) {
            return Err(usage(format!(
                "the {what} must be lists of numbers nested as [z][y][x], as in [[[1, 2, 1]]]"
            )));
        }
        let mut size = [1; 3];
        size.iter_mut().zip(lengths.iter().rev()).for_each(|(width, length)| *width = *length);
        check_size(size, what)?;
        let mut values = Vec::new();
        gather(value, &lengths, &mut Vec::new(), &mut values)
            .map_err(|fault| usage(format!("the {what} {fault}")))?;
        Ok(Self { size, values: values.into() })
    }

    /// Reads a file of JSON, or any volume.
    pub fn read(path: &Path, what: &str) -> Result<Self> {
        let grid = match json_in(path).map_err(|cause| Error::io(path, cause))? {
            Some(reader) => (json::read_text(reader, path).and_then(|text| json::parse(&text)))
                .and_then(|value| Self::from_json(&value, what)),
            None => Self::from_volume(path, what),
        };
        grid.map_err(|error| located(path.display(), error))
    }

    fn from_volume(path: &Path, what: &str) -> Result<Self> {
        let OpenInput { header, mut source, .. } = open_single(path, what)?;
        let size = header.extent();
        check_size(size, what)?;
        let mut samples = vec![0; voxel_count(size) * header.sample.bytes()];
        source.read(0, &whole(size), &mut samples)?;
        source.finish()?;
        let reading = Reading::of(&header);
        let values = (0..voxel_count(size)).map(|index| reading.value(&samples, index));
        Ok(Self { size, values: values.collect() })
    }

    pub fn footprint(&self) -> Result<Footprint> {
        if let Some(value) = self.values.iter().find(|value| !value.is_finite()) {
            return Err(usage(format!("the footprint is not finite: it holds {value}")));
        }
        let [width, height, _] = self.size;
        Footprint::from_fn(self.size, |[x, y, z]| self.values[(z * height + y) * width + x] != 0.0)
    }

    pub fn correlation(&self) -> Result<Weights> {
        Weights::correlation(self.size, self.values.to_vec())
    }

    pub fn to_json(&self) -> Value {
        let row = |y: usize, z: usize| -> Value {
            let values = &self.values[(z * self.size[Y] + y) * self.size[X]..][..self.size[X]];
            values.iter().copied().map(json::number).collect()
        };
        (0..self.size[Z]).map(|z| (0..self.size[Y]).map(|y| row(y, z)).collect::<Value>()).collect()
    }
}

/// A reader of `path`, unless it is a volume. A pipe cannot be opened twice, and counts as JSON.
fn json_in(path: &Path) -> std::io::Result<Option<impl Read>> {
    if path.is_dir() {
        return Ok(None);
    }
    let (mut file, mut head) = (File::open(path)?, Vec::new());
    file.by_ref().take(json::HEAD_BYTES).read_to_end(&mut head)?;
    let is_json = json::is_named_json(path) || !path.is_file() || json::starts_as_json(&head);
    Ok(is_json.then(|| std::io::Cursor::new(head).chain(file)))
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
