//! Numbers the connected objects.

use super::{objects::*, *};

pub static OP: Op = Op {
    name: "label",
    about: "Give each connected object a number",
    group: Group::Objects,
    examples: &["--connectivity 26 brain.nii.gz pieces.nii.gz", "--table objects.csv brain.nii.gz"],
    parameters: &[CONNECTIVITY],
    edges: EdgeDefaults::Usual,
    resolve,
};

impl Filter {
    /// Numbers the connected sets of non-zero voxels as `scipy.ndimage.label` does, as u32. On
    /// labels, it numbers their connected pieces.
    ///
    /// ```
    /// use ndarray::{Array3, array};
    /// use volfilter::{Filter, Options, filter_array_into};
    ///
    /// let (mask, mut labels) = (array![[[1_u8, 1, 0, 1]]], Array3::<u32>::zeros((1, 1, 4)));
    /// filter_array_into(&Filter::label(), mask.view(), labels.view_mut(), &Options::default())?;
    /// assert_eq!(labels, array![[[1, 1, 0, 2]]]);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn label() -> Self {
        Self::of(StageSpec::new(&OP))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let grouping = grouping(spec, volume.facts.values);
    let stage = stage(move |builder, input| {
        let objects = inside(builder, input, grouping.has_labels);
        Ok(builder.counted(ObjectOp::Label(grouping), vec![objects], SampleType::U32))
    });
    Ok(stage.gives(OutputType::Labels))
}
