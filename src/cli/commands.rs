//! The tree of commands, from which parsing, help, completions and the manual page all come.

use std::{ffi::OsString, path::PathBuf};

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, arg,
    builder::{PossibleValue, PossibleValuesParser},
    value_parser,
};
use clap_complete::Shell;
use volfilter::internal::{
    Group, JobOption, OPS, Op, Parameter, SHARED, Scope, Setting, Syntax, synonym,
};

use super::flags::{InfoFlags, MergeFlags, RunFlags, StatsFlags, option_flags};

/// How the commands are listed: a heading, its filters, and its other commands.
const SECTIONS: &[(&str, Option<Group>, &[&str])] = &[
    ("Look at a volume", None, &["info", "stats"]),
    ("Remove noise", Some(Group::Denoise), &[]),
    ("Remove a background, or find edges and spots", Some(Group::Features), &[]),
    ("Segment or rescale", Some(Group::Intensity), &[]),
    ("Grow, shrink and tidy shapes", Some(Group::Morphology), &[]),
    ("Find and measure objects", Some(Group::Objects), &[]),
    ("Resize or convert", Some(Group::Geometry), &["convert"]),
    ("Chain filters, or join shards", None, &["run", "merge"]),
    ("Set up", None, &["devices", "completions", "man"]),
];

const EXAMPLES: &str = "\
Examples:
  volfilter median --size 7 in.tif out.tif
  volfilter gaussian --fwhm 4mm --out-dir smooth/ scans/*.nii.gz
  volfilter run 'outliers --threshold 500 | gaussian --sigma 1' in.tif out.tif
  volfilter median -h

Exit status: 0 done, 1 a file or data error, 2 wrong usage,
  3 a device error, 130 interrupted.
Environment: VOLFILTER_DEVICE is the default of --device;
  NO_COLOR turns colours off.";

/// A command that is no filter. The help of a filter is in the filter's own file.
struct Tool {
    name: &'static str,
    about: &'static str,
    /// The words after the command's name. The last example may go on with paragraphs of help.
    examples: &'static [&'static str],
    add_arguments: fn(Command) -> Command,
}

const TOOLS: &[Tool] = &[
    Tool {
        name: "run",
        about: "Apply a chain of filters, without rounding between them",
        examples: &[
            "'outliers --size 3 --threshold 500 | gaussian --sigma 1' in.tif out.tif",
            "--spec recipe.json in.tif out.tif",
            "'gaussian --sigma 1 --as fine | median --size 9 | calc fine - v' in.tif spots.tif",
            "'median | threshold --above otsu' --freeze levels.json in.tif

--as NAME names the result of a stage, for calc or a later stage's --mask NAME.
`input` is the chain's input, and `v` the result of the stage before.

A spec holds the same words, or JSON such as
  {\"version\": 1, \"stages\": [{\"filter\": \"median\", \"size\": [7, 7, 3]}]}
The file that --report writes is a spec too. A --border, --fill or --nan after
the chain goes to the stages that name none.",
        ],
        add_arguments: |run| {
            let help =
                "A file with the chain, in words or JSON, or a report; it takes the chain's place";
            let spec = arg!(--spec <FILE>).help(help).value_parser(value_parser!(PathBuf));
            let first = "[OPTIONS] 'FILTER | FILTER ...'";
            as_own(over_files(run.arg(spec), SHARED.iter(), first), &["with", "table", "freeze"])
        },
    },
    Tool {
        name: "convert",
        about: "Change the format or type of a volume, or cut a part out, without a filter",
        examples: &[
            "in.tif out.nii.gz",
            "--z-range 10:20 --compress deflate in.tif slices/",
            "--channel 0 --time 0:1 bold.nii.gz first.nii.gz",
            "--raw 96,80,32:u16 --voxel-size 0.3,0.3,0.6um in.raw out.tif",
        ],
        add_arguments: |convert| {
            let parameters =
                SHARED.iter().filter(|it| ["type", "voxel-size", "with"].contains(&it.name));
            let own = ["type", "voxel-size", "crop", "channel", "compress"];
            as_own(over_files(convert, parameters, "[OPTIONS]"), &own)
                .mut_arg("with", |it| {
                    it.help("A further volume, whose values --table describes; may be repeated")
                })
                .mut_arg("voxel-size", |it| it.help("Spacing to record in the output: 0.3,0.3,2um"))
        },
    },
    Tool {
        name: "merge",
        about: "Join the parts that --shard wrote",
        examples: &[],
        add_arguments: |merge| {
            let taken = [JobOption::Force, JobOption::Sync, JobOption::Threads];
            // The example needs other commands before this one.
            let merge = merge.after_help(
                "Examples:
  volfilter median --size 7 --shard 0/2 in.tif out.tif
  volfilter median --size 7 --shard 1/2 in.tif out.tif
  volfilter merge out.tif",
            );
            MergeFlags::augment_args(merge.args(option_flags(|row| taken.contains(&row.option))))
        },
    },
    Tool {
        name: "info",
        about: "Show the axes, shape, type and spacing of a volume",
        examples: &["in.tif", "--json bold.nii.gz"],
        add_arguments: |info| {
            InfoFlags::augment_args(info).args(option_flags(|row| {
                row.heading == "Input"
                    && ![JobOption::Channel, JobOption::Time].contains(&row.option)
            }))
        },
    },
    Tool {
        name: "stats",
        about: "Measure the range, percentiles, Otsu's threshold and noise of each channel",
        examples: &[
            "--histogram histogram.png in.tif",
            "--json --mask brain.nii.gz bold.nii.gz",
            "--csv scans/*.nii.gz > scans.csv",
        ],
        add_arguments: |stats| {
            let others = [JobOption::Force, JobOption::Crop, JobOption::Threads, JobOption::Memory];
            let crop = "Measure only this box; ends may be left out, as in 100:,:,:50";
            StatsFlags::augment_args(stats)
                .args(option_flags(|row| row.heading == "Input" || others.contains(&row.option)))
                .mut_arg("force", |it| it.help("Replace a picture that volfilter did not make"))
                .mut_arg("crop", |it| it.help(crop).help_heading(None))
                .mut_arg("series", |it| {
                    it.help("Which of a file's series to read, from 0, or `all`")
                })
        },
    },
    Tool {
        name: "devices",
        about: "List what --device can name",
        examples: &["", "--json"],
        add_arguments: |devices| devices.arg(arg!(--json "Print JSON")),
    },
    Tool {
        name: "completions",
        about: "Print a completion script for a shell",
        examples: &[
            "bash > ~/.local/share/bash-completion/completions/volfilter",
            "fish > ~/.config/fish/completions/volfilter.fish",
        ],
        add_arguments: |command| command.arg(arg!(<SHELL>).value_parser(value_parser!(Shell))),
    },
    Tool {
        name: "man",
        about: "Print the manual page",
        examples: &["> ~/.local/share/man/man1/volfilter.1"],
        add_arguments: |man| man,
    },
];

/// Lists some shared options among the command's own, which `-h` shows.
fn as_own(command: Command, names: &[&str]) -> Command {
    names.iter().fold(command, |command, name| command.mut_arg(name, |it| it.help_heading(None)))
}

/// Builds the tree, as far as these words need it.
pub fn program_for(words: &[OsString]) -> Command {
    program(|name| words.iter().any(|word| word == name))
}

/// Builds the tree. Only the commands for which `is_needed` holds get their arguments and examples,
/// because building them all would take most of a start.
pub fn program(is_needed: impl Fn(&str) -> bool) -> Command {
    let command = |name, about, examples: &[&str], add_arguments: &dyn Fn(Command) -> Command| {
        let command = Command::new(name).about(about);
        if !is_needed(name) {
            return command;
        }
        let lines =
            examples.iter().map(|it| format!("\n  volfilter {name} {it}").trim_end().to_owned());
        add_arguments(command.after_help(format!("Examples:{}", lines.collect::<String>())))
    };
    let filters =
        OPS.0.iter().map(|op| command(op.name, op.about, op.examples, &|it| filter(it, op)));
    let tools = TOOLS.iter().map(|it| command(it.name, it.about, it.examples, &it.add_arguments));
    let messages = [
        arg!(-q --quiet "Print errors only").overrides_with("verbose"),
        arg!(-v --verbose "Print the plan and the times too, even when not on a terminal"),
        arg!(-h --help "Print help; -h is short, and --help has everything")
            .action(ArgAction::Help),
    ];
    Command::new("volfilter")
        .about("Exact, fast, streaming filters for 3D TIFF, OME-Zarr, NIfTI and MRC images")
        .after_help(EXAMPLES)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_flag(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args(messages.map(|it| it.global(true).display_order(900).help_heading("Messages")))
        .subcommands(filters.chain(tools))
}

/// Lists each heading of the help with its commands.
pub fn sections() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let sections = SECTIONS.iter().map(|&(heading, group, others)| {
        let filters = OPS.0.iter().filter(|op| Some(op.group) == group).map(|op| op.name);
        (heading, filters.chain(others.iter().copied()).collect::<Vec<_>>())
    });
    sections.filter(|(_, names)| !names.is_empty())
}

fn filter(command: Command, op: &Op) -> Command {
    let has_expression = op.all_parameters().any(|it| it.syntax == Syntax::Expression);
    let first = if has_expression { "[OPTIONS] EXPRESSION" } else { "[OPTIONS]" };
    over_files(command, op.all_parameters(), first)
}

/// Adds the arguments of a command that turns inputs into outputs. `first` is what its usage shows
/// before the files.
fn over_files(
    command: Command,
    parameters: impl Iterator<Item = &'static Parameter>,
    first: &str,
) -> Command {
    let forms = ["INPUT OUTPUT", "--out-dir DIR INPUT...", "--preview FILE.png INPUT"];
    let usage = forms.map(|files| format!("volfilter {} {first} {files}", command.get_name()));
    RunFlags::augment_args(command.args(parameters.map(option)).args(option_flags(|_| true)))
        .override_usage(usage.join("\n       "))
        .arg_required_else_help(true)
}

fn option(parameter: &'static Parameter) -> Arg {
    let Parameter { name, syntax, help, default, scope, .. } = *parameter;
    let heading = (scope != Scope::Filter).then_some("Edges, invalid voxels and units");
    if syntax == Syntax::Expression {
        let arg = Arg::new(name).value_name(syntax.placeholder()).help(help);
        return arg.required(true).allow_hyphen_values(true);
    }
    let arg = Arg::new(name).long(name).help(help).help_heading(heading);
    if syntax == Syntax::Switch {
        return arg.action(ArgAction::SetTrue);
    }
    let default = default.map_or(String::new(), |default| format!(" [default: {default}]"));
    let arg = arg.help(format!("{help}{default}")).value_name(syntax.placeholder());
    match syntax {
        Syntax::Choice(known) => {
            let values = known.iter().map(|word| PossibleValue::new(word).aliases(synonym(word)));
            arg.value_parser(PossibleValuesParser::new(values)).ignore_case(true)
        }
        Syntax::NumberBlock | Syntax::Path => arg.value_parser(value_parser!(PathBuf)),
        Syntax::Binding => arg.value_parser(value_parser!(PathBuf)).action(ArgAction::Append),
        // Only a later stage of a chain could use the name.
        Syntax::Name => arg.hide(name == "as"),
        // `-inf` and `-1e-3` are fills, though they do not look like numbers to clap.
        Syntax::Level | Syntax::Interval(_) => arg.allow_hyphen_values(true),
        _ if name == "fill" => arg.allow_hyphen_values(true),
        _ => arg.allow_negative_numbers(true),
    }
}

/// Collects the options that were given to the command of `op`, or to `run` or `convert`.
pub fn settings(op: Option<&Op>, matches: &ArgMatches) -> Vec<Setting> {
    let given = |parameter: &'static Parameter| {
        let values = matches.try_get_raw(parameter.name).ok().flatten().into_iter().flatten();
        values.map(move |value| Setting::typed(parameter, value))
    };
    match op {
        Some(op) => op.all_parameters().flat_map(given).collect(),
        None => SHARED.iter().flat_map(given).collect(),
    }
}

#[test]
fn the_commands_are_consistent() {
    program(|_| true).debug_assert();
}

#[test]
fn the_help_lists_each_command_once() {
    let program = program(|_| true);
    let mut commands: Vec<_> = program.get_subcommands().map(Command::get_name).collect();
    let mut listed: Vec<_> = sections().flat_map(|(_, names)| names).collect();
    commands.sort_unstable();
    listed.sort_unstable();
    assert_eq!(listed, commands);
}
