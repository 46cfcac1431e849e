//! Sets up `pointwise.cl`, and prints a step's expression as source for it.

use std::fmt::Write;

use super::{Launch, OpenClMethod, source::type_name};
use crate::{
    backend::opencl::{control::VOLUME_AT, device::DeviceInfo},
    graph::{
        expression::{Bits, Expression, Term},
        step::{Exact, Step},
    },
    volume::SampleType,
};

pub fn set_up(
    method: &mut OpenClMethod,
    step: &Step,
    expression: &Expression,
    float: SampleType,
    device: &DeviceInfo,
) {
    method.name = step.pointwise_name();
    let further = (1..step.inputs.len()).map(|it| format!("global const uchar *input{it}, "));
    method.source.define("FURTHER_INPUTS", further.collect::<String>());
    method.source.flag("SUBTRACTS", step.exact() == Some(Exact::Subtraction));
    if step.exact().is_none() {
        // Numbers go in the table, so that the same program serves other levels.
        let length = |term: &Term| if let Term::ByVolume(it) = term { it.len() } else { 1 };
        let period = expression.terms.iter().map(length).fold(1, usize::max);
        let numbers = (0..period).flat_map(|volume| {
            expression.terms.iter().map(move |it| it.constant(volume).unwrap_or(0.0))
        });
        method.source.work = float;
        method.source.uses_f64 |= step.input == SampleType::F64;
        method.push_numbers("NUMBERS_AT", &Vec::from_iter(numbers));
        method.source.define("PERIOD", period);
        method.source.define("VOLUME_AT", VOLUME_AT);
        method.source.define("TERM_COUNT", expression.terms.len());
        method.source.define("TERMS", printed(step, expression));
    }
    method.source.include(include_str!("../../../../kernels/pointwise.cl"));
    let cost = 20 + 10 * expression.terms.len();
    method.launches.push(Launch::plain("pointwise", device, [1; 3], [0; 3], cost));
}

/// Prints a statement for each term, and a last one that sets `result`.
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
