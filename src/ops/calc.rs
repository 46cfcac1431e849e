//! Arithmetic on each voxel of one or several volumes.

use std::collections::BTreeMap;

use super::*;
use crate::{
    graph::{
        compile::PREVIOUS,
        expression::{Bits, Term},
        facts::Facts,
    },
    spec::{arithmetic, names::serves},
};

pub static OP: Op = Op {
    name: "calc",
    about: "Arithmetic on each voxel, of one volume or several",
    group: Group::Intensity,
    examples: &[
        "'sqrt(max(v - 100, 0))' in.tif out.tif",
        "'where((x-48)^2 + (y-40)^2 < 30^2, v, 0)' --type u16 in.tif core.tif",
        "'v > 100 and brain' --with brain=brain.nii.gz bold.nii.gz active.nii.gz",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("expression", Syntax::Expression,
        "Numbers, the voxel v, names, the indices x, y and z, + - * / ^, < <= > >= == !=, and, or, \
         not, abs, sqrt, exp, log, min, max, clamp, isnan and where(condition, a, b). A comparison \
         gives a mask, and arithmetic a float"),
];

impl Filter {
    /// Arithmetic on each voxel. `v` is the result of the stage before, `input` the chain's input,
    /// and `x`, `y` and `z` are indices. Other names come from [`named`](Self::named) and
    /// [`with`](Self::with).
    ///
    /// A comparison gives a u8 mask, a bare name that volume as it is, and all else a float.
    ///
    /// ```
    /// use volfilter::{Filter, Options, filter_array};
    ///
    /// let volume = ndarray::array![[[1.0_f32, 4.0, 9.0]]];
    /// let result = filter_array(&Filter::calc("sqrt(v) + x"), volume.view(), &Options::default())?;
    /// assert_eq!(result, ndarray::array![[[1.0, 3.0, 5.0]]]);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn calc(expression: impl Into<String>) -> Self {
        Self::of(StageSpec::new(&OP).with("expression", expression.into()))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let text: String = spec
        .optional("expression")
        .ok_or_else(|| usage!("calc needs an expression, as in calc 'v * 2'"))?;
    let mut reads = Vec::new();
    let outline = arithmetic::parse(&text, &mut |name| {
        reads.extend((!reads.iter().any(|it| it == name)).then(|| name.to_owned()));
        Ok(Term::Voxel(0, SampleType::F32, Bits::All).into())
    })?;
    let facts_of = |name: &str| volume.named.get(name).copied().unwrap_or_default();
    let has_own_mask = spec.optional::<String>("mask").is_some();
    let leader = leader(&reads, outline.has_indices() || has_own_mask, volume).to_owned();
    let (mut input, detail) = (facts_of(&leader), Some(text.clone()));

    let stage = if outline.sample().is_some() && !has_own_mask {
        let name = reads[0].clone();
        if name != leader {
            let Facts { grid, spacing, has_time, .. } = input;
            // A further input has neither the scale nor the range of the chain's.
            input = Facts { grid, spacing, has_time, effect: Effect::Scales, ..facts_of(&name) };
        }
        let lower = move |builder: &mut Builder, _| {
            let (value, like) = (builder.named[&name], builder.named[&leader]);
            let checked = builder.refusing_nan(value);
            let full = match builder.shape(checked).extent == builder.shape(like).extent {
                true => checked,
                false => builder.calculate_output(builder.voxel(checked), like),
            };
            Ok(builder.convert(full, builder.sample(value)))
        };
        Stage::new([1; 3], lower).selects()
    } else if let Some(both) = outline.sample().and_then(|_| either(facts_of(&reads[0]), input)) {
        input = both;
        let lower = move |builder: &mut Builder, _| lower(builder, &text, builder.named[&leader]);
        Stage::new([1; 3], lower).selects()
    } else {
        // Arithmetic on masks and labels is the user's own choice.
        input.values = Values::Intensity;
        if reads.iter().any(|name| facts_of(name).float == SampleType::F64) {
            input.float = SampleType::F64;
        }
        let output = if outline.gives_truth() { OutputType::Mask(1.0) } else { OutputType::Float };
        let lower = move |builder: &mut Builder, _| lower(builder, &text, builder.named[&leader]);
        Stage::new([1; 3], lower).gives(output)
    };
    Ok(Stage { reads, detail, input: Some(input), ..stage })
}

/// The facts of a volume that takes its voxels from `inside` within a mask, and from `outside`
/// elsewhere. Returns `None` unless the type of one holds the voxels of both.
fn either(inside: Facts, outside: Facts) -> Option<Facts> {
    let holds = |wide: SampleType, narrow: SampleType| match narrow.integer_range() {
        Some(range) => match wide.integer_range() {
            Some(own) => own.0 <= range.0 && range.1 <= own.1,
            None => narrow.bytes() < wide.bytes(),
        },
        None => wide.is_float() && narrow.bytes() <= wide.bytes(),
    };
    let both = [inside, outside];
    let wide = both.iter().find(|wide| both.iter().all(|it| holds(wide.sample, it.sample)))?;
    let is_alike = inside.values == outside.values;
    (!inside.is_scaled && !outside.is_scaled).then_some(Facts {
        sample: wide.sample,
        float: wide.float,
        values: if is_alike { inside.values } else { Values::Intensity },
        mask_value: inside.mask_value.filter(|it| Some(*it) == outside.mask_value),
        effect: Effect::Scales,
        ..outside
    })
}

/// Chooses the volume whose grid and time points the result gets. That is the largest earlier
/// result that the expression reads. If indices, a mask or further inputs need a grid, `v` is
/// preferred where its grid fits.
fn leader<'a>(reads: &'a [String], needs_grid: bool, volume: &StageInput) -> &'a str {
    // Only a result has a spacing, as a further input takes that of the stage that reads it.
    let result = |name: &'a String| {
        Some((&**name, *volume.named.get(name).filter(|it| it.spacing.is_some())?))
    };
    let results: Vec<(&str, Facts)> = reads.iter().filter_map(result).collect();
    let previous = (PREVIOUS, volume.facts);
    let holds_all =
        |it: &(&str, Facts)| results.iter().all(|other| serves(other.1.grid, it.1.grid));
    let has_time = results.iter().any(|it| it.1.has_time);
    let timed_first = results.iter().filter(|it| it.1.has_time).chain(&results);
    match timed_first.copied().find(holds_all) {
        Some(_)
            if (needs_grid || results.len() < reads.len())
                && holds_all(&previous)
                && (previous.1.has_time || !has_time) =>
        {
            PREVIOUS
        }
        Some((name, _)) => name,
        None => PREVIOUS,
    }
}

fn lower(builder: &mut Builder, text: &str, leader: Value) -> Result<Value> {
    let (nan, mut checked) = (builder.edges.nan, BTreeMap::new());
    let expression = arithmetic::parse(text, &mut |name| {
        let value = builder.named[name];
        builder.edges.nan = nan;
        let value = *checked.entry(value).or_insert_with(|| builder.refusing_nan(value));
        Ok(builder.voxel(value))
    })?;
    let previous = builder.named[PREVIOUS];
    let [own, wanted] = [previous, leader].map(|it| builder.shape(it));
    let is_alike = (own.extent, own.has_time) == (wanted.extent, wanted.has_time);
    let copied = builder.voxel(if is_alike { previous } else { leader });
    let expression = match builder.mask.map(|mask| builder.voxel(mask)) {
        Some(mask) if expression.gives_truth() => expression & mask,
        Some(mask) => mask.choose(expression, copied),
        None => expression,
    };
    Ok(builder.calculate_output(expression, leader))
}
