//! Local maxima.

use super::{objects::*, *};
use crate::graph::{border::Border, footprint::Footprint, objects::SLOPED};

pub static OP: Op = Op {
    name: "peaks",
    about: "Mark one voxel of each peak: the greatest of its window",
    group: Group::Features,
    examples: &["--size 5 --above 99% in.tif peaks.tif"],
    parameters: &[WINDOW, OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("above", Syntax::Level,
        "Only peaks above this: a number, 99.5%, min, max, mean, mean+2sd, otsu, \
         otsu-low, otsu-high, li or triangle").per_channel(),
];

impl Filter {
    /// 1 where the voxel is the greatest of its window and exceeds the level, else 0, as u8. Of a
    /// plateau, only the voxel nearest to its centroid is marked, and only if the plateau has a lower
    /// neighbour and no higher one.
    pub fn peaks(window: Window, above: Option<Level>) -> Self {
        let spec = StageSpec::new(&OP).with_window(window);
        Self::of(above.into_iter().fold(spec, |spec, level| spec.with("above", level)))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let levels =
        Vec::from_iter(spec.per_channel("above", volume)?.into_iter().map(|it| [it, None]));
    let stage = Stage::over(spec.window(volume)?, move |builder, input, window| {
        let voxel = builder.voxel(input);
        let [greatest, least] =
            [Rank::Max, Rank::Min].map(|rank| builder.rank(input, window, rank));
        let is_greatest = voxel.compare(Operation::Equal, builder.voxel(greatest?));
        let has_lower = builder.voxel(least?).compare(Operation::Less, &voxel);
        let passes = builder.between(input, levels.clone());
        let top = builder.calculate(is_greatest & passes);

        // A plateau that goes on in a voxel which is not the greatest has a higher neighbour.
        let neighbours = Neighbours::within(window);
        let touching =
            Footprint::from_fn([3; 3], |cell| neighbours.touches(cell.map(|it| it.abs_diff(1))))?;
        let others = builder.calculate(builder.voxel(top).choose(f64::NEG_INFINITY, &voxel));
        builder.edges.border = Border::Nearest;
        let next = builder.rank(others, &touching, Rank::Max)?;
        let goes_on = voxel.compare(Operation::Equal, builder.voxel(next));

        let sloped = f64::from(SLOPED);
        let kind = goes_on.choose(sloped + 1.0, has_lower.choose(sloped, sloped - 1.0));
        let kinds = builder.calculate_byte(builder.voxel(top).choose(kind, 0.0), input);
        Ok(builder.counted(ObjectOp::Peaks(neighbours), vec![kinds], SampleType::U8))
    });
    Ok(Stage { is_on_objects: true, is_sparse: true, ..stage }.gives(OutputType::Mask(1.0)))
}
