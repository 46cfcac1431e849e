//! Exact, fast, streaming filters for 3D images.
//!
//! A [`Filter`] says what to compute, and [`Options`] where and within which budgets.
//! [`filter_file`] applies one to a TIFF, NIfTI or MRC file of any size, and [`filter_array`] to an
//! `ndarray` view. A [`Runner`] keeps threads and devices between jobs, reports progress, and takes
//! any mix of files, arrays and the caller's own [`Source`] and [`Sink`].
//!
//! ```
//! use volfilter::{Border, Filter, Options, Window, filter_file};
//!
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("clean.nii");
//! let filter = Filter::median(Window::size([7, 7, 3])).border(Border::Nearest);
//! filter_file(&filter, "testdata/sample.tif", output, &Options::default())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Sizes and lengths are given in x, y, z order. Arrays are indexed `[z, y, x]`, as in NumPy.

// The command calls the library as any other program would.
#[cfg(feature = "cli")]
extern crate self as volfilter;

mod array;
mod backend;
#[cfg(feature = "cli")]
mod cli;
mod error;
mod format;
mod global;
mod graph;
mod huge_pages;
mod job;
mod message;
mod ops;
mod plan;
#[cfg(test)]
mod reference_answers;
mod spec;
mod stream;
mod text;
mod volume;

pub use array::{Sample, filter_array, filter_array_into};
pub use backend::choice::Device;
pub use error::{Error, Result};
pub use format::{AxisOrder, ByteOrder, Compression, Format, RawShape};
pub use global::{project::Reduction, resample::Interpolation};
pub use graph::{
    border::Border,
    level::Level,
    stage::{Even, NanRule, Which},
};
pub use job::{
    Input, Options, Output, Report, filter_file,
    table::{Column, Table},
};
pub use ops::BinBy;
pub use spec::{Filter, Lengths, Size, Window};
pub use stream::{Runner, record::Observer};
pub use volume::{LengthUnit, Region, SampleType, Sink, Source, Values};

/// What the command, the Python package, the benchmarks and the fuzz targets need. It is no part of
/// the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cli")]
    pub mod cli {
        pub use crate::cli::{inspect::devices_json, main};
    }

    pub use crate::{
        backend::{
            cpu::instruction_set,
            opencl::{DeviceInfo, devices as opencl_devices},
        },
        error::ErrorKind,
        format::{
            CommitPolicy, Description, Destination, FORMAT_WORDS, GzipReader, GzipWriter, Header,
            Location, OutputChoice, ReadOptions, WriteOptions, abandon_outputs, open,
        },
        huge_pages::resize as resize_in_huge_pages,
        job::{
            batch::{Batch, FilePair, Finished, Include, failed_inputs, inputs_to_read},
            freeze::freeze,
            measure::stats::{Statistics, measure as measure_statistics},
            options::{OPTIONS, OptionRow, OptionValue, values::voxel},
            preview::{Preview, thumbnail_side},
            request::Request,
            shard::{Shard, merge::Parts},
            side_file::{MARK, SideFile},
            single::Job,
            summary::Summary,
            table::{JobName, TableFile, csv_line, first_cells},
            timeline::TimelineStyle,
        },
        message::{JobOption, Message, Piece},
        ops::OPS,
        spec::{
            draft::ChainDraft,
            op::{Group, Op, Parameter, SHARED, Scope, Syntax, nearest, synonym},
            setting::Setting,
        },
        stream::{
            default_threads,
            record::{Activity, Span},
        },
        text::{byte_size, counted, dimensions, duration, pretty_json, printable, rounded},
        volume::{ReadPlan, copy_overlap},
    };
}
