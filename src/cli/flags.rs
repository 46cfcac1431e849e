//! The flags that say how a command runs. Those that Rust and Python share come from the table of
//! options, and those that say what is computed come from the table of ops.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, ValueHint, builder::PossibleValuesParser};
use volfilter::{
    Options, Result,
    internal::{Include, JobOption, OPTIONS, OptionRow, OptionValue, Request, Shard, voxel},
};

const BATCHES: &str = "Batches and clusters";
const RECORDS: &str = "Records";

/// Makes a flag for each of the job's options that a command takes.
pub fn option_flags(is_taken: impl Fn(&OptionRow) -> bool) -> impl Iterator<Item = Arg> {
    OPTIONS.iter().filter(move |row| is_taken(row)).map(|row| {
        let name = row.option.name();
        let flag = Arg::new(name).long(name).help(row.help).help_heading(row.heading);
        let flag = match row.value {
            OptionValue::Switch => flag.action(ArgAction::SetTrue),
            OptionValue::Text(value) => flag.value_name(value).allow_negative_numbers(true),
            OptionValue::OneOf(value, words) => flag
                .value_name(value)
                .value_parser(PossibleValuesParser::new(words))
                .ignore_case(true),
        };
        match row.option {
            JobOption::Force => flag.short('f'),
            JobOption::Device => flag
                .help("auto, cpu, gpu, opencl, opencl:N[,M] or all; see `volfilter devices` [default: auto]")
                .env("VOLFILTER_DEVICE")
                .hide_env_values(true),
            JobOption::Series => {
                flag.help(format!("{}; with --out-dir, `all` gives an output for each", row.help))
            }
            _ => flag,
        }
    })
}

/// Returns the value of a flag, if the command has that flag and the user gave it.
fn given(matches: &ArgMatches, option: JobOption) -> Option<String> {
    let value = matches.try_get_raw(option.name()).ok()??.next()?;
    Some(value.to_string_lossy().into())
}

pub fn options(matches: &ArgMatches) -> Result<Options> {
    Options::from_text(|option| given(matches, option))
}

/// Starts a request with what all commands that take several inputs share.
pub fn request(matches: &ArgMatches, options: Options) -> Request {
    let series = given(matches, JobOption::Series);
    let include = matches.get_many::<Include>("include").into_iter().flatten();
    Request {
        options,
        takes_all_series: series.is_some_and(|it| it.eq_ignore_ascii_case("all")),
        include: include.cloned().collect(),
        ..Request::default()
    }
}

#[derive(Args)]
pub struct RunFlags {
    /// A file, a folder of slices (an output folder ends in /), or - for a pipe
    #[arg(value_name = "INPUT OUTPUT")]
    pub files: Vec<PathBuf>,
    /// Leave an existing output as it is, to resume a batch
    #[arg(long, conflicts_with = "force", help_heading = "Output")]
    pub skip_existing: bool,
    /// Describe each object of a mask or labels in a .csv, .tsv or .json, or - ; OUTPUT may be left out
    #[arg(long, value_name = "FILE.csv", conflicts_with_all = ["shard", "freeze"], help_heading = "Output")]
    pub table: Option<PathBuf>,

    /// Filter every INPUT into this folder, under its own name
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = BATCHES)]
    pub out_dir: Option<PathBuf>,
    /// Take each volume under a folder, and mirror the tree; otherwise a folder is one volume
    #[arg(short, long, requires = "out_dir", help_heading = BATCHES)]
    pub recursive: bool,
    /// With --recursive, take only names that match, as in '*_bold.nii.gz'; may be repeated
    #[arg(long, value_name = "GLOB", requires = "recursive", help_heading = BATCHES)]
    pub include: Vec<Include>,
    /// Do share I, from 0, of N; `volfilter merge` joins the parts
    #[arg(long, value_name = "I/N", help_heading = BATCHES)]
    pub shard: Option<Shard>,

    /// Print the plan and write nothing
    #[arg(long, help_heading = RECORDS)]
    pub dry_run: bool,
    /// Write the spec, device, counts and times as JSON; `run --spec` replays it
    #[arg(long, value_name = "FILE", help_heading = RECORDS)]
    pub report: Option<PathBuf>,
    /// Write what each queue did when: .svg to look at, .json as a Chrome trace
    #[arg(long, value_name = "FILE", help_heading = RECORDS)]
    pub timeline: Option<PathBuf>,
    /// Measure the levels and noise over all INPUTs, with no OUTPUT, and write a spec with the numbers
    #[arg(long, value_name = "SPEC.json", help_heading = RECORDS)]
    #[arg(conflicts_with_all = ["out_dir", "shard", "dry_run", "report", "timeline", "preview"])]
    #[arg(conflicts_with_all = ["z-range", "crop", "skip_existing"])]
    pub freeze: Option<PathBuf>,
    /// Draw three sections before and after; with no OUTPUT, only they are computed. With --out-dir, draw a row for each INPUT
    #[arg(long, value_name = "FILE.png", help_heading = RECORDS)]
    pub preview: Option<PathBuf>,
    /// The voxel through which the sections go [default: the middle]
    #[arg(long, value_name = "X,Y,Z", value_parser = voxel, requires = "preview")]
    #[arg(help_heading = RECORDS)]
    pub preview_at: Option<[usize; 3]>,
}

#[derive(Args)]
pub struct MergeFlags {
    /// The OUTPUT that every shard was given
    pub output: PathBuf,
    /// Leave an existing output as it is, to resume a batch
    #[arg(long, conflicts_with = "force", help_heading = "Output")]
    pub skip_existing: bool,
    /// Keep the parts, which are otherwise deleted once the output is whole
    #[arg(long)]
    pub keep_parts: bool,
}

#[derive(Args)]
pub struct InfoFlags {
    /// A file, a folder of slices, a Zarr store, or - for standard input
    #[arg(value_name = "INPUT")]
    pub path: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct StatsFlags {
    /// Files, folders of slices or Zarr stores, or - for standard input
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// Print CSV, with a row for each channel of each INPUT
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Draw the histogram of each channel, with Otsu's threshold
    #[arg(long, value_name = "FILE.png")]
    pub histogram: Option<PathBuf>,
    /// Measure only where this volume is non-zero
    #[arg(long, value_name = "FILE")]
    pub mask: Option<PathBuf>,
    /// Take each volume under a folder; otherwise a folder is one volume
    #[arg(short, long)]
    pub recursive: bool,
    /// With --recursive, take only names that match, as in '*_bold.nii.gz'; may be repeated
    #[arg(long, value_name = "GLOB", requires = "recursive")]
    pub include: Vec<Include>,
}
