//! A filter with its options, and the other files that a command names.

use std::path::PathBuf;

use super::{batch::Include, options::Options, shard::Shard};
use crate::{format::OutputChoice, spec::Filter};

/// What is asked of every input.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub filter: Filter,
    pub options: Options,
    pub shard: Option<Shard>,
    pub skip_existing: bool,
    /// The job describes the objects of its result in a table.
    pub table: bool,
    pub preview: bool,
    /// The voxel of the input through which the preview's sections go.
    pub preview_at: Option<[usize; 3]>,
    /// The side of the preview's panels in pixels, if it does not follow the volume's size.
    pub preview_side: Option<usize>,
    /// Outputs are named after their inputs, in folders that may not exist yet.
    pub is_batch: bool,
    /// A batch makes an output of each series of an input.
    pub takes_all_series: bool,
    /// A search of a folder takes only the files that match one of these, if there are any.
    pub include: Vec<Include>,
    /// See [`Task::extra_staging`](crate::stream::Task::extra_staging).
    pub extra_staging: usize,
    /// The files of the spec and the kernels, which no output may replace.
    pub also_read: Vec<PathBuf>,
    /// The table, report, timeline and preview, which may replace no input or output.
    pub also_written: Vec<PathBuf>,
}

impl Request {
    /// Returns what the options ask of an output's format and compression.
    pub(super) fn output_choice(&self) -> OutputChoice {
        let Options { format, compression, compression_level: level, .. } = self.options;
        OutputChoice { format, compression, level, is_batch: self.is_batch, is_merge: false }
    }
}
