//! Erosions and dilations, and what is made of them. A mask and a large ball go by the distance.

use super::*;
use crate::graph::{border::Border, footprint::Footprint, objects::ObjectOp};

/// From this many rows of a ball on, the distance costs less than the ball's chords. A radius of 12
/// has 441 rows.
const MANY_ROWS: usize = 440;

#[derive(Clone)]
pub struct Morphology {
    pub window: Footprint,
    is_mask: bool,
}

impl Morphology {
    pub fn new(spec: &StageSpec, volume: &StageInput) -> Result<Self> {
        Ok(Self { window: spec.window(volume)?, is_mask: volume.facts.values == Values::Mask })
    }

    pub fn stage(self, lower: fn(&Self, &mut Builder, Value) -> Result<Value>) -> Stage {
        Stage::over(self.window.clone(), move |builder, input, _| lower(&self, builder, input))
            .selects()
    }

    /// Takes the least or the greatest voxel of each window. The result reaches past each face by
    /// `growth`.
    fn extreme(
        &self,
        builder: &mut Builder,
        input: Value,
        rank: Rank,
        window: &Footprint,
        growth: [isize; 3],
    ) -> Result<Value> {
        // A reflected or repeated voxel has a nearer original, so only two borders change the result.
        let ignores_border =
            growth != [0; 3] || !matches!(builder.edges.border, Border::Wrap | Border::Constant);
        let is_plain =
            self.is_mask && builder.sample(input) == SampleType::U8 && builder.scale.slope > 0.0;
        let pays = window.flattened_to(builder.shape(input).extent).runs().len() >= MANY_ROWS;
        match window
            .radii()
            .filter(|_| is_plain && builder.mask.is_none() && ignores_border && pays)
        {
            Some(radii) => {
                let op = ObjectOp::Ball { radii, dilates: rank == Rank::Max, growth };
                Ok(builder.objects(op, vec![input], SampleType::U8))
            }
            None => {
                builder.growth = growth;
                builder.rank(input, window, rank)
            }
        }
    }

    pub fn erosion(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        self.extreme(builder, input, Rank::Min, &self.window, [0; 3])
    }

    pub fn maximum(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        self.extreme(builder, input, Rank::Max, &self.window, [0; 3])
    }

    /// The maximum over the mirrored window.
    pub fn dilation(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        self.extreme(builder, input, Rank::Max, &self.window.mirrored(), [0; 3])
    }

    pub fn opening(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        let eroded = self.erosion(builder, input)?;
        self.dilation(builder, eroded)
    }

    pub fn closing(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        let dilated = self.dilation(builder, input)?;
        self.erosion(builder, dilated)
    }

    /// The closing of a volume around which all is empty, also outside the mask. The dilation
    /// reaches past the faces, so that the erosion can take it back.
    pub fn closing_in_empty_space(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        let inside = builder.inside_mask(input, 0.0);
        let (mask, reach) = (builder.mask.take(), self.window.reach().map(|reach| reach as isize));
        (builder.edges.border, builder.edges.fill) = (Border::Constant, 0.0);
        let dilated = self.extreme(builder, inside, Rank::Max, &self.window.mirrored(), reach)?;
        let closed =
            self.extreme(builder, dilated, Rank::Min, &self.window, reach.map(|it| -it))?;
        builder.mask = mask;
        Ok(builder.inside_mask(closed, builder.voxel(input)))
    }
}
