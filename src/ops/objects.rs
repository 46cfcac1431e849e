//! What the filters on objects have in common.

use super::*;
pub use crate::{
    graph::objects::{Grouping, Neighbours, ObjectOp, Tests},
    spec::{Metric, Size},
};

#[rustfmt::skip]
pub const CONNECTIVITY: &[Parameter] = &[
    Parameter::new("connectivity", Syntax::Choice(&["6", "18", "26"]),
        "Voxels are connected through their faces (6), also their edges (18), or also their corners (26)").or("6"),
];

impl Filter {
    /// Connects voxels through their faces (6), also their edges (18), or also their corners (26).
    pub fn connectivity(self, neighbours: u8) -> Self {
        self.set(
            "connectivity",
            neighbours.to_string(),
            Some("`connectivity` must follow `label` or `keep`"),
        )
    }

    /// The greatest size of the objects that `keep` keeps, or of the holes that `fill_holes` fills.
    pub fn max_size(self, size: Size) -> Self {
        self.set("max-size", size, Some("`max_size` must follow `keep` or `fill_holes`"))
    }

    /// The connectivity of the last stage that takes that option. A table of a mask uses it.
    pub(crate) fn neighbours(&self) -> Neighbours {
        let last =
            self.specs.iter().rfind(|spec| spec.optional::<String>("connectivity").is_some());
        last.map_or(Neighbours::across(1), neighbours)
    }

    /// Whether a stage needs the spacing, though none of its options may have a unit.
    pub(crate) fn takes_distances(&self) -> bool {
        self.specs.iter().any(|spec| [&distance::OP, &thickness::OP, &split::OP].contains(&spec.op))
    }
}

fn neighbours(spec: &StageSpec) -> Neighbours {
    Neighbours::across(match spec.optional::<String>("connectivity").as_deref() {
        Some("26") => 3,
        Some("18") => 2,
        _ => 1,
    })
}

pub fn grouping(spec: &StageSpec, values: Values) -> Grouping {
    Grouping { has_labels: values == Values::Labels, neighbours: neighbours(spec) }
}

/// Makes a stage that works on the whole volume.
pub fn stage(
    lower: impl Fn(&mut Builder, Value) -> Result<Value> + Send + Sync + 'static,
) -> Stage {
    Stage { is_on_objects: true, ..Stage::new([1; 3], lower) }
}

/// The voxels of `input` that lie inside the stage's mask, as an operation on objects takes them.
pub fn inside(builder: &mut Builder, input: Value, has_labels: bool) -> Value {
    let checked = builder.refusing_nan(input);
    let inside = builder.inside_mask(checked, 0.0);
    match has_labels {
        true => builder.convert(inside, builder.sample(input)),
        false => builder.graph.as_mask(inside),
    }
}

/// The voxel counts that `--min-size` and `--max-size` allow.
pub fn sizes(
    spec: &StageSpec,
    volume: &StageInput,
    is_per_slice: bool,
) -> Result<std::ops::RangeInclusive<u64>> {
    // A stored spacing is rounded, which must not cost an object of just the given size.
    const SLACK: f64 = 3e-6;
    let bound = |name: &'static str, sign: f64| {
        let Some(size) = spec.optional::<Size>(name) else { return Ok(None) };
        let slack = if matches!(size, Size::Voxels(_)) { 0.0 } else { sign * SLACK };
        Ok::<_, Error>(size.in_voxels(&volume.facts, is_per_slice)?.map(|it| it * (1.0 + slack)))
    };
    let (least, most) = (bound("min-size", -1.0)?, bound("max-size", 1.0)?);
    if least.zip(most).is_some_and(|(least, most)| least > most) {
        let [least, most] = ["min-size", "max-size"].map(parameter);
        return Err(usage!("no object can pass; ", least, " must not be more than ", most));
    }
    Ok(least.map_or(0, |it| it.ceil() as u64)..=most.map_or(u64::MAX, |it| it as u64))
}

/// The axes whose faces are the volume's border. An image has none above and below it.
pub fn borders(volume: &StageInput) -> [bool; 3] {
    [true, true, volume.extent().is_none_or(|extent| extent[2] > 1)]
}
