//! The Euclidean distance transform.

use super::{objects::*, *};

pub static OP: Op = Op {
    name: "distance",
    about: "The distance from each voxel of an object to the background",
    group: Group::Objects,
    examples: &["brain.nii.gz depth.nii.gz", "--voxel-size 1px brain.nii.gz voxels.nii.gz"],
    parameters: &[],
    edges: EdgeDefaults::Usual,
    resolve,
};

impl Filter {
    /// The exact distance to the nearest voxel of 0, as `scipy.ndimage.distance_transform_edt`. It
    /// is in the unit of the spacing, or else in voxels, as f32.
    pub fn distance() -> Self {
        Self::of(StageSpec::new(&OP))
    }
}

fn resolve(_: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let metric = Metric::of(&volume.facts)?;
    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, false);
        let float = builder.output.filter(|it| *it == SampleType::F64).unwrap_or(SampleType::F32);
        Ok(builder.objects(ObjectOp::Distance(metric.for_distance()), vec![objects], float))
    });
    Ok(Stage { detail: Some(format!("in {}", metric.symbol())), ..stage }
        .gives(OutputType::Lengths))
}
