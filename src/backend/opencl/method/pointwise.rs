//! Sets up `pointwise.cl`, and prints a step's expression as source for it.

use std::fmt::Write;

use super::{
    Draft, Launch,
    source::{KernelSource, type_name},
};
use crate::{
    backend::opencl::{control::VOLUME_AT, device::DeviceInfo},
    graph::{
        expression::{Bits, Expression, Term},
        step::{Exact, Step},
    },
    volume::SampleType,
};

pub fn draft(
    step: &Step,
    (expression, float): (&Expression, SampleType),
    device: &DeviceInfo,
    source: impl Fn(Option<SampleType>) -> KernelSource,
) -> Draft {
    let real = match step.exact() {
        None => Some(float),
        Some(Exact::Subtraction) => step.input.is_float().then_some(step.input),
        Some(Exact::Conversion) => None,
    };
    let mut draft = Draft::new(step.pointwise_name(), source(real));
    let further = (1..step.inputs.len()).map(|it| format!("global const uchar *input{it}, "));
    draft.source.define("FURTHER_INPUTS", further.collect::<String>());
    draft.source.flag("SUBTRACTS", step.exact() == Some(Exact::Subtraction));
    if step.exact().is_none() {
        // Numbers go in the table, so that other levels need no other kernel.
        let lengths = expression
            .terms
            .iter()
            .map(|it| if let Term::ByVolume(it) = it { it.len() } else { 1 });
        let period = lengths.fold(1, usize::max);
        let numbers = (0..period).flat_map(|volume| {
            expression.terms.iter().map(move |it| it.constant(volume).unwrap_or(0.0))
        });
        draft.work = float;
        draft.source.uses_f64 |= step.input == SampleType::F64;
        draft.push_numbers("NUMBERS_AT", &Vec::from_iter(numbers));
        draft.source.define("PERIOD", period);
        draft.source.define("VOLUME_AT", VOLUME_AT);
        draft.source.define("TERM_COUNT", expression.terms.len());
        draft.source.define("TERMS", printed(step, expression));
    }
    draft.source.include(include_str!("../../../../kernels/pointwise.cl"));
    let cost = 20 + 10 * expression.terms.len();
    draft.launches.push(Launch::plain("pointwise", device, [1; 3], [0; 3], cost));
    draft
}

/// A statement for each term. The last sets `result`.
fn printed(step: &Step, expression: &Expression) -> String {
    let mut text = String::new();
    for (place, term) in expression.terms.iter().enumerate() {
        let source = match *term {
            Term::Voxel(value, sample, bits) => {
                let input = step.inputs.iter().position(|input| *input == value).unwrap_or(0);
                let voxel = match input {
                    0 => "AS(IN_TYPE, (IN_BITS)raw)".into(),
                    _ => format!("FURTHER({input}, {})", type_name(sample)),
                };
                match bits {
                    Bits::All if input == 0 => "to_real(raw)".into(),
                    Bits::All => format!("CONVERT(REAL, {voxel})"),
                    Bits::High => format!("CONVERT(REAL, {voxel} >> 32)"),
                    Bits::Low => format!("CONVERT(REAL, (uint){voxel})"),
                }
            }
            Term::Index(axis) => {
                format!("mapped(block, {}, {axis}, at.s{axis})", step.inputs.len())
            }
            Term::Apply(operation, places) => {
                operation.source(places.map(|it| format!("term{it}")))
            }
            _ => format!("numbers[{place}]"),
        };
        write!(text, "const REAL term{place} = {source}; ").expect("a string takes any text");
    }
    text + &format!("const REAL result = term{};", expression.terms.len() - 1)
}
