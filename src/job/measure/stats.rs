//! The statistics of each channel of an input.

use serde_json::Value;

use crate::{
    error::Result,
    global::{
        levels::{Distribution, Tally, is_narrow},
        noise::{self, Estimate, Lattice},
    },
    graph::level::Level,
    job::{
        Input,
        chain::{Chain, Target, sources},
        overwrites,
        passes::{Context, Part, Passes},
        region,
        request::Request,
    },
    message::Message,
    spec::json::number,
    stream::{Runner, record::Observer},
    volume::{Region, Sink, extent_of},
};

const PERCENTILES: [f64; 5] = [0.1, 1.0, 50.0, 99.0, 99.9];

/// The statistics of the finite real-world values of one channel. A number that cannot be known is
/// NaN.
pub struct Statistics {
    /// The channel, and how many of its voxels are finite, NaN, and finite but not 0.
    pub counts: [(&'static str, u64); 4],
    /// The min, max, mean, std, sum, otsu and noise, each with its name.
    pub measures: [(&'static str, f64); 7],
    /// Each percentage, with its value.
    pub percentiles: [(f64, f64); 5],
    /// The centre and count of each of Otsu's bins.
    pub histogram: Vec<(f64, u64)>,
}

impl Statistics {
    pub fn to_json(&self) -> Value {
        let percentiles = self.percentiles.map(|(at, it)| (at.to_string(), known(it)));
        Value::from_iter(
            self.fields().chain([("percentiles".into(), Value::from_iter(percentiles))]),
        )
    }

    /// The cells of a row in a table, with the names of their columns.
    pub fn cells(&self) -> impl Iterator<Item = (String, Value)> {
        self.fields().chain(self.percentiles.map(|(at, it)| (format!("p{at}"), known(it))))
    }

    fn fields(&self) -> impl Iterator<Item = (String, Value)> {
        let counts = self.counts.map(|(name, count)| (name.into(), count.into()));
        counts.into_iter().chain(self.measures.map(|(name, value)| (name.into(), known(value))))
    }
}

fn known(value: f64) -> Value {
    if value.is_finite() { number(value) } else { Value::Null }
}

/// Measures each chosen channel of an input. Of the request's filter, only the mask is used.
pub fn measure(
    request: &Request,
    input: Input,
    runner: &Runner,
    observer: &dyn Observer,
) -> Result<(Vec<Statistics>, Vec<Message>)> {
    let name = input.name("the input");
    let mut notes: Vec<_> = input.messages().iter().map(|note| note.clone().about(&name)).collect();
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
    let mut asked = vec![Level::Min, Level::Max, Level::Otsu, Level::Mean];
    asked.extend(PERCENTILES.map(Level::Percentile));
    let mut all = Vec::new();
    for (&channel, volumes) in chain.selection.channels.iter().zip(channels) {
        let part = Part { value, volumes, region: region.clone() };
        let mut lattice = Lattice::new(extent_of(&region), sample);
        let mut first_pass = Some(&mut lattice);
        let found = Distribution::measure(own, sample, &asked, |tally| {
            passes.compute(&part, &mut TallyAndLattice(tally, first_pass.take()))
        })?;
        let Distribution { count, nans, zeros, sum, mean, deviation, levels, histogram } = found;
        let [min, max, otsu, _, percentiles @ ..] =
            <[f64; 9]>::try_from(levels).expect("each level has a value");
        let noise = noise::typical(lattice.estimates().into_iter().map(Estimate::number));
        let measures = [
            ("min", min),
            ("max", max),
            ("mean", mean),
            ("std", deviation),
            ("sum", sum),
            ("otsu", otsu),
            ("noise", noise),
        ];
        all.push(Statistics {
            counts: [
                ("channel", channel as u64),
                ("count", count),
                ("nan", nans),
                ("nonzero", count - zeros),
            ],
            measures,
            percentiles: std::array::from_fn(|index| (PERCENTILES[index], percentiles[index])),
            histogram: coarsened(&histogram),
        });
    }
    passes.finish()?;
    Ok((all, notes))
}

/// Joins neighbouring bins in equal groups, so that at most 256 remain.
fn coarsened(histogram: &[(f64, u64)]) -> Vec<(f64, u64)> {
    let bins = histogram.chunks(histogram.len().div_ceil(256).max(1));
    bins.map(|bin| (bin[bin.len() / 2].0, bin.iter().map(|it| it.1).sum())).collect()
}

struct TallyAndLattice<'a, 'b>(&'a mut Tally<'b>, Option<&'a mut Lattice>);

impl Sink for TallyAndLattice<'_, '_> {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.1.iter_mut().for_each(|lattice| lattice.take(volume, region, voxels));
        self.0.write(volume, region, voxels)
    }
}
