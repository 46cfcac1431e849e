//! The table that describes each object of a chain's result.

mod earlier;
mod file;
mod shape;

use std::fmt;

pub use file::{JobName, TableFile, csv_line, first_cells};
use shape::Ruler;

use super::{chain::Chain, request::Request};
use crate::{
    error::{Error, Result},
    global::objects::{Rows, Sums, Tally},
    graph::{
        compile::INPUT,
        objects::{Grouping, Neighbours, ObjectOp},
        whole::Node,
    },
    message::{JobOption, usage},
    spec::Metric,
    volume::{Affine, Extent, Number, Region, SampleType, Scale, Values, X, Y, Z},
};

/// The columns of every table. Three more follow for each named value.
const COLUMNS: [&str; 25] = [
    "channel",
    "time",
    "label",
    "voxels",
    "volume",
    "unit",
    "x",
    "y",
    "z",
    "world_x",
    "world_y",
    "world_z",
    "x0",
    "x1",
    "y0",
    "y1",
    "z0",
    "z1",
    "touches_border",
    "diameter",
    "major",
    "middle",
    "minor",
    "surface",
    "sphericity",
];

/// A row for each object, with its size, place and shape, and the values within it.
pub struct Table {
    /// The channel and the time point of each volume, and its objects.
    places: Vec<[usize; 2]>,
    rows: Vec<Rows>,
    label: SampleType,
    extent: Extent,
    world: Affine,
    ruler: Ruler,
    /// The named values. One that lies on another grid has no scale, and its cells are empty.
    named: Vec<(String, Option<Scale>)>,
}

/// One column of a [`Table`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Column {
    /// Counts, labels and indices.
    Integers(Vec<i128>),
    /// Measures. One that is not known is NaN.
    Floats(Vec<f64>),
    /// Words, such as the unit.
    Words(Vec<&'static str>),
}

#[derive(Clone, Copy)]
enum Cell {
    Number(Number),
    Word(&'static str),
}

impl Table {
    /// Adds the measuring of the objects that reach into `region` to a chain. The table has no rows
    /// until [`fill`](Self::fill) is called.
    pub(super) fn prepare(
        chain: &mut Chain,
        request: &Request,
        region: &Region,
        is_table_only: bool,
    ) -> Result<Self> {
        if chain.facts.values == Values::Intensity {
            return Err(usage!(
                "a table describes a mask or labels, but the result holds intensities; end the chain \
                 with threshold, label or split, or say what the input holds with ",
                JobOption::Values.set_to("mask"),
                " or ",
                JobOption::Values.set_to("labels")
            ));
        }
        let (metric, grid, header) = (Metric::of(&chain.facts)?, chain.grid(), chain.header());
        // A spacing that the user gave has no part in the file's origin and direction.
        let is_files = request.filter.given_spacing()?.is_none();
        let world =
            header.affine().filter(|_| is_files).map(|it| it.on(&grid)).unwrap_or_else(|| {
                let origin = header
                    .origin()
                    .filter(|_| is_files && metric.unit.is_some())
                    .unwrap_or_default();
                // A flat image is measured without its step along z, but still has a place there.
                let spacing = chain.facts.spacing.zip(metric.unit);
                let own = |axis| spacing.and_then(|(it, unit)| it.step_in(axis, unit));
                let shift = |axis: usize| (grid.edge(axis, 0.5) - 0.5) / grid.scale[axis];
                let steps = [X, Y, Z].map(|axis| {
                    [X, Y, Z].map(|it| if it == axis { metric.steps[axis] } else { 0.0 })
                });
                let origin =
                    [X, Y, Z].map(|it| origin[it] + own(it).map_or(0.0, |step| shift(it) * step));
                Affine { steps, origin, unit: metric.unit }
            });
        let mut times = vec![0; header.volumes()];
        for series in &chain.volumes.time_series {
            series
                .iter()
                .zip(chain.selection.times.clone())
                .for_each(|(&volume, time)| times[volume] = time);
        }
        let mut volumes = chain.selection.volumes.clone();
        volumes.sort_unstable();
        let places = volumes.iter().map(|&it| [header.channel_of(it), times[it]]).collect();

        let (unscaled, input_scale) = (Scale { slope: 1.0, intercept: 0.0 }, header.scale);
        let (graph, has_labels) = (&mut chain.graph, chain.facts.values == Values::Labels);
        let neighbours = match graph.counted.map(|it| &graph.nodes[it]) {
            // Each peak is an object, even if it touches another.
            Some(Node::Objects(ObjectOp::Peaks(_), _)) => Neighbours::across(0),
            _ => request.filter.neighbours(),
        };
        let mut grouping = Grouping { has_labels, neighbours };
        let mut inputs = vec![match graph.nodes[graph.result] {
            // The objects of a mask get the same numbers, without any labels being painted.
            Node::Objects(ObjectOp::Label(own), ref mask) if is_table_only && !own.has_labels => {
                grouping = own;
                mask[0]
            }
            _ if has_labels => graph.result,
            _ => graph.as_mask(graph.result),
        }];
        let mut named = Vec::new();
        for (name, own_grid) in &chain.named {
            let (value, scale) =
                if name == INPUT { (0, input_scale) } else { (graph.named[name], None) };
            let has_other_times =
                graph.shapes[value].has_time && !graph.shapes[graph.result].has_time;
            let fits = crate::spec::names::serves(Some(*own_grid), Some(grid)) && !has_other_times;
            inputs.extend(fits.then_some(value));
            // The files of a batch share one set of columns.
            named.extend(
                (fits || request.is_batch)
                    .then(|| (name.clone(), fits.then(|| scale.unwrap_or(unscaled)))),
            );
        }
        graph.table = Some(graph.add_objects(
            ObjectOp::Measure(grouping, region.clone()),
            inputs,
            SampleType::U8,
        ));
        Ok(Self {
            places,
            rows: Vec::new(),
            label: if grouping.has_labels { chain.sample } else { SampleType::U64 },
            extent: grid.extent,
            world,
            ruler: Ruler::new(metric),
            named,
        })
    }

    pub(super) fn fill(self, rows: Vec<Rows>) -> Self {
        Self { rows, ..self }
    }

    /// How many objects it describes.
    pub fn objects(&self) -> u64 {
        self.rows.iter().map(|rows| rows.count() as u64).sum()
    }

    /// The columns with their names, as `volfilter --table` writes them.
    ///
    /// # Errors
    /// It fails if the rows lie in a scratch file that cannot be read.
    pub fn columns(&self) -> Result<Vec<(String, Column)>> {
        let mut cells = Vec::new();
        let tallies = vec![Tally::EMPTY; self.named.len()];
        self.describe([0; 2], &bytemuck::Zeroable::zeroed(), &tallies, &mut cells);
        let mut columns = Vec::from_iter(cells.iter().map(|cell| match cell {
            Cell::Number(Number::Integer(_)) => Column::Integers(Vec::new()),
            Cell::Number(Number::Float(_)) => Column::Floats(Vec::new()),
            Cell::Word(_) => Column::Words(Vec::new()),
        }));
        let filled = self.for_each_row(|cells| {
            for pair in columns.iter_mut().zip(cells) {
                match pair {
                    (Column::Integers(all), Cell::Number(Number::Integer(it))) => all.push(*it),
                    (Column::Floats(all), Cell::Number(Number::Float(it))) => all.push(*it),
                    (Column::Words(all), Cell::Word(it)) => all.push(it),
                    _ => unreachable!("a column has one kind of cells"),
                }
            }
            Ok(())
        });
        filled.map(|()| self.names().zip(columns).collect()).map_err(Error::worded)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let named = self
            .named
            .iter()
            .flat_map(|(name, _)| ["mean", "min", "max"].map(|it| format!("{name}_{it}")));
        COLUMNS.into_iter().map(String::from).chain(named)
    }

    fn for_each_row(&self, mut visit: impl FnMut(&[Cell]) -> Result<()>) -> Result<()> {
        let mut cells = Vec::new();
        self.places.iter().zip(&self.rows).try_for_each(|(&place, rows)| {
            rows.for_each(|sums, tallies| {
                cells.clear();
                self.describe(place, sums, tallies, &mut cells);
                visit(&cells)
            })
        })
    }

    /// Appends the cells of one object, in the order of the names.
    fn describe(&self, place: [usize; 2], sums: &Sums, tallies: &[Tally], cells: &mut Vec<Cell>) {
        let whole = |it: u64| Cell::Number(Number::Integer(it.into()));
        let float = |it: f64| Cell::Number(Number::Float(it));
        let (voxels, metric) = (sums.pairs[0], self.ruler.metric);
        cells.extend(place.map(|it| whole(it as u64)));
        cells.extend([Cell::Number(self.label.decode(sums.label)), whole(voxels)]);
        cells.extend([float(metric.volume(voxels)), Cell::Word(metric.symbol())]);
        let centroid = sums.first.map(|sum| sum as f64 / voxels as f64);
        cells.extend(centroid.into_iter().chain(self.world.centre(centroid)).map(float));
        cells.extend(
            [X, Y, Z]
                .into_iter()
                .flat_map(|it| [sums.starts[it], sums.ends[it]])
                .map(|it| whole(it.into())),
        );
        let touches =
            |axis: usize| sums.starts[axis] == 0 || sums.ends[axis] as usize == self.extent[axis];
        cells.push(whole((touches(X) || touches(Y) || touches(Z) && !metric.is_flat).into()));
        cells.extend(self.ruler.measures(sums).map(float));
        let mut tallies = tallies.iter();
        for (_, scale) in &self.named {
            let known =
                scale.and_then(|scale| Some((scale, tallies.next().filter(|it| it.count > 0.0)?)));
            cells.extend(
                known
                    .map_or([f64::NAN; 3], |(Scale { slope, intercept }, tally)| {
                        let [mean, a, b] = [tally.sum / tally.count, tally.least, tally.greatest]
                            .map(|it| it * slope + intercept);
                        [mean, a.min(b), a.max(b)]
                    })
                    .map(float),
            );
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table of {} objects", self.objects())
    }
}
