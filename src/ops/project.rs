//! Projections along an axis, or over time.

use super::*;
use crate::{
    global::project::{Along, Project, Reduction},
    graph::whole::Shape,
    volume::Grid,
};

pub static OP: Op = Op {
    name: "project",
    about: "One value along a whole axis, as in a maximum intensity projection",
    group: Group::Geometry,
    examples: &["in.tif out.tif", "--axis t --by mean bold.nii.gz mean.nii.gz"],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("axis", Syntax::Choice(&["x", "y", "z", "t"]),
        "The axis, which stays with a length of 1").or("z"),
    Parameter::new("by", Syntax::Choice(&["max", "min", "mean", "sum"]),
        "What the voxels along it become; mean and sum give a float").or("max"),
];

impl Filter {
    /// Whether the chain has a global operation. In a batch, such an operation cannot wait until it
    /// gets the whole memory budget, as a pass of windows can.
    pub(crate) fn has_global_operation(&self) -> bool {
        let is_global =
            |op: &Op| op.group == Group::Objects || [&OP, &resample::OP, &peaks::OP].contains(&op);
        self.specs.iter().any(|spec| is_global(spec.op))
    }

    /// One value along the whole of the axis `'x'`, `'y'`, `'z'` or `'t'`, which stays with a length
    /// of 1. A mean or a sum is a float.
    ///
    /// ```
    /// use volfilter::{Filter, Reduction};
    ///
    /// assert_eq!(Filter::project('t', Reduction::Mean), "project --axis t --by mean".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn project(axis: char, by: Reduction) -> Self {
        Self::of(
            StageSpec::new(&OP).with("axis", axis.to_string()).with("by", Argument::choice(by)),
        )
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let (name, by): (String, Reduction) = (spec.get("axis")?, spec.choice("by")?);
    let axis = "xyz".find(&name.to_lowercase());
    if axis.is_none() && volume.facts.grid.is_some() && !volume.facts.has_time {
        return Err(usage!(
            parameter_set_to("axis", "t"),
            " needs several time points, but this volume has one; if its frames are taken for \
             slices, use ",
            parameter_set_to("axis", "z"),
            " or relabel them with ",
            JobOption::Axes
        ));
    }
    if axis == Some(2) && volume.facts.has_time && volume.extent().is_some_and(|it| it[2] == 1) {
        return Err(usage!(
            "this volume has one slice, so a projection along z would change nothing; its frames \
             are time points, so give ",
            parameter_set_to("axis", "t")
        ));
    }
    let series = volume.time_series.iter().filter(|it| !it.is_empty());
    let along = axis.map_or_else(|| Along::Time(series.cloned().collect()), Along::Axis);
    let stage = Stage::new([1; 3], move |builder, input| {
        if builder.mask.is_some() {
            return Err(usage!(
                "project takes no ",
                JobOption::Mask,
                ", as a line may lie partly outside; give the mask as ",
                JobOption::With.set_to("m=FILE"),
                ", and put calc 'where(m, v, nan)' before project"
            ));
        }
        let omits_nan = builder.edges.nan == NanRule::Omit;
        let input = builder.refusing_nan(input);
        let mut shape = builder.shape(input);
        let by = match (by, builder.scale.slope < 0.0) {
            (Reduction::Max, true) => Reduction::Min,
            (Reduction::Min, true) => Reduction::Max,
            _ => by,
        };
        let project = Project { input: shape.extent, along: along.clone(), by, omits_nan };
        match axis {
            Some(axis) => shape.extent[axis] = 1,
            None => shape.has_time = false,
        }
        if matches!(by, Reduction::Mean | Reduction::Sum) {
            shape = Shape { sample: builder.output_float(input), is_binary: false, ..shape };
        }
        Ok(builder.global(project, input, shape))
    });
    let grid = axis.zip(volume.extent()).map(|(axis, extent)| {
        let mut grid = Grid::of(extent);
        (grid.extent[axis], grid.scale[axis]) = (1, extent[axis] as f64);
        grid
    });
    let detail = Some(format!("{} along {name}", spec.get::<String>("by")?));
    let stage = Stage { grid, detail, projects: axis, drops_time: axis.is_none(), ..stage };
    Ok(match by {
        Reduction::Max | Reduction::Min => stage.selects(),
        Reduction::Mean => Stage {
            output: OutputType::Float,
            scaling: Scaling::UpToRounding,
            effect: Effect::Blends,
            ..stage
        },
        Reduction::Sum => stage.gives(OutputType::Float),
    })
}
