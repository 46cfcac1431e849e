//! The filters: one file for each, and the table from which commands, chains and JSON come.

mod bin;
mod convolve;
mod gaussian;
mod max;
mod mean;
mod median;
mod min;
mod outliers;
mod percentile;
#[cfg(test)]
mod tests;
mod tophat;

use std::{path::Path, str::FromStr};

pub use bin::BinBy;

// Each filter's file takes these names with `use super::*`.
use crate::{
    error::{Error, Result},
    graph::stage::{Rank, Stage},
    spec::{
        Filter, StageSpec, WINDOW, Window,
        draft::ChainDraft,
        op::{Group, Op, OpTable, Parameter, Syntax},
        setting::Argument,
        usage,
    },
    volume::{SampleType, Spacing},
};

/// In the order of the help.
pub static OPS: OpTable = OpTable(&[
    &median::OP,
    &percentile::OP,
    &min::OP,
    &max::OP,
    &outliers::OP,
    &mean::OP,
    &gaussian::OP,
    &convolve::OP,
    &tophat::OP,
    &bin::OP,
]);

impl Filter {
    /// Reads a spec, or the spec inside a report.
    ///
    /// # Errors
    /// [`Error::Usage`] names the stage and word of a mistake.
    pub fn from_json(text: &str) -> Result<Self> {
        ChainDraft::from_json(OPS, text, Path::new(""))?.build()
    }
}

impl FromStr for Filter {
    type Err = Error;

    /// Reads what `volfilter run` takes: stages in the words of the commands, or JSON.
    fn from_str(text: &str) -> Result<Self> {
        ChainDraft::from_text(OPS, text, Path::new(""))?.build()
    }
}
