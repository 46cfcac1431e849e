//! Lengths along x, y and z, and their conversion to voxels.

use std::{fmt, str::FromStr};

use serde_json::Value;

use super::op::unknown;
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, message, usage},
    volume::{LengthUnit, Spacing},
};

/// Files store spacing as f32 or as a ratio, so converted lengths are compared this loosely.
const TOLERANCE: f64 = 1e-6;

/// A radius or a sigma along x, y and z: in voxels, or in a unit of length.
///
/// ```
/// use volfilter::{LengthUnit, Lengths};
///
/// assert_eq!(Lengths::from(2.0), Lengths::from([2.0, 2.0, 2.0]));
/// assert_eq!(Lengths::new([0.3, 0.3, 2.0], LengthUnit::Micrometre), "0.3,0.3,2um".parse()?);
/// # Ok::<(), volfilter::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    values: [f64; 3],
    unit: Option<LengthUnit>,
}

impl Lengths {
    /// Lengths that are converted to voxels with the spacing of each volume.
    pub fn new(xyz: [f64; 3], unit: LengthUnit) -> Self {
        Self { values: xyz, unit: Some(unit) }
    }

    /// The numbers as they were given, in whatever unit.
    pub(crate) fn numbers(self) -> [f64; 3] {
        self.values
    }

    /// The same lengths along the axes that are marked, and 0 along the others.
    pub(crate) fn along(self, axes: [bool; 3]) -> Self {
        Self { values: [0, 1, 2].map(|it| if axes[it] { self.values[it] } else { 0.0 }), ..self }
    }

    pub(crate) fn unit(self) -> Option<LengthUnit> {
        self.unit
    }

    pub(crate) fn has_unit(self) -> bool {
        self.unit.is_some()
    }

    /// These lengths as the size of a voxel. `1px` asks for no spacing, and so for voxels.
    pub(super) fn as_spacing(self) -> Result<Spacing> {
        if self == 1.0.into() {
            return Ok(Spacing::default());
        }
        if !self.has_unit() || !self.values.iter().all(|step| step.is_finite() && *step > 0.0) {
            return Err(self.no_spacing());
        }
        Ok(Spacing { steps: self.values.map(Some), unit: self.unit })
    }

    pub(super) fn no_spacing(self) -> Error {
        usage!(
            JobOption::VoxelSize.set_to(self),
            " needs lengths above 0 and a unit, as in 0.3,0.3,2um, or 1px for voxels"
        )
    }

    /// The lengths in voxels. Before any file is open there is no `spacing`, and lengths with a
    /// unit count as 0, so that everything else can be checked at once.
    pub(crate) fn in_voxels(self, spacing: Option<&Spacing>) -> Result<[f64; 3]> {
        if !self.values.iter().all(|value| value.is_finite() && *value >= 0.0) {
            return Err(usage!("a length must be finite and 0 or more, not {self}"));
        }
        let Some(unit) = self.unit else { return Ok(self.values) };
        let Some(spacing) = spacing else { return Ok([0.0; 3]) };
        let mut voxels = [0.0; 3];
        for axis in (0..3).filter(|&axis| self.values[axis] > 0.0) {
            let exact = self.in_steps(axis, unit, spacing)?;
            // Rounding here makes 1.6 mm over a stored spacing of 0.8 give the same output as 2
            // voxels.
            let round = (exact * 1e3).round() / 1e3;
            voxels[axis] = if (exact - round).abs() <= exact * TOLERANCE { round } else { exact };
        }
        Ok(voxels)
    }

    /// Divides the length along one axis, which is in `unit`, by the voxel size along that axis.
    pub(crate) fn in_steps(self, axis: usize, unit: LengthUnit, spacing: &Spacing) -> Result<f64> {
        Ok(self.values[axis]
            / spacing.step_in(axis, unit).ok_or_else(|| Self::unknown(self, axis))?)
    }

    /// The error for a measure that needs a step which is not known.
    pub(super) fn unknown(measure: impl fmt::Display, axis: usize) -> Error {
        let axis = ["x", "y", "z"][axis];
        usage!(
            "{measure} cannot be converted to voxels, as the spacing along {axis} is not known",
            Self::advice()
        )
    }

    /// The end of an error about a spacing that is not known.
    pub(crate) fn advice() -> Message {
        let option = JobOption::VoxelSize;
        message!("; give it with ", option, ", as in ", option.set_to("0.3,0.3,2um"))
    }

    /// The factor by which a converted length may fall short of an offset and still reach it.
    pub(crate) fn slack(self) -> f64 {
        if self.has_unit() { 1.0 + TOLERANCE } else { 1.0 }
    }

    pub(super) fn to_json(self) -> Value {
        if self.has_unit() { self.to_string().into() } else { self.values.to_vec().into() }
    }
}

impl From<f64> for Lengths {
    fn from(voxels: f64) -> Self {
        [voxels; 3].into()
    }
}

impl From<[f64; 3]> for Lengths {
    fn from(voxels: [f64; 3]) -> Self {
        Self { values: voxels, unit: None }
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.values;
        let unit = self.unit.map_or("", LengthUnit::symbol);
        if x == y && y == z { write!(f, "{x}{unit}") } else { write!(f, "{x},{y},{z}{unit}") }
    }
}

impl FromStr for Lengths {
    type Err = Error;

    /// Reads `2`, `2,2,1`, `0.3,0.3,2um` (one unit for all) or `300nm,300nm,2um`.
    fn from_str(text: &str) -> Result<Self> {
        Self::read(text).map_err(Error::worded)
    }
}

impl Lengths {
    fn read(text: &str) -> Result<Self> {
        let [x, y, z] = per_axis(text)?.map(number_and_unit);
        let parts = [x?, y?, z?];
        let units = parts.iter().filter_map(|(_, unit)| *unit);
        let Some(least) = units.min_by(|a, b| a.nanometres().total_cmp(&b.nanometres())) else {
            return Ok(parts.map(|(value, _)| value).into());
        };
        let one_for_all = parts[0].1.is_none() && parts[1].1.is_none();
        let names_voxels = per_axis(text)?.iter().any(|part| is_voxels(unit_of(part)));
        if names_voxels
            || !one_for_all && parts.iter().any(|(value, unit)| unit.is_none() && *value != 0.0)
        {
            return Err(usage!(
                "'{text}' mixes voxels and lengths; give each number a unit, or only the last"
            ));
        }
        let factor = |unit: LengthUnit| unit.nanometres() / least.nanometres();
        Ok(Self::new(parts.map(|(value, unit)| value * unit.map_or(1.0, factor)), least))
    }
}

/// Splits `7`, `7,7,3` or `7x7x3` into the parts for x, y and z.
pub(super) fn per_axis(text: &str) -> Result<[&str; 3]> {
    // The x of `px`, `pixel` and `voxel` separates nothing.
    let mut before = ' ';
    let separates = |letter: char| match (letter, std::mem::replace(&mut before, letter)) {
        ('x' | 'X', before) => !"pio".contains(before.to_ascii_lowercase()),
        (letter, _) => letter == ',' || letter == '×',
    };
    match text.split(separates).map(str::trim).collect::<Vec<_>>()[..] {
        [all] => Ok([all; 3]),
        [x, y, z] => Ok([x, y, z]),
        ref parts => {
            let count = parts.len();
            Err(usage!(
                "'{text}' has {count} values; give one, or three in x,y,z order, as in 5,5,1"
            ))
        }
    }
}

fn unit_of(text: &str) -> &str {
    &text[text.trim_end_matches(char::is_alphabetic).len()..]
}

/// Whether the unit is a word for voxels, which is also what a bare number means.
fn is_voxels(unit: &str) -> bool {
    ["px", "pixel", "pixels", "vox", "voxel", "voxels"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(unit))
}

pub(super) fn number_and_unit(text: &str) -> Result<(f64, Option<LengthUnit>)> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let number = digits.trim().parse().ok().filter(|number: &f64| number.is_finite());
    let number = number.ok_or_else(|| usage!("'{text}' is not a number"))?;
    let unit = match &text[digits.len()..] {
        "" => None,
        unit if is_voxels(unit) => None,
        // The letter and the ångström sign look alike.
        "A" | "\u{c5}" | "\u{212b}" => Some(LengthUnit::Angstrom),
        "nm" => Some(LengthUnit::Nanometre),
        // The micro sign and the Greek letter look alike, and keyboards give either.
        "um" | "\u{b5}m" | "\u{3bc}m" => Some(LengthUnit::Micrometre),
        "mm" => Some(LengthUnit::Millimetre),
        "m" => Some(LengthUnit::Metre),
        other => return Err(unknown("unit", other, "", ["px", "A", "nm", "um", "mm"])),
    };
    Ok((number, unit))
}
