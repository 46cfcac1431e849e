//! Keeps the objects that pass some tests.

use super::{objects::*, *};

pub static OP: Op = Op {
    name: "keep",
    about: "Keep the objects of some size or place, and drop the others",
    group: Group::Objects,
    examples: &[
        "--largest 1 brain.nii.gz main.nii.gz",
        "--min-size 20mm3 --clear-border brain.nii.gz inner.nii.gz",
    ],
    parameters: &[OWN, CONNECTIVITY],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("min-size", Syntax::Size, "Keep objects of this size or more: voxels, or as 20um3"),
    Parameter::new("max-size", Syntax::Size, "Keep objects of this size or less"),
    Parameter::new("clear-border", Syntax::Switch, "Drop the objects that touch a face of the volume"),
    Parameter::new("touching", Syntax::Name, "Keep the objects that share a voxel with this named volume"),
    Parameter::new("largest", Syntax::Count("N"), "Of those that pass the other tests, keep the N largest"),
];

impl Filter {
    /// Keeps the objects that pass every test, with their values. The methods that follow it add
    /// the tests.
    ///
    /// ```
    /// use volfilter::{Filter, Size};
    ///
    /// let inner = Filter::keep().min_size(Size::Voxels(20.0)).clear_border().connectivity(26);
    /// assert_eq!(inner, "keep --min-size 20 --clear-border --connectivity 26".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn keep() -> Self {
        Self::of(StageSpec::new(&OP))
    }

    /// Keeps the objects of this size or more.
    pub fn min_size(self, size: Size) -> Self {
        self.set("min-size", size, Some("`min_size` must follow `keep`"))
    }

    /// Drops the objects that touch a face of the volume.
    pub fn clear_border(self) -> Self {
        self.set("clear-border", true, Some("`clear_border` must follow `keep`"))
    }

    /// Keeps the objects that share a voxel with the non-zero voxels of a named volume.
    pub fn touching(self, name: impl Into<String>) -> Self {
        self.set("touching", name.into(), Some("`touching` must follow `keep`"))
    }

    /// Of the objects that pass the other tests, keeps so many of the largest. The earlier object
    /// wins a tie.
    pub fn largest(self, count: usize) -> Self {
        self.set("largest", count, Some("`largest` must follow `keep`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let (clears, touching): (bool, Option<String>) =
        (spec.get("clear-border")?, spec.optional("touching"));
    let tests = Tests {
        voxels: sizes(spec, volume, false)?,
        clears: borders(volume).map(|is_border| is_border && clears),
        largest: spec.optional("largest"),
    };
    let has_size = ["min-size", "max-size"].iter().any(|it| spec.optional::<Size>(it).is_some());
    if !(has_size || clears || touching.is_some() || tests.largest.is_some()) {
        let [size, largest] =
            [("min-size", 20), ("largest", 1)].map(|it| parameter_set_to(it.0, it.1));
        return Err(usage!(
            "keep needs a test, such as ",
            size,
            ", ",
            largest,
            " or ",
            parameter("clear-border")
        ));
    }
    if tests.largest == Some(0) {
        return Err(usage!("no object can pass; ", parameter("largest"), " takes 1 or more"));
    }
    let (grouping, reads) = (grouping(spec, volume.facts.values), Vec::from_iter(touching.clone()));
    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, grouping.has_labels);
        let touched = touching.as_ref().map(|name| builder.graph.as_mask(builder.named[name]));
        let (op, inputs) = (ObjectOp::Keep(grouping, tests.clone()), [Some(objects), touched]);
        let kept =
            builder.counted(op, inputs.into_iter().flatten().collect(), builder.sample(objects));
        // The objects outside a mask stay too, and were not counted.
        builder.graph.counted.take_if(|_| builder.mask.is_some());
        if objects == input && (grouping.has_labels || builder.shape(input).is_binary) {
            return Ok(kept);
        }
        let (voxel, sample) = (builder.voxel(input), builder.sample(input));
        let inside = builder.voxel(kept).choose(&voxel, 0.0);
        let mask = builder.mask.map(|mask| builder.voxel(mask));
        let result = builder.calculate(mask.map_or(inside.clone(), |it| it.choose(inside, voxel)));
        Ok(builder.convert(result, sample))
    });
    Ok(Stage { reads, effect: Effect::Selects, ..stage })
}
