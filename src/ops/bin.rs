//! Binning: one voxel for each whole block.

use serde::{Deserialize, Serialize};

use super::*;
use crate::graph::{
    border::Border,
    footprint::{Footprint, check_size},
    stage::NanRule,
};
use crate::volume::Grid;

pub static OP: Op = Op {
    name: "bin",
    about: "Shrink a volume: one voxel for each whole block",
    group: Group::Geometry,
    examples: &["--factor 2 in.tif half.tif", "--factor 4,4,1 --by max in.tif overview.tif"],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("factor", Syntax::Widths,
        "Voxels in a block: 2 or 4,4,1. A part block at the far end is dropped"),
    Parameter::new("by", Syntax::Choice(&["mean", "min", "max", "mode"]),
        "What a block becomes [default: mean; mode for labels]"),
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
    /// The most frequent of them. In a tie, its first voxel if that is among the winners, else the
    /// least.
    Mode,
}

impl Filter {
    /// One voxel for each whole block of `factor` voxels along x, y and z. A part block at the far
    /// end is dropped.
    pub fn bin(factor: [usize; 3], by: BinBy) -> Self {
        Self::of(StageSpec::new(&OP).with("factor", factor).with("by", Argument::choice(by)))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let usual = if volume.facts.values == Values::Labels { BinBy::Mode } else { BinBy::Mean };
    let (factor, by) = (spec.get("factor")?, spec.optional("by").map_or(usual, Argument::variant));
    check_size(factor, message!("block of ", parameter("factor")))?;
    if let Some(extent) = volume.extent().filter(|it| (0..3).any(|axis| it[axis] < factor[axis])) {
        let (bin, extent) = (factor.map(|it| it.to_string()).join(","), dimensions(extent));
        let option = parameter("factor");
        return Err(usage!("a bin of {bin} does not fit its {extent} voxels; lower ", option));
    }
    let block = Footprint::cuboid(factor)?.centred_on([0; 3]);
    let stage = Stage::over(block, move |builder, input, block| {
        let reduce = |builder: &mut Builder, input| match by {
            BinBy::Mean => builder.mean(input, block),
            BinBy::Min => builder.rank(input, block, Rank::Min),
            BinBy::Max => builder.rank(input, block, Rank::Max),
            BinBy::Mode => builder.mode(input, block),
        };
        // Whole blocks never reach the border.
        builder.edges.border = Border::Nearest;
        if builder.mask.is_none() {
            let reduced = reduce(builder, input)?;
            return Ok(builder.subsample(reduced, factor));
        }
        // A masked window would copy its first voxel if that lay outside. So the outside becomes
        // NaN, which is left out, and only a block with nothing inside is reduced whole.
        let nan = std::mem::replace(&mut builder.edges.nan, NanRule::Omit);
        let inside = builder.inside_mask(input, f64::NAN);
        let zeroed = (nan != NanRule::Omit).then(|| builder.inside_mask(input, 0.0));
        let mask = builder.mask.take();
        let [part, whole] =
            [reduce(builder, inside)?, reduce(builder, input)?].map(|it| builder.voxel(it));
        let mut reduced = builder.calculate(part.map(Operation::IsNan).choose(whole, &part));
        if let Some(zeroed) = zeroed {
            builder.edges.nan = nan;
            reduced = builder.spread_nan(reduced, zeroed, block)?;
        }
        if by != BinBy::Mean {
            reduced = builder.convert(reduced, builder.sample(input));
        }
        builder.mask = mask;
        Ok(builder.subsample(reduced, factor))
    });
    let stage = Stage {
        grid: Some(Grid::binned(volume.extent().unwrap_or_default(), factor)),
        lower_mask: Some(Box::new(move |builder, mask| bin_mask(builder, mask, factor))),
        ..stage
    };
    Ok(match by {
        BinBy::Mean => stage.averages(),
        // Like the mode filter, this needs real-world values to break ties.
        BinBy::Mode => Stage { effect: Effect::Selects, ..stage },
        _ => stage.selects(),
    })
}

/// A block is inside the mask if any of its voxels is.
fn bin_mask(builder: &mut Builder, mask: Value, factor: Extent) -> Result<Value> {
    // A mask that is one image stays one image, and is still used for every slice.
    let extent = builder.shape(mask).extent;
    let factor = [0, 1, 2].map(|axis| if extent[axis] == 1 { 1 } else { factor[axis] });
    builder.edges.border = Border::Nearest;
    let any = builder.rank(mask, &Footprint::cuboid(factor)?.centred_on([0; 3]), Rank::Max)?;
    Ok(builder.subsample(any, factor))
}
