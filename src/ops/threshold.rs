//! The threshold.

use super::*;
use crate::volume::Number;

pub static OP: Op = Op {
    name: "threshold",
    about: "Make a mask of the voxels above or below a level",
    group: Group::Intensity,
    examples: &[
        "--above otsu in.tif mask.tif",
        "--above 1000 --below 99.5% --value 255 in.tif band.tif",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("above", Syntax::Level,
        "Take voxels above this: a number, 99.5%, min, max, mean, mean+2sd, otsu, \
         otsu-low, otsu-high, li or triangle").per_channel(),
    Parameter::new("below", Syntax::Level, "Take voxels below this level").per_channel(),
    Parameter::new("value", Syntax::Number("V"), "What those voxels become; others are 0").or("1"),
];

impl Filter {
    /// 1 where the voxel is strictly above and below the levels that are given, else 0, as u8. A
    /// voxel that equals a level which splits the histogram, such as [`Level::Otsu`], counts as
    /// below it.
    pub fn threshold(above: Option<Level>, below: Option<Level>) -> Self {
        let levels = [("above", above), ("below", below)].into_iter();
        let given = levels.filter_map(|(name, level)| Some((name, level?)));
        Self::of(given.fold(StageSpec::new(&OP), |spec, (name, level)| spec.with(name, level)))
    }

    /// What a threshold gives in place of 1.
    pub fn value(self, value: f64) -> Self {
        self.set("value", value, Some("`value` must follow a threshold"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let (above, below) = (spec.per_channel("above", volume)?, spec.per_channel("below", volume)?);
    let of_channel = |channel| [&above, &below].map(|each| each[channel % each.len()]);
    let levels: Vec<[Option<Level>; 2]> =
        (0..above.len().max(below.len())).map(of_channel).collect();
    let value: f64 = spec.get("value")?;
    if value == 0.0 {
        let (zero, below) = (parameter_set_to("value", "0"), parameter("below"));
        return Err(usage!(zero, " would mark nothing; ", below, " takes the other side"));
    }
    match levels[..] {
        [[None, None]] => {
            let [above, below] = ["above", "below"].map(|it| parameter_set_to(it, "LEVEL"));
            let example = parameter_set_to("above", "otsu");
            return Err(usage!("threshold needs ", above, " or ", below, ", as in ", example));
        }
        [[Some(Level::Number(low)), Some(Level::Number(high))]]
        | [[Some(Level::Percentile(low)), Some(Level::Percentile(high))]]
            if low >= high =>
        {
            let [above, below] = ["above", "below"].map(parameter);
            return Err(usage!("no voxel can pass; ", above, " must be less than ", below));
        }
        _ => {}
    }
    let stage = Stage::new([1; 3], move |builder, input| {
        let passes = builder.between(input, levels.clone());
        marked(builder, passes, value, input)
    });
    Ok(stage.gives(OutputType::Mask(value)))
}

/// A mask on the grid of `like` that is `value` where `passes` is true.
pub fn marked(builder: &mut Builder, passes: Expression, value: f64, like: Value) -> Result<Value> {
    let cannot_hold = |output: &SampleType| {
        let (raw, is_clipped) = output.encode(Number::Float(value));
        is_clipped || !output.is_float() && output.decode(raw).to_f64() != value
    };
    if let Some(output) = builder.output.filter(cannot_hold) {
        let (value, option) = (parameter_set_to("value", value), JobOption::Type);
        return Err(usage!("{output} cannot hold ", value, "; give a ", option, " that can"));
    }
    let marks = if value == 1.0 { passes } else { passes.choose(value, 0.0) };
    Ok(match f64::from(value as u8) == value {
        true => builder.calculate_byte(marks, like),
        false => builder.calculate_output(marks, like),
    })
}
