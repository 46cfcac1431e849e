//! The options that say how a command runs. Those that say what it computes come from the spec.

use std::{ops::Range, path::PathBuf};

use clap::{
    Args, ValueHint,
    builder::{PossibleValuesParser, TypedValueParser},
};
use volfilter::{
    AxisOrder, ByteOrder, Compression, Device, Format, Options, RawShape, Values,
    internal::{CommitPolicy, Include, Shard},
};

use super::{terminal::Verbosity, values};

#[derive(Args)]
#[command(next_help_heading = "Messages")]
pub struct Chatter {
    /// Print errors only
    #[arg(short, long, global = true, overrides_with = "verbose", display_order = 900)]
    quiet: bool,
    /// Print the plan and the times too, even when not on a terminal
    #[arg(short, long, global = true, display_order = 900)]
    verbose: bool,
}

impl Chatter {
    pub fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// Relabel the axes, slowest first, as in tzyx; or regroup all planes, as in z,c=2,y,x
    #[arg(long, value_name = "ORDER")]
    pub axes: Option<AxisOrder>,
    /// Which of several series to read, from 0; with --out-dir, `all` gives an output for each
    #[arg(long, value_name = "N", value_parser = series)]
    pub series: Option<Series>,
    /// Which array or image of a Zarr store to read, as in 1 or labels/nuclei [default: the finest
    /// level]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::Other, conflicts_with = "raw")]
    dataset: Option<String>,
    /// What the voxels are, in place of what the file says
    #[arg(long, value_name = "KIND", ignore_case = true)]
    #[arg(value_parser = one_of::<Values>(&["intensity", "mask", "labels"]))]
    values: Option<Values>,
    /// Read bare voxels, as in 512,512,100:u16
    #[arg(long, value_name = "X,Y,Z:TYPE")]
    pub raw: Option<RawShape>,
    /// Bytes of header before the voxels of --raw [default: 0]
    #[arg(long, value_name = "BYTES", value_parser = values::offset, requires = "raw")]
    raw_offset: Option<u64>,
    /// Byte order of --raw [default: little]
    #[arg(long, value_name = "ORDER", ignore_case = true, requires = "raw")]
    #[arg(value_parser = PossibleValuesParser::new(["little", "big"]).map(byte_order))]
    raw_endian: Option<ByteOrder>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Series {
    One(usize),
    All,
}

fn series(word: &str) -> Result<Series, &'static str> {
    match word.parse() {
        _ if word.eq_ignore_ascii_case("all") => Ok(Series::All),
        Ok(number) => Ok(Series::One(number)),
        Err(_) => Err("give a number from 0, or all"),
    }
}

impl InputFlags {
    pub fn apply(&self, options: &mut Options) {
        options.axes = self.axes.clone();
        options.series = match self.series {
            Some(Series::One(number)) => Some(number),
            _ => None,
        };
        options.dataset = self.dataset.clone();
        options.values = self.values;
        options.raw = self.raw;
        options.raw_offset = self.raw_offset.unwrap_or_default();
        options.raw_endian = self.raw_endian.unwrap_or_default();
    }
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct SelectionFlags {
    /// Take only these channels, from 0 and in this order; red, green and blue count as channels
    // The full path keeps clap from taking the list as a repeated option.
    #[arg(long, value_name = "N[,M]", value_parser = values::channels, allow_negative_numbers = true)]
    channel: Option<std::vec::Vec<usize>>,
    /// Take only time points A to B-1, from 0
    #[arg(long, value_name = "A:B", value_parser = values::times, allow_negative_numbers = true)]
    time: Option<Range<usize>>,
}

impl SelectionFlags {
    pub fn apply(&self, options: &mut Options) {
        options.channels = self.channel.clone();
        options.time_range = self.time.clone();
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Existing {
    /// Replace an existing output; an input is never replaced
    #[arg(short, long)]
    pub force: bool,
    /// Leave an existing output as it is, to resume a batch
    #[arg(long, conflicts_with = "force")]
    pub skip_existing: bool,
    /// Put the output on the disk before exiting; one that replaces another always is
    #[arg(long)]
    sync: bool,
}

impl Existing {
    pub fn policy(&self) -> CommitPolicy {
        CommitPolicy { replace: self.force, sync: self.sync }
    }
}

#[derive(Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    pub existing: Existing,
    /// Write only slices A to B-1, from 0, equal to those of the full run
    #[arg(long, value_name = "A:B", value_parser = values::slices, help_heading = "Output")]
    z_range: Option<Range<usize>>,
    /// Write only this box, equal to that of the full run; ends may be left out, as in 100:,:,:50
    #[arg(long, value_name = "X0:X1,Y0:Y1,Z0:Z1", value_parser = values::crop, help_heading = "Output")]
    crop: Option<[Range<usize>; 3]>,
    /// Compression of a TIFF or Zarr output [default: none for TIFF, zstd for Zarr]
    #[arg(long, value_name = "METHOD", ignore_case = true, help_heading = "Output")]
    #[arg(value_parser = one_of::<Compression>(&["none", "lzw", "deflate", "zstd"]))]
    pub compress: Option<Compression>,
    /// Level of deflate (1 to 12), zstd (1 to 22) or a .gz output (1 to 9) [default: 1, 3 and 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Output")]
    compress_level: Option<i32>,
    /// Format of `-`, or of the outputs of a batch [default: the input's]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    #[arg(value_parser = one_of::<Format>(volfilter::internal::FORMAT_WORDS))]
    format: Option<Format>,
    /// Size of the chunks of a Zarr output [default: the input's, or 128,128,64]
    #[arg(long, value_name = "X,Y,Z", value_parser = values::chunks, help_heading = "Output")]
    chunks: Option<[usize; 3]>,
    /// Levels of a Zarr output's pyramid [default: the input's, or until one is under 512 wide]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Output")]
    levels: Option<usize>,
    /// 2 writes OME-Zarr 0.4, and 3 writes 0.5 [default: the input's, or 3]
    #[arg(long, value_name = "N", help_heading = "Output")]
    #[arg(value_parser = PossibleValuesParser::new(["2", "3"]).try_map(|it| it.parse::<u8>()))]
    zarr_version: Option<u8>,

    /// Filter every INPUT into this folder, under its own name
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(help_heading = "Batches and clusters")]
    pub out_dir: Option<PathBuf>,
    /// Take each volume under a folder, and mirror the tree; otherwise a folder is one volume
    #[arg(short, long, requires = "out_dir", help_heading = "Batches and clusters")]
    pub recursive: bool,
    /// With --recursive, take only names that match, as in '*_bold.nii.gz'; may be repeated
    #[arg(long, value_name = "GLOB", requires = "recursive")]
    #[arg(help_heading = "Batches and clusters")]
    pub include: Vec<Include>,
    /// Do share I, from 0, of N; `volfilter merge` joins the parts
    #[arg(long, value_name = "I/N", help_heading = "Batches and clusters")]
    pub shard: Option<Shard>,

    /// auto, cpu, gpu, opencl, opencl:N[,M] or all; see `volfilter devices` [default: auto]
    #[arg(long, env = "VOLFILTER_DEVICE", hide_env_values = true, value_parser = device)]
    #[arg(help_heading = "Resources")]
    device: Option<Device>,
    /// Working threads [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Resources")]
    threads: Option<usize>,
    /// Budget for host memory, as in 2G
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, help_heading = "Resources")]
    memory: Option<usize>,
    /// Budget for memory on each OpenCL device
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, help_heading = "Resources")]
    device_memory: Option<usize>,
    /// Slices that are filtered at once [default: from the budgets]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Resources")]
    slab_depth: Option<usize>,

    /// Print the plan and write nothing
    #[arg(long, help_heading = "Records")]
    pub dry_run: bool,
    /// Write the spec, device, counts and times as JSON; `run --spec` replays it
    #[arg(long, value_name = "FILE", help_heading = "Records")]
    pub report: Option<PathBuf>,
    /// Write what each queue did when: .svg to look at, .json as a Chrome trace
    #[arg(long, value_name = "FILE", help_heading = "Records")]
    pub timeline: Option<PathBuf>,
    /// Measure the levels and noise over all INPUTs, with no OUTPUT, and write a spec with the numbers
    #[arg(long, value_name = "SPEC.json", help_heading = "Records")]
    #[arg(conflicts_with_all = ["out_dir", "shard", "dry_run", "report", "timeline", "preview"])]
    #[arg(conflicts_with_all = ["z_range", "crop", "skip_existing"])]
    pub freeze: Option<PathBuf>,
    /// Draw three sections before and after; with no OUTPUT, only they are computed
    #[arg(long, value_name = "FILE.png", conflicts_with = "out_dir", help_heading = "Records")]
    pub preview: Option<PathBuf>,
    /// The voxel through which the sections go [default: the middle]
    #[arg(long, value_name = "X,Y,Z", value_parser = values::voxel, requires = "preview")]
    #[arg(help_heading = "Records")]
    pub preview_at: Option<[usize; 3]>,
}

impl RunFlags {
    pub fn options(&self) -> Options {
        let mut options = Options {
            device: self.device.clone().unwrap_or_default(),
            threads: self.threads,
            memory: self.memory,
            device_memory: self.device_memory,
            slab_depth: self.slab_depth,
            z_range: self.z_range.clone(),
            crop: self.crop.clone(),
            format: self.format,
            compression: self.compress.unwrap_or_default(),
            compression_level: self.compress_level,
            chunks: self.chunks,
            levels: self.levels,
            zarr_version: self.zarr_version,
            overwrite: self.existing.force,
            sync: self.existing.sync,
            ..Options::default()
        };
        self.input.apply(&mut options);
        self.selection.apply(&mut options);
        options
    }
}

#[derive(Args)]
pub struct MergeFlags {
    /// The OUTPUT that every shard was given
    pub output: PathBuf,
    #[command(flatten)]
    pub existing: Existing,
    /// Keep the parts, which are otherwise deleted once the output is whole
    #[arg(long, help_heading = "Output")]
    pub keep_parts: bool,
    /// Threads that compress the output
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Output")]
    pub threads: Option<usize>,
}

#[derive(Args)]
pub struct InfoFlags {
    /// A file, a folder of slices, a Zarr store, or - for standard input
    #[arg(value_name = "INPUT")]
    pub path: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub input: InputFlags,
}

/// Lets help and completions list the words that `T` parses.
fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = String> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

fn byte_order(word: String) -> ByteOrder {
    if word.eq_ignore_ascii_case("big") { ByteOrder::Big } else { ByteOrder::Little }
}

/// An empty VOLFILTER_DEVICE is an unset one.
fn device(name: &str) -> Result<Device, String> {
    if name.is_empty() { Ok(Device::Auto) } else { name.parse() }
}
