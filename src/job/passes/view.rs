//! An input or a temporary volume, as one run reads it.

use crate::{
    error::Result,
    job::chain::Chain,
    message::{JobOption, Message, message},
    ops::volumes::Reading,
    volume::{Effect, ReadPlan, Region, SampleType, Source},
};

pub struct View<'a> {
    pub source: &'a mut dyn Source,
    /// The job's number for each volume of the run. Without a list, the numbers are the same.
    pub volumes: Option<&'a [usize]>,
    /// The region that later runs may read.
    pub read_again: Option<Region>,
    pub rounding: Option<&'a mut RoundingCheck>,
}

impl Source for View<'_> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        let voxels = self.source.in_memory(self.volumes.map_or(volume, |volumes| volumes[volume]));
        voxels.filter(|_| self.rounding.is_none())
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(self.volumes.map_or(volume, |volumes| volumes[volume]), region, into)?;
        self.rounding.iter_mut().for_each(|check| check.take(into));
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let mut plan = plan.clone();
        if let Some(volumes) = self.volumes {
            plan.is_in_order &= volumes.is_sorted();
            plan.volumes = Some(volumes.to_vec());
        }
        if let Some(region) = self.read_again.clone() {
            (plan.region, plan.volumes, plan.is_in_order) = (region, None, false);
        }
        self.source.prepare(&plan);
    }
}

/// Notices an input whose values are too close together for an integer output.
pub struct RoundingCheck {
    reading: Reading,
    output: SampleType,
    /// The least and the greatest value so far.
    range: [f64; 2],
    has_fractions: bool,
}

impl RoundingCheck {
    /// Returns a check if the chain rounds fractions of its input away.
    pub fn of(chain: &Chain) -> Option<Self> {
        let (reading, output) = (Reading::of(chain.header()), chain.sample);
        let may_have_fractions = reading.sample.is_float() || reading.scale.is_some();
        let rounds = !output.is_float() && chain.graph.output_scale.is_none();
        let range = [f64::INFINITY, f64::NEG_INFINITY];
        // A kernel with a gain takes the values out of the input's range.
        let is_needed = may_have_fractions && rounds && chain.facts.effect != Effect::Scales;
        is_needed.then_some(Self { reading, output, range, has_fractions: false })
    }

    /// Whether the values so far round to three integers or fewer, as those from -1 to 1 do.
    fn is_narrow(&self) -> bool {
        self.range[1].round() - self.range[0].round() < 3.0
    }

    fn take(&mut self, voxels: &[u8]) {
        let reading = self.reading;
        for samples in voxels.chunks(4096 * reading.sample.bytes()) {
            // Ordinary data has a wide range within its first voxels.
            if !self.is_narrow() {
                break;
            }
            let values =
                (0..samples.len() / reading.sample.bytes()).map(|at| reading.value(samples, at));
            for value in values.filter(|value| value.is_finite()) {
                self.range = [self.range[0].min(value), self.range[1].max(value)];
                // A stored scale turns whole numbers into nearly whole ones.
                self.has_fractions = self.has_fractions
                    || (value - value.round()).abs() > 1e-6 * value.round().abs();
            }
        }
    }

    pub fn note(&self) -> Option<Message> {
        let sample = self.output;
        (self.has_fractions && self.is_narrow()).then(|| {
            message!(
                "its values are so close together that they round to 3 levels of {sample} or \
                 fewer; keep a float type, or spread them over the range with rescale ",
                JobOption::Type.set_to(sample)
            )
        })
    }
}
