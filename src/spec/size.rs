//! The sizes of objects, and the steps with which they are measured.

use std::{fmt, str::FromStr};

use super::lengths::{Lengths, number_and_unit};
use crate::{
    error::{Error, Result},
    graph::facts::Facts,
    message::{JobOption, message, usage},
    volume::{LengthUnit, Spacing, X, Y, Z},
};

/// The size of an object.
///
/// ```
/// use volfilter::{LengthUnit, Size};
///
/// assert_eq!(Size::Voxels(20.0), "20".parse()?);
/// assert_eq!(Size::Volume(20.0, LengthUnit::Micrometre), "20um3".parse()?);
/// # Ok::<(), volfilter::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Size {
    /// A number of voxels.
    Voxels(f64),
    /// An area in the square of a unit, for objects within one slice.
    Area(f64, LengthUnit),
    /// A volume in the cube of a unit.
    Volume(f64, LengthUnit),
}

impl Size {
    pub(super) fn read(text: &str) -> Result<Self> {
        let with_power = |marks: [char; 2]| {
            let length = text.strip_suffix(marks)?.trim_end_matches('^');
            length.ends_with(char::is_alphabetic).then_some(length)
        };
        let (area, volume) = (with_power(['2', '²']), with_power(['3', '³']));
        match number_and_unit(volume.or(area).unwrap_or(text))? {
            (number, _) if number < 0.0 => Err(usage!("a size must be 0 or more, not {text}")),
            (number, None) => Ok(Self::Voxels(number)),
            (number, Some(unit)) if volume.is_some() => Ok(Self::Volume(number, unit)),
            (number, Some(unit)) if area.is_some() => Ok(Self::Area(number, unit)),
            _ => Err(usage!("'{text}' is a length; give voxels, or a volume as in {text}3")),
        }
    }

    /// The size in voxels. Before any file is open, a size with a unit is not known. An area needs
    /// objects that lie within one slice.
    pub(crate) fn in_voxels(self, facts: &Facts, is_per_slice: bool) -> Result<Option<f64>> {
        let (number, unit, axes) = match self {
            Self::Voxels(number) => return Ok(Some(number)),
            Self::Area(number, unit) => (number, unit, &[X, Y][..]),
            Self::Volume(number, unit) => (number, unit, &[X, Y, Z][..]),
        };
        let Some((spacing, grid)) = facts.spacing.zip(facts.grid) else { return Ok(None) };
        if axes.len() == 2 && grid.extent[Z] > 1 && !is_per_slice {
            let volume = Self::Volume(number, unit);
            return Err(usage!(
                "{self} is an area, but the objects are 3D; give a volume, as in {volume}"
            ));
        }
        let step =
            |&axis: &usize| spacing.step_in(axis, unit).ok_or_else(|| Lengths::unknown(self, axis));
        Ok(Some(number / axes.iter().map(step).product::<Result<f64>>()?))
    }
}

impl FromStr for Size {
    type Err = Error;

    /// Reads `20`, `20um3` or `20um2`.
    fn from_str(text: &str) -> Result<Self> {
        Self::read(text).map_err(Error::worded)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Voxels(number) => write!(f, "{number}"),
            Self::Area(number, unit) => write!(f, "{number}{}2", unit.symbol()),
            Self::Volume(number, unit) => write!(f, "{number}{}3", unit.symbol()),
        }
    }
}

/// The steps with which objects are measured: in the file's unit, or in voxels where it has none.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub steps: [f64; 3],
    pub unit: Option<LengthUnit>,
    /// The objects lie in one slice, and are measured in 2D. The step along z is then 1.
    pub is_flat: bool,
}

impl Metric {
    /// Refuses a spacing that is known only in part, as any guess would give wrong numbers.
    pub fn of(facts: &Facts) -> Result<Self> {
        let is_flat = facts.grid.is_some_and(|grid| grid.extent[Z] == 1);
        let spacing = facts.spacing.unwrap_or_default();
        let Spacing { unit: Some(unit), steps: [Some(_), ..] | [_, Some(_), _] | [.., Some(_)] } =
            spacing
        else {
            return Ok(Self { steps: [1.0; 3], unit: None, is_flat });
        };
        let step = |axis: usize| match spacing.step_in(axis, unit) {
            _ if is_flat && axis == Z => Ok(1.0),
            Some(step) => Ok(step),
            None => Err(usage!(
                format!(
                    "objects cannot be measured, as the spacing along {} is not known",
                    ["x", "y", "z"][axis]
                ),
                Lengths::advice(),
                message!(", or ", JobOption::VoxelSize.set_to("1px"), " for voxels")
            )),
        };
        Ok(Self { steps: [step(X)?, step(Y)?, step(Z)?], unit: Some(unit), is_flat })
    }

    /// The steps for a distance. A flat image has no use for its own step along z.
    pub fn for_distance(&self) -> [f64; 3] {
        let [x, y, z] = self.steps;
        [x, y, if self.is_flat { x } else { z }]
    }

    /// The volume of so many voxels, or their area in a flat image.
    pub fn volume(&self, voxels: u64) -> f64 {
        voxels as f64 * self.steps.iter().product::<f64>()
    }

    pub fn symbol(&self) -> &'static str {
        self.unit.map_or("px", LengthUnit::symbol)
    }
}
