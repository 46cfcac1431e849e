//! The statistics of each channel of an input.

use serde_json::{Map, Value, json};

use super::{
    distribution::{Distribution, is_narrow},
    noise::{self, Estimate, Lattice},
    tally::Tally,
};
use crate::{
    error::Result,
    graph::level::Level,
    job::{
        Input,
        chain::{Chain, Target, sources},
        overwrites,
        passes::{Context, Part, Passes},
        region,
        request::Request,
    },
    spec::json::number,
    stream::{Runner, record::Observer},
    volume::{Region, Sink, extent_of},
};

pub const PERCENTILES: [f64; 5] = [0.1, 1.0, 50.0, 99.0, 99.9];

/// Of the finite real-world values of one channel. What cannot be known is NaN.
pub struct Statistics {
    pub channel: usize,
    pub count: u64,
    pub nan: u64,
    /// With their names: min, max, mean, std, otsu and noise.
    pub measures: [(&'static str, f64); 6],
    pub percentiles: [f64; 5],
    /// The centre and count of each of Otsu's bins.
    pub histogram: Vec<(f64, u64)>,
}

impl Statistics {
    pub fn to_json(&self) -> Value {
        let known = |value: f64| if value.is_finite() { number(value) } else { Value::Null };
        let mut fields = json!({ "channel": self.channel, "count": self.count, "nan": self.nan });
        self.measures.iter().for_each(|&(name, value)| fields[name] = known(value));
        let percentiles = PERCENTILES.iter().zip(self.percentiles);
        fields["percentiles"] =
            Map::from_iter(percentiles.map(|(at, it)| (at.to_string(), known(it)))).into();
        fields
    }
}

/// An input that is ready to be measured. Of the request's filter, only the mask counts.
pub fn measure(
    request: &Request,
    input: Input,
    runner: &Runner,
    observer: &dyn Observer,
) -> Result<(Vec<Statistics>, Vec<String>)> {
    let name = input.name("the input");
    let mut notes: Vec<_> = input.notes().iter().map(|note| format!("{name}: {note}")).collect();
    let mut chain = Chain::bind(&request.filter, &request.options, input, Target::Measured)?;
    notes.append(&mut chain.notes);
    overwrites::check_side_files(request, &chain.inputs)?;
    let region = region::selected(&chain.options, chain.header().extent(), chain.grid())?;
    let channels = chain.selection.by_channel(chain.header());
    let (value, own) = (chain.graph.result, chain.sample);
    let (sample, inputs) = (chain.graph.shapes[value].sample, chain.inputs.len());
    let context = Context::new(&chain.graph, &chain.volumes, runner);
    let mut passes = Passes::new(context, sources(&mut chain.inputs), observer);
    if channels.len() == 1 && is_narrow(own) {
        passes.last_reads.extend(0..inputs);
    }
    let levels: Vec<_> =
        PERCENTILES.map(Level::Percentile).into_iter().chain([Level::Otsu]).collect();
    let mut all = Vec::new();
    for (&channel, volumes) in chain.selection.channels.iter().zip(channels) {
        let part = Part { value, volumes, region: region.clone() };
        let mut lattice = Lattice::new(extent_of(&region), sample);
        let found = Distribution::measure([own, sample], (&levels, true), |question| {
            let mut tally = Tally::new(question, sample);
            let lattice = (question.known_digits == 0).then_some(&mut lattice);
            passes.compute(&part, &mut Both { tally: &mut tally, lattice })?;
            Ok(tally.answer())
        })?;
        let Distribution { moments, nans, levels, histogram } = found;
        let [min, max] = moments.range.unwrap_or([f64::NAN; 2]);
        let mean = if moments.count > 0 { moments.mean } else { f64::NAN };
        let std = (moments.squares / moments.count as f64).sqrt();
        all.push(Statistics {
            channel,
            count: moments.count,
            nan: nans,
            measures: [
                ("min", min),
                ("max", max),
                ("mean", mean),
                ("std", std),
                ("otsu", levels[PERCENTILES.len()]),
                ("noise", noise::typical(lattice.estimates().into_iter().map(Estimate::number))),
            ],
            percentiles: std::array::from_fn(|index| levels[index]),
            histogram: coarsened(&histogram),
        });
    }
    passes.finish()?;
    Ok((all, notes))
}

/// At most 256 bins, each of the same whole number of the given ones.
fn coarsened(histogram: &[(f64, u64)]) -> Vec<(f64, u64)> {
    let bins = histogram.chunks(histogram.len().div_ceil(256).max(1));
    bins.map(|bin| (bin[bin.len() / 2].0, bin.iter().map(|it| it.1).sum())).collect()
}

struct Both<'a, 'b> {
    tally: &'a mut Tally<'b>,
    lattice: Option<&'a mut Lattice>,
}

impl Sink for Both<'_, '_> {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.lattice.iter_mut().for_each(|lattice| lattice.take(volume, region, voxels));
        self.tally.write(volume, region, voxels)
    }
}
