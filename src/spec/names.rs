//! The names of volumes in a chain, and whether a stage can read those that it names.

use super::{
    StageSpec,
    arithmetic::{self, is_keyword},
    op::{StageInput, Syntax, nearest, unknown},
};
use crate::{
    error::{Error, Result},
    graph::{
        compile::{INPUT, PREVIOUS},
        expression::Term,
        facts::Facts,
        stage::{Scaling, Stage},
    },
    message::{JobOption, message, parameter, usage},
    text::{dimensions, rounded},
    volume::Grid,
};

/// Whether the text has the form of a name.
pub fn is_word(text: &str) -> bool {
    text.starts_with(|it: char| it.is_alphabetic() || it == '_') && text.chars().all(is_letter)
}

pub(super) fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Refuses a name that users cannot give to a volume.
pub fn check(name: &str) -> Result<()> {
    if !is_word(name) {
        return Err(usage!(
            "'{name}' cannot be a name; use letters, digits and _, and start with a letter"
        ));
    }
    if is_keyword(name) || [INPUT, PREVIOUS].contains(&name) {
        return Err(usage!("the name '{name}' is reserved, as calc uses it; choose another"));
    }
    Ok(())
}

pub fn doubled(name: &str) -> Error {
    usage!("the name '{name}' is given twice; give each volume its own")
}

pub(super) fn refuse_unknown(spec: &StageSpec, volume: &StageInput) -> Result<()> {
    let known = Vec::from_iter(volume.named.keys().map(String::as_str));
    let look_up = |what, name: &str| {
        let refusal = || unknown(what, name, "", known.iter().copied());
        match nearest(name, &known) {
            _ if known.contains(&name) => Ok(Term::Index(0).into()),
            Some(_) => Err(refusal()),
            None => {
                let ways = message!(JobOption::With, " or an earlier ", parameter("as"));
                Err(usage!(refusal().cause(), ", or give the name with ", ways))
            }
        }
    };
    if let Some(text) = spec.optional::<String>("expression") {
        arithmetic::parse(&text, &mut |name| look_up("name", name))?;
    }
    let reads = spec.op.parameters.iter().copied().flatten().filter(|it| it.syntax == Syntax::Name);
    for name in reads.filter_map(|it| spec.optional::<String>(it.name)) {
        look_up("name", &name)?;
    }
    spec.optional::<String>("mask").map_or(Ok(()), |it| look_up("file or name", &it).map(drop))
}

/// Whether a volume on the grid `value` can be read on `grid`. The grids must match, except that an
/// axis of length 1 is repeated.
pub fn serves(value: Option<Grid>, grid: Option<Grid>) -> bool {
    // The rounding of stored positions stays below this share of a voxel.
    const TOLERANCE: f64 = 0.01;
    let Some((value, grid)) = value.zip(grid) else { return true };
    (0..3).all(|axis| {
        let is_near = |index| {
            (value.edge(axis, index) - grid.edge(axis, index)).abs() <= TOLERANCE * grid.scale[axis]
        };
        let length = value.extent[axis];
        length == 1 || length == grid.extent[axis] && is_near(0.0) && is_near(length as f64)
    })
}

/// Checks the volumes that a stage reads, and works out the facts of its result. Then updates
/// `volume` to describe the input of the next stage.
pub(super) fn connect(mut stage: Stage, volume: &mut StageInput) -> Result<Stage> {
    stage.reads.extend(stage.mask.clone().filter(|mask| !stage.reads.contains(mask)));
    let start = stage.input.unwrap_or(volume.facts);
    for name in &stage.reads {
        let Some(facts) = volume.named.get_mut(name) else { continue };
        if let Some((own, grid)) =
            facts.grid.zip(start.grid).filter(|_| !serves(facts.grid, start.grid))
        {
            let [own, grid] = [own, grid].map(|it| placement(&it));
            return Err(usage!(
                "'{name}' lies on another grid than this stage: it is {own}, and the stage has \
                 {grid}; bin or resample both alike"
            ));
        }
        // A further input lies on the grid of the first stage that reads it.
        facts.grid = facts.grid.or(start.grid);
        if facts.has_time && !start.has_time {
            stage.input = Some(Facts { has_time: true, ..start });
        }
    }
    stage.reads.retain(|name| name != PREVIOUS);
    if stage.mask.is_some() || !stage.reads.is_empty() {
        stage.scaling = Scaling::NeedsRealValues;
    }
    stage.result = stage.input.unwrap_or(start).after(&stage)?;
    volume.facts = stage.result;
    volume.named.insert(PREVIOUS.into(), stage.result);
    if let Some(name) = &stage.gives_name {
        check(name)?;
        if volume.named.insert(name.clone(), stage.result).is_some() {
            return Err(doubled(name));
        }
    }
    Ok(stage)
}

/// Describes a grid, as in `32x32x8 voxels of 2,2,1 times the input's`.
fn placement(grid: &Grid) -> String {
    let numbers = |each: [f64; 3]| each.map(|it| rounded(it, 4)).join(",");
    let mut text = format!("{} voxels", dimensions(grid.extent));
    if grid.scale != [1.0; 3] {
        text += &format!(" of {} times the input's", numbers(grid.scale));
    }
    if grid.offset != [0.0; 3] {
        text += &format!(" from {}", numbers(grid.offset));
    }
    text
}
