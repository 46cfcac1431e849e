//! Specialises kernel files for a step, by definitions that go in front of them.

use std::fmt::{Display, Write};

use crate::{
    backend::opencl::control,
    graph::{
        border::Border,
        step::{Exact, Step, Work},
    },
    volume::{Number, SampleType},
};

#[derive(Clone)]
pub struct KernelSource {
    definitions: String,
    files: String,
    /// The float type that the step computes in, if it does.
    real: Option<SampleType>,
    /// The type of the scratch buffers, and of the numbers in the table.
    pub work: SampleType,
    pub uses_f64: bool,
}

pub fn type_name(sample: SampleType) -> &'static str {
    use SampleType::*;
    match sample {
        U8 => "uchar",
        I8 => "char",
        U16 => "ushort",
        I16 => "short",
        U32 => "uint",
        I32 => "int",
        U64 => "ulong",
        I64 => "long",
        F32 => "float",
        F64 => "double",
    }
}

/// The unsigned type that holds a sample's bits.
pub fn bits_type(sample: SampleType) -> SampleType {
    [SampleType::U8, SampleType::U16, SampleType::U32, SampleType::U64]
        [sample.bytes().ilog2() as usize]
}

impl KernelSource {
    /// Starts with the definitions and the files that every kernel needs.
    pub fn new(step: &Step, reads_image: bool) -> Self {
        let (input, output) = (step.input, step.output);
        let real = match (&step.work, step.exact()) {
            (Work::Select(it), _) if it.outliers.is_some() || it.averages_middle() => {
                output.is_float().then_some(output)
            }
            (Work::Sum { .. } | Work::Adaptive(_), _) => Some(input.working_float()),
            (Work::Pointwise { float, .. }, None) => Some(*float),
            (Work::Pointwise { .. }, Some(Exact::Subtraction)) => input.is_float().then_some(input),
            _ => None,
        };
        let real = real.or((input != output && input.is_float()).then_some(input));
        let uses_f64 =
            real == Some(SampleType::F64) || (input != output && output == SampleType::F64);
        let (definitions, files) = Default::default();
        let mut source = Self { definitions, files, real, work: SampleType::U32, uses_f64 };
        for (side, sample) in [("IN", input), ("OUT", output)] {
            source.define(format!("{side}_TYPE"), type_name(sample));
            source.define(format!("{side}_BITS"), type_name(bits_type(sample)));
            source.define(format!("{side}_WIDTH"), sample.bits());
            source.flag(format!("{side}_IS_FLOAT"), sample.is_float());
            source.flag(format!("{side}_IS_SIGNED"), sample.is_signed_integer());
            let nan = if sample.is_float() { sample.nan_bits() } else { 0 };
            source.raw(format!("{side}_NAN"), sample, nan);
        }
        if let Some((least, greatest)) = output.integer_range() {
            source.define("OUT_LEAST", format!("{least}.0f"));
            source.define("OUT_BEYOND", format!("{}.0f", greatest + 1));
            source.raw("OUT_LEAST_RAW", output, output.encode(Number::Integer(least)).0);
            source.raw("OUT_GREATEST_RAW", output, output.encode(Number::Integer(greatest)).0);
        }
        source.flag("KEEPS_TYPE", input == output);
        source.flag("READS_IMAGE", reads_image);
        source.flag("MASKED", step.masked());
        source.flag("SHRINKS", step.border == Border::Shrink);
        source.flag("FILLS", step.border == Border::Constant);
        source.raw("FILL_RAW", input, step.raw_fill());
        source.flag("OMITS_NAN", step.omits_nan());
        source.flag("PROPAGATES_NAN", step.propagates_nan());
        source.flag("REFUSES_NAN", step.refuses_nan());
        source.per_axis("SIZE", step.size);
        source.per_axis("CENTRE", step.centre);
        source.define("COUNTER_COPIES", control::COUNTER_COPIES);
        source.define("COUNTER_STRIDE", control::COUNTER_STRIDE);
        source.define("COUNT_CHANGED", control::COUNT_CHANGED);
        source.define("COUNT_CLIPPED", control::COUNT_CLIPPED);
        source.define("COUNT_REFUSED_NANS", control::COUNT_REFUSED_NANS);
        source.include(include_str!("../../../../kernels/samples.cl"));
        source.include(include_str!("../../../../kernels/block.cl"));
        source
    }

    pub fn define(&mut self, name: impl Display, value: impl Display) {
        writeln!(self.definitions, "#define {name} {value}").expect("a string takes any text");
    }

    pub fn flag(&mut self, name: impl Display, value: bool) {
        self.define(name, u8::from(value));
    }

    pub fn raw(&mut self, name: impl Display, sample: SampleType, raw: u64) {
        self.define(name, format!("{raw:#x}{}", if sample.bytes() == 8 { "ul" } else { "u" }));
    }

    pub fn per_axis(&mut self, name: &str, values: [usize; 3]) {
        for (axis, value) in ["X", "Y", "Z"].into_iter().zip(values) {
            self.define(format!("{name}_{axis}"), value);
        }
    }

    pub fn include(&mut self, file: &str) {
        self.files.push_str(file);
    }

    /// The whole text of the program.
    pub fn text(&self) -> String {
        let mut whole = self.clone();
        whole.define("WORK", type_name(self.work));
        whole.define("WORK_BITS", type_name(bits_type(self.work)));
        whole.flag("HAS_REAL", self.real.is_some());
        whole.define("REAL", self.real.map_or("", type_name));
        whole.define("REAL_WIDTH", self.real.map_or(0, SampleType::bits));
        whole.flag("USES_F64", self.uses_f64);
        whole.definitions + &self.files
    }
}
