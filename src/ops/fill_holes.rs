//! Fills the background that objects enclose.

use super::{objects::*, *};

pub static OP: Op = Op {
    name: "fill-holes",
    about: "Fill the background that does not reach the border",
    group: Group::Objects,
    examples: &[
        "brain.nii.gz solid.nii.gz",
        "--per-slice --max-size 50 brain.nii.gz filled.nii.gz",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("max-size", Syntax::Size, "Fill only holes of this size or less: voxels, or as 20um3"),
    Parameter::new("per-slice", Syntax::Switch, "Fill each slice on its own, which also closes tubes along z"),
];

impl Filter {
    /// A mask of the non-zero voxels and their holes, as `scipy.ndimage.binary_fill_holes`.
    pub fn fill_holes() -> Self {
        Self::of(StageSpec::new(&OP))
    }

    /// Fills the holes of each slice on its own.
    pub fn per_slice(self) -> Self {
        self.set("per-slice", true, Some("`per_slice` must follow `fill_holes`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let is_per_slice: bool = spec.get("per-slice")?;
    let [x, y, z] = borders(volume);
    let tests = Tests {
        voxels: sizes(spec, volume, is_per_slice)?,
        clears: [x, y, z && !is_per_slice],
        largest: None,
    };
    let neighbours = Neighbours::from_fn(|[x, y, z]| x + y + z <= 1 && (z == 0 || !is_per_slice));
    let value = volume.facts.mask_value.unwrap_or(1.0);
    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, false);
        let mut filled = builder.objects(
            ObjectOp::FillHoles(neighbours, tests.clone()),
            vec![objects],
            SampleType::U8,
        );
        if let Some(mask) = builder.mask {
            let own = builder.graph.as_mask(input);
            let either = builder.voxel(mask).choose(builder.voxel(filled), builder.voxel(own));
            filled = builder.calculate(either & 1.0);
        }
        match value == 1.0 {
            true => Ok(filled),
            false => threshold::marked(builder, builder.voxel(filled), value, filled),
        }
    });
    Ok(stage.gives(OutputType::Mask(value)))
}
