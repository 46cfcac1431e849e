//! Measures a chain's levels and noise over several inputs together, and puts in the numbers.

use super::{
    chain::{Chain, Target, sources},
    input_output::Input,
    measure::levels,
    notes,
    options::Options,
    overwrites,
    passes::{Context, Passes},
    request::Request,
};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{Location, files_named},
    global::noise,
    graph::{measurement::Purpose, whole::Graph},
    message::{JobOption, Message, message, usage},
    spec::Filter,
    stream::{Runner, record::Observer},
    text::counted,
};

/// Returns the filter with a number for each level and channel, and the notes on those numbers.
/// Only one input is open at a time.
pub fn freeze(
    request: &Request,
    inputs: &[Location],
    runner: &Runner,
    observer: &dyn Observer,
) -> Result<(Filter, Vec<Message>)> {
    // A spec has a number for each channel, whichever of them a later job chooses.
    let options = Options { channels: None, ..request.options.clone() };
    let target = Target::Written { sample: request.filter.output_type, holds_scale: false };
    let bind = |from: &Location| {
        if from.path().is_none_or(overwrites::is_stream) {
            return Err(usage!(JobOption::Freeze, " reads each input several times; name files"));
        }
        let input = Input::at(from, &options)?;
        let of_input = input.blame();
        let chain = Chain::bind(&request.filter, &options, input, target)?;
        notes::check_axes(&chain, false).map_err(of_input)?;
        Ok(chain)
    };
    // The first pass goes on without the inputs that fail, so that one error names them all.
    let (mut unreadable, mut opened) = (Unreadable::default(), Vec::new());
    for from in inputs {
        opened.extend(unreadable.take(from, bind(from))?.map(|_| from));
    }
    let inputs = opened;
    let Some(&first) = inputs.first() else {
        return unreadable.check().and(Err(usage!(JobOption::Freeze, " needs an INPUT")));
    };
    let kind = |chain: &Chain| {
        let header = chain.header();
        format!("{} of {}", counted(header.channels() as u64, "channel"), header.sample)
    };
    let (expected, graph, volumes) = bind(first).map(|it| (kind(&it), it.graph, it.volumes))?;
    if graph.measurements.is_empty() {
        return Err(usage!(
            "the chain measures no level and no noise, so there is nothing to freeze"
        ));
    }
    let types = |graph: &Graph| Vec::from_iter(graph.measurements.iter().map(|it| it.sample));
    let mut voxels = 0;
    for &from in &inputs {
        let chain = bind(from)?;
        overwrites::check_side_files(request, &chain.inputs)?;
        if chain.volumes.channels != volumes.channels || types(&chain.graph) != types(&graph) {
            let [own, first] = [from, first].map(|it| it.name("standard input"));
            let kind = kind(&chain);
            return Err(usage!(
                "{own} has {kind} and {first} has {expected}, so they cannot be measured together; \
                 inputs must agree in their channels, their type and whether they have a scale"
            ));
        }
        let context = Context::new(&chain.graph, &chain.volumes, runner);
        for measurement in &chain.graph.measurements {
            for &channel in &volumes.channels {
                let passes =
                    levels::passes(measurement, chain.graph.shapes[measurement.of].sample, channel);
                voxels += passes as u64 * context.channel(measurement.of, channel).voxels();
            }
        }
    }
    observer.started(voxels);

    let (mut frozen, mut notes): (Vec<(_, Vec<[f64; 2]>)>, _) = (Vec::new(), Vec::new());
    for (index, measurement) in graph.measurements.iter().enumerate() {
        let sample = graph.shapes[measurement.of].sample;
        let mut for_each = |channel, visit: &mut levels::Visit| {
            let mut read = |from| {
                let mut chain = bind(from)?;
                let context = Context::new(&chain.graph, &chain.volumes, runner);
                let part = context.channel(chain.graph.measurements[index].of, channel);
                let mut passes = Passes::new(context, sources(&mut chain.inputs), observer);
                for (earlier, (_, levels)) in frozen.iter().enumerate() {
                    passes.set_found(earlier, &Vec::from_iter(levels.iter().map(|it| vec![*it])));
                }
                passes.lead_up_to(&part, part.voxels())?;
                passes.last_reads.clear();
                visit(&mut passes, &part)?;
                passes.finish()
            };
            inputs.iter().try_for_each(|from| unreadable.take(from, read(from)).map(drop))?;
            unreadable.check()
        };
        let found = levels::measure(measurement, sample, &volumes.channels, &mut for_each)?;
        let typical =
            |all: &Vec<[f64; 2]>| [0, 1].map(|side| noise::typical(all.iter().map(|it| it[side])));
        let mut levels = Vec::from_iter(
            found.levels.iter().map(|all| if all.len() == 1 { all[0] } else { typical(all) }),
        );
        if let Some(channel) = levels.iter().position(|both| both.iter().all(|it| it.is_nan())) {
            let (number, filter) = measurement.stage;
            return Err(Error::data(format!(
                "stage {number} ({filter}) finds no finite voxel in channel {channel} of any input"
            )));
        }
        if measurement.purpose == Purpose::Contrast {
            // A blank channel has no contrast, and gives 0 with that of any other.
            let greatest = levels.iter().fold(0.0, |most, it| it[0].max(most));
            levels.iter_mut().filter(|it| it[0] == 0.0).for_each(|it| it[0] = greatest);
        }
        frozen.push((measurement, levels));
        notes.extend(found.notes);
    }
    unreadable.check()?;
    let frozen = request.filter.frozen(&frozen);
    match Chain::bind(&frozen, &options, Input::at(first, &options)?, target) {
        Err(error) if error.kind() == ErrorKind::Usage => {
            let found = notes.into_iter().reduce(|all, note| message!(all, "; ", note));
            let refused = message!(", so the frozen spec would be refused: ", error.cause());
            Err(Error::data(message!(found.unwrap_or_default(), refused)))
        }
        bound => bound.map(|_| (frozen, notes)),
    }
}

/// The errors of the inputs that could not be read.
#[derive(Default)]
struct Unreadable(Vec<Message>);

impl Unreadable {
    /// Keeps an error that is about this input's own files, and returns any other.
    fn take<T>(&mut self, input: &Location, result: Result<T>) -> Result<Option<T>> {
        let Err(error) = &result else { return result.map(Some) };
        let own = input.path().map(files_named).unwrap_or_default();
        match error.kind() {
            ErrorKind::File(path) if own.iter().any(|it| path.starts_with(it)) => {
                self.0.push(error.message());
                Ok(None)
            }
            _ => result.map(Some),
        }
    }

    fn check(&self) -> Result<()> {
        let Some(errors) = self.0.iter().cloned().reduce(|all, next| message!(all, "; ", next))
        else {
            return Ok(());
        };
        let (inputs, them) =
            (counted(self.0.len() as u64, "input"), if self.0.len() == 1 { "it" } else { "them" });
        let advice = format!("; move {them} away or leave {them} out: ");
        Err(Error::data(message!("nothing is frozen, as {inputs} cannot be read", advice, errors)))
    }
}
