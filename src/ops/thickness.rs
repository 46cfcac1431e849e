//! The local thickness of Hildebrand and Rüegsegger.

use super::{objects::*, *};

pub static OP: Op = Op {
    name: "thickness",
    about: "The diameter of the largest ball in the object that holds each voxel",
    group: Group::Objects,
    examples: &["brain.nii.gz thickness.nii.gz"],
    parameters: &[],
    edges: EdgeDefaults::Usual,
    resolve,
};

impl Filter {
    /// The diameter of the largest open ball that is centred on a voxel, holds this one, and holds
    /// no voxel of 0. It is in the unit of the spacing, or else in voxels, as f32.
    pub fn thickness() -> Self {
        Self::of(StageSpec::new(&OP))
    }
}

fn resolve(_: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let metric = Metric::of(&volume.facts)?;
    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, false);
        Ok(builder.objects(
            ObjectOp::Thickness(metric.for_distance()),
            vec![objects],
            SampleType::F32,
        ))
    });
    Ok(Stage { detail: Some(format!("in {}", metric.symbol())), ..stage }
        .gives(OutputType::Lengths))
}
