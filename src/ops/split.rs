//! Parts touching objects by a watershed.

use super::{objects::*, *};
use crate::graph::{stage::Edges, weights};

pub static OP: Op = Op {
    name: "split",
    about: "Part touching objects at their necks, and number the parts",
    group: Group::Objects,
    examples: &[
        "--table parts.csv brain.nii.gz parts.nii.gz",
        "--depth 1mm brain.nii.gz fewer.nii.gz",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

const DEPTH: f64 = 0.3;

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("depth", Syntax::Length,
        "How far a summit must stand above its pass to be a part: in smallest steps, as a length, \
         or in the values of --height; more gives fewer parts [default: 0.3]"),
    Parameter::new("seeds", Syntax::Name, "Make one part for each object of this named volume"),
    Parameter::new("height", Syntax::Name,
        "Part along the valleys of this named volume [default: the smoothed distance]"),
];

impl Filter {
    /// Parts the non-zero voxels along the valleys of their smoothed distance, and numbers the parts
    /// by their first voxels, as u32.
    ///
    /// ```
    /// use volfilter::Filter;
    ///
    /// assert_eq!(Filter::split().depth(1.0), "split --depth 1".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn split() -> Self {
        Self::of(StageSpec::new(&OP))
    }

    /// How far a summit must stand above its pass to be a part: in smallest steps, or as a length.
    /// With a [`height`](Self::height) it is in that volume's values. The default is 0.3.
    pub fn depth(self, depth: impl Into<Lengths>) -> Self {
        self.set("depth", depth.into(), Some("`depth` must follow `split`"))
    }

    /// Makes one part for each object of a named volume, and drops the objects without one.
    pub fn seeds(self, name: impl Into<String>) -> Self {
        self.set("seeds", name.into(), Some("`seeds` must follow `split`"))
    }

    /// Parts along the valleys of a named volume, in place of the distance.
    pub fn height(self, name: impl Into<String>) -> Self {
        self.set("height", name.into(), Some("`height` must follow `split`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    spec.at_most_one(&["depth", "seeds"])?;
    let [seeds, height] = ["seeds", "height"].map(|it| spec.optional::<String>(it));
    let given: Lengths = spec.optional("depth").unwrap_or(DEPTH.into());
    let [depth, ..] = given.numbers();
    if given.numbers() != [depth; 3] || !(0.0..f64::INFINITY).contains(&depth) {
        return Err(usage!(parameter("depth"), " takes one number of 0 or more, not {given}"));
    }
    if height.is_some() && given.has_unit() {
        return Err(usage!(
            "with ",
            parameter("height"),
            ", ",
            parameter("depth"),
            " is in its values; drop the unit"
        ));
    }
    // The default height is in smallest steps, and is smoothed by one such step.
    let steps = if height.is_some() { [1.0; 3] } else { Metric::of(&volume.facts)?.for_distance() };
    let least = (0..3).min_by(|&a, &b| steps[a].total_cmp(&steps[b])).expect("there are axes");
    let depth = match given.unit().zip(volume.facts.spacing) {
        Some((unit, spacing)) => given.in_steps(least, unit, &spacing)?,
        None => depth,
    };
    let steps = steps.map(|step| step / steps[least]);
    let [x, y, z] = steps.map(|step| weights::gaussian(1.0 / step, 4.0));
    let (rows, reads) = ([x?, y?, z?], Vec::from_iter(seeds.iter().chain(&height).cloned()));
    let values = |name: &String| volume.named.get(name).map_or(Values::Mask, |it| it.values);
    let seeds = seeds.map(|name| (grouping(spec, values(&name)), name));

    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, false);
        let (is_inside, height) = match &height {
            // A voxel without a height still belongs to its object.
            Some(name) => {
                let height = builder.voxel(builder.named[name]);
                (objects, height.map(Operation::IsNan).choose(f64::NEG_INFINITY, &height))
            }
            None => {
                let distance =
                    builder.objects(ObjectOp::Distance(steps), vec![objects], SampleType::F32);
                (builder.edges, builder.mask) = (Edges::default(), None);
                let smooth = builder.correlate_rows(distance, &rows)?;
                (distance, builder.voxel(smooth))
            }
        };
        let height = builder.calculate(builder.voxel(is_inside).choose(height, f64::NAN));
        let mut inputs =
            Vec::from_iter(seeds.as_ref().map(|(grouping, name)| match grouping.has_labels {
                true => builder.named[name],
                false => builder.graph.as_mask(builder.named[name]),
            }));
        inputs.push(builder.convert(height, SampleType::F32));
        let op = ObjectOp::Split { depth, seeds: seeds.as_ref().map(|it| it.0) };
        Ok(builder.counted(op, inputs, SampleType::U32))
    });
    Ok(Stage { reads, ..stage }.gives(OutputType::Labels))
}
