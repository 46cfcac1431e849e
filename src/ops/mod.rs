//! The filters: one file for each, and the table from which commands, chains and JSON come.

mod bilateral;
mod bin;
mod calc;
mod close;
mod convolve;
mod deconvolve;
mod deviation;
mod dilate;
mod distance;
mod dog;
mod erode;
mod fill_holes;
mod gaussian;
mod gaussian_kernel;
mod gradient;
mod keep;
mod label;
mod laplace;
mod max;
mod mean;
mod median;
mod min;
mod mode;
mod morphology;
mod nlmeans;
mod objects;
mod open;
mod outliers;
mod peaks;
mod percentile;
mod project;
mod resample;
mod rescale;
mod split;
#[cfg(test)]
mod tests;
mod thickness;
mod threshold;
mod tophat;
mod unsharp;
mod vesselness;
pub mod volumes;

use std::{path::Path, str::FromStr};

pub use bin::BinBy;
use gaussian_kernel::{GaussianKernel, SIGMA, TRUNCATE};
use morphology::Morphology;

// Each filter's file takes these names with `use super::*`.
use crate::{
    error::{Error, Result},
    graph::{
        builder::Builder,
        expression::Expression,
        level::Level,
        operation::Operation,
        stage::{Even, NanRule, OutputType, Rank, Scaling, Stage, Which},
        step::Value,
    },
    message::{JobOption, Message, message, parameter, parameter_set_to, usage},
    spec::{
        BACKGROUND, Filter, Lengths, StageInput, StageSpec, WINDOW, Window,
        draft::ChainDraft,
        op::{EdgeDefaults, Group, Op, OpTable, Parameter, Syntax},
        setting::Argument,
    },
    text::{dimensions, rounded},
    volume::{Effect, Extent, SampleType, Values},
};

pub static OPS: OpTable = OpTable(FILTERS, OTHER_NAMES);

/// The filters, in the order of the help.
static FILTERS: &[&Op] = &[
    &median::OP,
    &percentile::OP,
    &outliers::OP,
    &mean::OP,
    &gaussian::OP,
    &bilateral::OP,
    &nlmeans::OP,
    &min::OP,
    &max::OP,
    &erode::OP,
    &dilate::OP,
    &open::OP,
    &close::OP,
    &mode::OP,
    &tophat::OP,
    &dog::OP,
    &laplace::OP,
    &gradient::OP,
    &unsharp::OP,
    &deviation::OP,
    &vesselness::OP,
    &convolve::OP,
    &deconvolve::OP,
    &threshold::OP,
    &peaks::OP,
    &rescale::OP,
    &calc::OP,
    &label::OP,
    &keep::OP,
    &fill_holes::OP,
    &split::OP,
    &distance::OP,
    &thickness::OP,
    &bin::OP,
    &resample::OP,
    &project::OP,
];

/// What other programs call some stages. Only an error's advice uses these names.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("invert", "calc '255 - v', with your greatest value"),
    ("add subtract multiply divide math", "calc, as in calc 'v * 2'"),
    ("blur smooth", "gaussian"),
    ("denoise", "median or nlmeans"),
    ("sharpen", "unsharp"),
    ("sobel edges", "gradient"),
    ("log laplacian", "laplace"),
    ("frangi tubeness", "vesselness"),
    ("otsu binarize binarise segment", "threshold --above otsu"),
    ("normalize normalise", "rescale"),
    ("erosion", "erode"),
    ("dilation", "dilate"),
    ("closing", "close"),
    ("watershed", "split"),
    ("count measure regionprops", "label, with --table FILE.csv"),
    ("resize zoom scale", "resample for the size, or rescale for the values"),
    ("mip", "project"),
    ("crop", "--crop, on convert or any filter"),
];

impl ChainDraft {
    /// Reads the values and the files that they name. Refuses a chain that could run on no volume.
    pub fn build(&self) -> Result<Filter> {
        self.build_with(volumes::read_numbers)
    }
}

impl Filter {
    /// Reads a spec, or the spec inside a report.
    ///
    /// # Errors
    /// [`Error::Usage`] names the stage and word of a mistake.
    pub fn from_json(text: &str) -> Result<Self> {
        ChainDraft::from_json(OPS, text, Path::new(""))
            .and_then(|draft| draft.build())
            .map_err(Error::worded)
    }
}

impl FromStr for Filter {
    type Err = Error;

    /// Reads what `volfilter run` takes: stages in the words of the commands, or JSON.
    fn from_str(text: &str) -> Result<Self> {
        ChainDraft::from_text(OPS, text, Path::new(""))
            .and_then(|draft| draft.build())
            .map_err(Error::worded)
    }
}
