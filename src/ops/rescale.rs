//! The linear change of the range of values.

use super::*;
use crate::graph::measurement::Purpose;

pub static OP: Op = Op {
    name: "rescale",
    about: "Map one range of values onto another, as for 8 bits",
    group: Group::Intensity,
    examples: &[
        "--from 0.1%:99.9% --type u8 in.tif bytes.tif",
        "--from 0:4095 --to 0:1 --type f32 in.tif unit.tif",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("from", Syntax::Interval("A:B"),
        "Two levels as threshold takes them, such as 0.1%:99.9% or 0:mean+3sd").or("min:max").per_channel(),
    Parameter::new("to", Syntax::Interval("C:D"),
        "What they become [default: all of an integer output type; 0:1 for a float]"),
];

impl Filter {
    /// The straight line from two levels onto `to`, clamped. That is by default the whole of an
    /// integer output type, and 0 to 1 for a float.
    pub fn rescale(from: [Level; 2], to: Option<[f64; 2]>) -> Self {
        let spec = StageSpec::new(&OP).with("from", from);
        Self::of(to.into_iter().fold(spec, |spec, to| spec.with("to", to.map(Level::Number))))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let from = spec.per_channel::<[Level; 2]>("from", volume)?.into_iter().flatten();
    let from = Vec::from_iter(from.map(|levels| levels.map(Some)));
    let to = match spec.optional::<[Level; 2]>("to") {
        Some([Level::Number(low), Level::Number(high)]) if low.abs().max(high.abs()) < 1e30 => {
            Some([low, high])
        }
        Some([low, high]) => {
            let to = parameter("to");
            return Err(usage!(to, " takes two numbers under 1e30, as in 0:255, not {low}:{high}"));
        }
        None => None,
    };
    let stage = Stage::new([1; 3], move |builder, input| {
        let whole = |output: SampleType| {
            output.integer_range().map_or([0.0, 1.0], |(least, most)| [least as f64, most as f64])
        };
        let to = to.or(builder.output.map(whole)).ok_or_else(|| {
            usage!(
                "rescale comes before a mask, whose type gives it no range; give ",
                parameter("to"),
                ", as in ",
                parameter_set_to("to", "0:1")
            )
        })?;
        let is_narrow = builder.output_float(input) == SampleType::F32;
        let [start, end] = to.map(|it| if is_narrow { f64::from(it as f32) } else { it });
        let [gain, low, span] = builder.measure(input, Purpose::Range, from.clone());
        let checked = builder.refusing_nan(input);
        let voxel = builder.voxel(checked);
        // Dividing last keeps the ties of small integers exact.
        let line = (&voxel * gain - low) * (end - start) / span + start;
        let mut held =
            if start == end { start.into() } else { line.clamp(start.min(end), start.max(end)) };
        if builder.sample(input).is_float() {
            held = voxel.map(Operation::IsNan).choose(&voxel, held);
        }
        Ok(builder.calculate_output(held, checked))
    });
    // Integers would leave three values or fewer of a range such as 0:1 or -1:1.
    Ok(stage.gives(match to {
        Some([low, high]) if (high - low).abs() <= 2.0 => OutputType::Float,
        Some(range) => OutputType::Holding(range),
        None => OutputType::Same,
    }))
}
