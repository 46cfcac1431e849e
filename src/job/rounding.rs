//! Notices an input whose values are too close together for an integer output.

use std::sync::{Arc, OnceLock};

use super::chain::Chain;
use crate::{
    error::Result,
    spec::volumes::Reading,
    volume::{Effect, ReadPlan, Region, SampleType, Source},
};

/// Values from -1 to 1 round to this many integers.
const FEW_LEVELS: f64 = 3.0;

/// Holds a note once the input has been read, if there is cause.
pub type LateNote = Arc<OnceLock<String>>;

/// Watches the input if the chain rounds its fractions away.
pub fn watch(chain: &mut Chain) -> LateNote {
    let (reading, note) = (Reading::of(chain.header()), LateNote::default());
    let may_have_fractions = reading.sample.is_float() || reading.scale.is_some();
    let rounds = !chain.sample.is_float() && chain.graph.output_scale.is_none();
    // A kernel with a gain takes the values out of the input's range.
    if !may_have_fractions || !rounds || chain.facts.effect == Effect::Scales {
        return note;
    }
    let mut input = chain.inputs.remove(0);
    let source = RangeWatcher {
        source: input.source,
        reading,
        output: chain.sample,
        least: f64::INFINITY,
        greatest: f64::NEG_INFINITY,
        has_fractions: false,
        note: note.clone(),
    };
    input.source = Box::new(source);
    chain.inputs.insert(0, input);
    note
}

struct RangeWatcher<'a> {
    source: Box<dyn Source + 'a>,
    reading: Reading,
    output: SampleType,
    least: f64,
    greatest: f64,
    has_fractions: bool,
    note: LateNote,
}

impl RangeWatcher<'_> {
    fn is_narrow(&self) -> bool {
        self.greatest.round() - self.least.round() < FEW_LEVELS
    }
}

impl Source for RangeWatcher<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)?;
        let (reading, bytes) = (self.reading, self.reading.sample.bytes());
        for samples in into.chunks(4096 * bytes) {
            // Ordinary data settles it within its first voxels.
            if !self.is_narrow() {
                break;
            }
            let values = (0..samples.len() / bytes).map(|index| reading.value(samples, index));
            for value in values.filter(|value| value.is_finite()) {
                (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
                // A stored scale turns whole numbers into nearly whole ones.
                self.has_fractions = self.has_fractions
                    || (value - value.round()).abs() > 1e-6 * value.round().abs();
            }
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        self.source.prepare(plan);
    }

    fn finish(&mut self) -> Result<()> {
        if self.has_fractions && self.is_narrow() {
            let sample = self.output;
            self.note.get_or_init(|| {
                format!(
                    "its values are so close together that they round to {FEW_LEVELS} levels of \
                     {sample} or fewer; keep a float type, or spread them over the range with \
                     rescale --type {sample}"
                )
            });
        }
        self.source.finish()
    }
}
