//! The percentile and rank filters.

use super::*;

pub static OP: Op = Op {
    name: "percentile",
    about: "A chosen place among the sorted values of each window",
    group: Group::Denoise,
    examples: &[
        "--percentile 10 --size 15 in.tif background.tif",
        "--rank 1 in.tif second-least.tif",
    ],
    parameters: &[WINDOW, OWN, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("percentile", Syntax::Number("P"),
        "From 0 (the least voxel) to 100 (the greatest)"),
    Parameter::new("rank", Syntax::Count("R"), "Place among the sorted voxels, from 0"),
];

impl Filter {
    /// `sorted[min(floor(N * percent / 100), N - 1)]`.
    pub fn percentile(window: Window, percent: f64) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window).with("percentile", percent))
    }

    /// `sorted[min(rank, N - 1)]`.
    pub fn rank(window: Window, rank: usize) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window).with("rank", rank))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    spec.one_of(&["percentile", "rank"])?;
    let rank = match spec.optional("percentile") {
        Some(percent @ 0.0..=100.0) => Rank::Percentile(percent),
        Some(other) => {
            return Err(usage!(parameter("percentile"), " must be from 0 to 100, not {other}"));
        }
        None => Rank::Nth(spec.get("rank")?),
    };
    Ok(Stage::rank(spec.window(volume)?, rank))
}
