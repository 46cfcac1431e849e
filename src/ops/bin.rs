//! Binning: one voxel for each whole block.

use serde::{Deserialize, Serialize};

use super::*;
use crate::graph::{
    border::Border,
    footprint::{Footprint, check_size},
};

pub static OP: Op = Op {
    name: "bin",
    about: "Shrink a volume: one voxel for each whole block",
    group: Group::Geometry,
    examples: &["--factor 2 in.tif half.tif", "--factor 4,4,1 --by max in.tif overview.tif"],
    parameters: &[OWN],
    omits_nan: true,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("factor", Syntax::Widths,
        "Voxels in a block: 2 or 4,4,1. A part block at the far end is dropped"),
    Parameter::new("by", Syntax::Choice(&["mean", "min", "max"]),
        "What a block becomes").or("mean"),
];

/// What a block of voxels becomes when it is binned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BinBy {
    /// The average of its valid voxels.
    Mean,
    /// The least of them.
    Min,
    /// The greatest of them.
    Max,
}

impl Filter {
    /// One voxel for each whole block of `factor` voxels along x, y and z. A part block at the far
    /// end is dropped. A mask holds only for the stages before this one.
    pub fn bin(factor: [usize; 3], by: BinBy) -> Self {
        Self::of(StageSpec::new(&OP).with("factor", factor).with("by", Argument::choice(by)))
    }
}

fn resolve(spec: &StageSpec, _: Option<&Spacing>) -> Result<Stage> {
    let (factor, by) = (spec.get("factor")?, spec.choice("by")?);
    check_size(factor, "block of --factor")?;
    let block = Footprint::cuboid(factor)?.centred_on([0; 3]);
    let stage = Stage::over(block, move |builder, input, block| {
        // Whole blocks never reach the border, and the mask does not fit the smaller grid.
        (builder.edges.border, builder.masked) = (Border::Nearest, false);
        let reduced = match by {
            BinBy::Mean => builder.mean(input, block),
            BinBy::Min => builder.rank(input, block, Rank::Min),
            BinBy::Max => builder.rank(input, block, Rank::Max),
        }?;
        Ok(builder.subsample(reduced, factor))
    });
    Ok(Stage { bin: factor, ..if by == BinBy::Mean { stage.averages() } else { stage.selects() } })
}
