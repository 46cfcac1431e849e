//! The replacement of outliers by the median.

use super::*;
use crate::graph::step::OutlierTest;

pub static OP: Op = Op {
    name: "outliers",
    about: "Replace hot pixels and zingers by the median, and leave the rest alone",
    group: Group::Denoise,
    examples: &[
        "--size 3 --threshold 500 in.tif out.tif",
        "--size 5,5,1 --threshold 200 --which bright in.tif out.tif",
    ],
    parameters: &[WINDOW, OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("threshold", Syntax::Number("T"),
        "Replace voxels that differ from the median by this much or more"),
    Parameter::new("which", Syntax::Choice(&["bright", "dark", "both"]),
        "The outliers to replace").or("both"),
];

impl Filter {
    /// The median where the voxel is NaN or differs from it by `threshold` or more; else the voxel.
    pub fn outliers(window: Window, threshold: f64, which: Which) -> Self {
        let spec = StageSpec::new(&OP).with_window(window).with("threshold", threshold);
        Self::of(spec.with("which", Argument::choice(which)))
    }

    pub(crate) fn replaces_outliers(&self) -> bool {
        self.specs.iter().any(|spec| *spec.op == OP)
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let (threshold, which): (f64, _) = (spec.get("threshold")?, spec.choice("which")?);
    if threshold.is_nan() || threshold < 0.0 {
        return Err(usage!(
            parameter("threshold"),
            " must be 0 or more, not {threshold}; ",
            parameter("which"),
            " chooses the side"
        ));
    }
    let stage = Stage::over(spec.window(volume)?, move |builder, input, window| {
        let test = on_stored_values(threshold, which, builder.sample(input), builder.scale.slope);
        let propagates = builder.edges.nan == NanRule::Propagate;
        let result = builder.select(input, window, Rank::Median(Even::Upper), Some(test))?;
        if propagates { builder.spread_nan(result, input, window) } else { Ok(result) }
    });
    Ok(stage.selects())
}

fn on_stored_values(threshold: f64, which: Which, sample: SampleType, slope: f64) -> OutlierTest {
    let stored = threshold / slope.abs();
    let (threshold, reachable) = match sample {
        SampleType::F32 => ((stored as f32).to_bits().into(), true),
        SampleType::F64 => (stored.to_bits(), true),
        integer => {
            let whole = stored.ceil() as u128;
            (whole as u64 & integer.all_bits(), whole <= integer.all_bits().into())
        }
    };
    let (bright, dark) = (reachable && which != Which::Dark, reachable && which != Which::Bright);
    let (above, below) = if slope < 0.0 { (dark, bright) } else { (bright, dark) };
    OutlierTest { threshold, above, below }
}
