//! The tree of commands, from which parsing, help, completions and the manual page all come.

use std::path::PathBuf;

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, builder::PossibleValuesParser, value_parser,
};
use clap_complete::Shell;
use volfilter::internal::{Argument, Kind, Scope, Setting, WORDS, Word};

use super::{
    flags::{Chatter, InfoFlags, MergeFlags, RunFlags},
    help::{self, Help},
};

pub fn program() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let shell = Arg::new("shell").value_name("SHELL").required(true);
    described(Chatter::augment_args(Command::new("volfilter")), help::PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(Kind::ALL.map(|kind| {
            described(over_files(kind.name(), kind.options(), "[OPTIONS]"), help::filter(kind))
        }))
        .subcommands([
            described(chain(), help::RUN),
            described(convert(), help::CONVERT),
            described(MergeFlags::augment_args(Command::new("merge")), help::MERGE),
            described(InfoFlags::augment_args(Command::new("info")), help::INFO),
            described(Command::new("devices").arg(json), help::DEVICES),
            described(
                Command::new("completions").arg(shell.value_parser(value_parser!(Shell))),
                help::COMPLETIONS,
            ),
            described(Command::new("man"), help::MAN),
        ])
}

fn described(command: Command, help: Help) -> Command {
    command.about(help.about).after_help(help.examples)
}

fn chain() -> Command {
    let spec = Arg::new("spec").long("spec").value_name("FILE").help_heading("Filter");
    let words = WORDS.iter().filter(|word| word.scope != Scope::Filter);
    over_files("run", words, "[OPTIONS] ('FILTER ... | FILTER ...' | --spec FILE)").arg(
        spec.value_parser(value_parser!(PathBuf))
            .display_order(0)
            .help("Read the chain from a file, in words or JSON, or from a report"),
    )
}

fn convert() -> Command {
    let words = WORDS.iter().filter(|word| ["type", "voxel-size"].contains(&word.name));
    over_files("convert", words, "[OPTIONS]")
        .mut_arg("voxel-size", |it| it.help("Spacing to record in the output: 0.3,0.3,2um"))
}

/// A command that turns inputs into outputs.
fn over_files(
    name: &'static str,
    words: impl Iterator<Item = &'static Word>,
    first: &str,
) -> Command {
    let files = Arg::new("files")
        .value_name("INPUT OUTPUT")
        .action(ArgAction::Append)
        .value_parser(value_parser!(PathBuf))
        .help(help::FILES);
    let usage = format!(
        "volfilter {name} {first} INPUT OUTPUT\n       volfilter {name} {first} --out-dir DIR INPUT..."
    );
    RunFlags::augment_args(Command::new(name).arg(files).args(words.map(option)))
        .override_usage(usage)
        .arg_required_else_help(true)
}

fn option(word: &'static Word) -> Arg {
    let heading = match word.scope {
        Scope::Filter => "Filter",
        Scope::Edges | Scope::Chain => "Edges, invalid voxels and units",
    };
    let arg = Arg::new(word.name).long(word.name).help(word.help).help_heading(heading);
    match word.argument {
        Argument::None => arg.action(ArgAction::SetTrue),
        // `-inf` and `-1e-3` are fills, though they do not look like numbers to clap.
        Argument::Text(value) if word.name == "fill" => {
            arg.value_name(value).allow_hyphen_values(true)
        }
        Argument::Text(value) => arg.value_name(value).allow_negative_numbers(true),
        Argument::OneOf(known) => {
            arg.value_name("WORD").value_parser(PossibleValuesParser::new(known)).ignore_case(true)
        }
        Argument::File => arg.value_name("FILE").value_parser(value_parser!(PathBuf)),
    }
}

/// The filter options that were given.
pub fn settings(matches: &ArgMatches) -> Vec<Setting> {
    let given = |word: &'static Word| {
        let value = matches.try_get_raw(word.name).ok()??.next()?;
        (word.argument != Argument::None || value == "true").then(|| Setting::typed(word, value))
    };
    WORDS.iter().filter_map(given).collect()
}

#[test]
fn the_commands_are_consistent() {
    program().debug_assert();
}
