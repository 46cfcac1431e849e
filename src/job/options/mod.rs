//! How a job runs, apart from what it computes.
//!
//! Each option is declared once, in the table below. The table makes the struct [`Options`] for
//! Rust, and the list [`OPTIONS`], from which the command takes its flags and Python its keywords.

mod rust_wording;
pub mod values;

use std::ops::Range;

use crate::{
    backend::choice::Device,
    error::{Error, Result},
    format::{
        AxisOrder, ByteOrder, CommitPolicy, Compression, FORMAT_WORDS, Format, RawShape,
        ZarrOptions,
    },
    message::{JobOption, Message, message},
    stream::Resources,
    volume::{Region, Values, Z},
};
use OptionValue::{OneOf, Switch, Text};

/// What follows the name of an option. The first field is the placeholder that the help shows.
#[derive(Clone, Copy)]
pub enum OptionValue {
    /// The option is on or off.
    Switch,
    Text(&'static str),
    OneOf(&'static str, &'static [&'static str]),
}

/// One option, for the front ends that get its value as text.
pub struct OptionRow {
    pub option: JobOption,
    /// The field of [`Options`] that it sets.
    pub field: &'static str,
    pub heading: &'static str,
    pub help: &'static str,
    pub value: OptionValue,
    /// Parses the text, and sets the field.
    pub set: fn(&mut Options, &str) -> Result<(), Message>,
}

/// Each row is `field: Type = JobOption, OptionValue, parser;`, under the heading that the
/// command's help gives it. Its doc comment is also its help, followed by its example if it has one.
macro_rules! options {
    ($($heading:literal {$(
        $(#[doc = $help:literal])+
        $field:ident: $type:ty = $option:ident, $value:expr, $parse:expr $(, $example:literal)?;
    )+})+) => {
        /// Where a filter runs, what it may use, and how its files are treated.
        ///
        /// Sizes of memory are in bytes. A range that ends at `usize::MAX` goes to the input's end.
        /// The volumes of a [`Source`](crate::Source) count as channels. A crop counts the input's
        /// voxels, and grows outward to whole bins.
        ///
        /// ```
        /// let mut options = volfilter::Options::default();
        /// options.device = volfilter::Device::Cpu;
        /// options.memory = Some(200 << 20);
        /// ```
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct Options {
            $($($(#[doc = $help])+ pub $field: $type,)+)+
        }

        pub const OPTIONS: &[OptionRow] = &[$($(OptionRow {
            option: JobOption::$option,
            field: stringify!($field),
            heading: $heading,
            help: concat!($($help,)+ $(", as in ", $example)?).trim_ascii(),
            value: $value,
            set: |options, text| {
                options.$field = $parse(text)?.into();
                Ok(())
            },
        },)+)+ Z_RANGE];
    };
}

options! {
    "Input" {
        /// Relabel the axes of a file, slowest first, or regroup all its planes
        axes: Option<AxisOrder> = Axes, Text("ORDER"), str::parse::<AxisOrder>, "tzyx or z,c=2,y,x";
        /// Which of a file's several series to read, from 0
        series: Option<usize> = Series, Text("N"), values::series;
        /// Which array or image of a Zarr store to read in place of the finest level
        dataset: Option<String> = Dataset, Text("PATH"), values::text, "1 or labels/nuclei";
        /// What the voxels are, in place of what the file says; an array holds intensities
        values: Option<Values> =
            Values, OneOf("KIND", &["intensity", "mask", "labels"]), str::parse::<Values>;
        /// Read a file as bare voxels of this size and type
        raw: Option<RawShape> = Raw, Text("X,Y,Z:TYPE"), str::parse::<RawShape>, "512,512,100:u16";
        /// Bytes of header before the voxels of a raw input [default: 0]
        raw_offset: u64 = RawOffset, Text("BYTES"), values::offset;
        /// Byte order of a raw input [default: little]
        raw_endian: ByteOrder = RawEndian, OneOf("ORDER", &["little", "big"]), values::byte_order;
        /// Take only these channels, from 0 and in this order; red, green and blue count as channels
        channels: Option<Vec<usize>> = Channel, Text("N[,M]"), values::channels;
        /// Take only time points A to B-1, from 0
        time_range: Option<Range<usize>> = Time, Text("A:B"), values::times;
    }
    "Output" {
        /// Replace an existing output; an input is never replaced
        overwrite: bool = Force, Switch, values::switch;
        /// Put the output on the disk before the job ends; one that replaces another always is
        sync: bool = Sync, Switch, values::switch;
        /// Write only this box, equal to that of the full run; ends may be left open
        crop: Option<Region> = Crop, Text("X0:X1,Y0:Y1,Z0:Z1"), values::crop, "100:,:,:50";
        /// Compression of a TIFF or Zarr output [default: none for TIFF, zstd for Zarr]
        compression: Compression = Compress,
            OneOf("METHOD", &["none", "lzw", "deflate", "zstd"]), str::parse::<Compression>;
        /// Level of deflate (1 to 12), zstd (1 to 22) or a .gz output (1 to 9) [default: 1, 3 and 1]
        compression_level: Option<i32> = CompressLevel, Text("N"), values::whole;
        /// Format of an output whose name tells none, or of those of a batch [default: the input's]
        format: Option<Format> = Format, OneOf("FORMAT", FORMAT_WORDS), str::parse::<Format>;
        /// Size of the chunks of a Zarr output [default: the input's, or 128,128,64]
        chunks: Option<[usize; 3]> = Chunks, Text("X,Y,Z"), values::chunks;
        /// Levels of a Zarr output's pyramid [default: the input's, or until one is under 512 wide]
        levels: Option<usize> = Levels, Text("N"), values::positive;
        /// 2 writes OME-Zarr 0.4, and 3 writes 0.5 [default: the input's, or 3]
        zarr_version: Option<u8> = ZarrVersion, OneOf("N", &["2", "3"]), values::zarr_version;
    }
    "Resources" {
        /// Where the filter runs
        device: Device = Device, Text("DEVICE"), values::device;
        /// Working threads [default: the cores that this process may use]
        threads: Option<usize> = Threads, Text("N"), values::positive;
        /// Budget for host memory
        memory: Option<usize> = Memory, Text("SIZE"), values::bytes, "2G";
        /// Budget for memory on each OpenCL device
        device_memory: Option<usize> = DeviceMemory, Text("SIZE"), values::bytes;
        /// Slices that are filtered at once [default: from the budgets]
        slab_depth: Option<usize> = SlabDepth, Text("N"), values::positive;
    }
}

/// A short way to write a crop along z. It is the last row, so that it amends the crop.
const Z_RANGE: OptionRow = OptionRow {
    option: JobOption::ZRange,
    field: "crop",
    heading: "Output",
    help: "Write only slices A to B-1, from 0, equal to those of the full run",
    value: Text("A:B"),
    set: |options, text| {
        const ALL: Range<usize> = 0..usize::MAX;
        options.crop.get_or_insert([ALL; 3])[Z] = values::slices(text)?;
        Ok(())
    },
};

impl Options {
    /// Builds the options from text. `given` returns the value of each option that the user gave.
    #[doc(hidden)]
    pub fn from_text(given: impl Fn(JobOption) -> Option<String>) -> Result<Self> {
        use JobOption::{Crop, Dataset, Raw, RawEndian, RawOffset, ZRange};
        let refuse = |cause: Message| Err(Error::usage(cause));
        let mut options = Self::default();
        for &OptionRow { option, set, .. } in OPTIONS {
            let Some(text) = given(option) else { continue };
            match option {
                RawOffset | RawEndian if options.raw.is_none() => {
                    return refuse(message!(option, " needs ", Raw.set_to("<X,Y,Z:TYPE>")));
                }
                Raw if options.dataset.is_some() => {
                    return refuse(message!(Raw, " cannot be used with ", Dataset));
                }
                ZRange if options.crop.as_ref().is_some_and(|it| it[Z] != (0..usize::MAX)) => {
                    return refuse(message!(
                        Crop,
                        " and ",
                        ZRange,
                        " both choose slices; drop one"
                    ));
                }
                _ => set(&mut options, &text).map_err(|cause| {
                    Error::usage(message!("invalid value '{text}' for '", option, "': ", cause))
                })?,
            }
        }
        Ok(options)
    }

    #[doc(hidden)]
    pub fn policy(&self) -> CommitPolicy {
        CommitPolicy { replace: self.overwrite, sync: self.sync }
    }

    pub(crate) fn zarr(&self) -> ZarrOptions {
        let Self { chunks, zarr_version: version, levels, .. } = *self;
        ZarrOptions { chunks, version, levels, ..ZarrOptions::default() }
    }

    pub(crate) fn resources(&self) -> Resources {
        let Self { threads, memory, device_memory, slab_depth, .. } = *self;
        Resources { device: self.device.clone(), threads, memory, device_memory, slab_depth }
    }
}
