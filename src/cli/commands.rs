//! The tree of commands, from which parsing, help, completions and the manual page all come.

use std::path::PathBuf;

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command,
    builder::{PossibleValue, PossibleValuesParser},
    value_parser,
};
use clap_complete::Shell;
use volfilter::internal::{OPS, Op, Parameter, SHARED, Scope, Setting, Syntax, synonym};

use super::{
    flags::{Chatter, InfoFlags, MergeFlags, RunFlags},
    help::{self, Help},
    stats::StatsFlags,
};

pub fn program() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let shell = Arg::new("shell").value_name("SHELL").required(true);
    let program = described(Chatter::augment_args(Command::new("volfilter")), help::PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(OPS.0.iter().copied().map(filter))
        .subcommands([
            described(chain(), help::RUN),
            described(convert(), help::CONVERT),
            described(MergeFlags::augment_args(Command::new("merge")), help::MERGE),
            described(InfoFlags::augment_args(Command::new("info")), help::INFO),
            described(StatsFlags::augment_args(Command::new("stats")), help::STATS),
            described(Command::new("devices").arg(json), help::DEVICES),
            described(
                Command::new("completions").arg(shell.value_parser(value_parser!(Shell))),
                help::COMPLETIONS,
            ),
            described(Command::new("man"), help::MAN),
        ]);
    let template = overview(&program);
    program.help_template(template)
}

/// Each heading of the help with its commands.
pub fn sections() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let sections = help::SECTIONS.iter().map(|&(heading, group, others)| {
        let filters = OPS.0.iter().filter(|op| Some(op.group) == group).map(|op| op.name);
        (heading, filters.chain(others.iter().copied()).collect::<Vec<_>>())
    });
    sections.filter(|(_, names)| !names.is_empty())
}

/// The layout of the program's help. clap itself lists all commands under one heading.
fn overview(program: &Command) -> String {
    let (bold, title) = (program.get_styles().get_literal(), program.get_styles().get_header());
    let width = program.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut text = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (heading, names) in sections() {
        text += &format!("\n{title}{heading}:{title:#}\n");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            text += &format!("  {bold}{name:width$}{bold:#}  {about}\n");
        }
    }
    text + &format!("\n{title}Options:{title:#}\n{{options}}{{after-help}}")
}

fn described(command: Command, help: Help) -> Command {
    command.about(help.about).after_help(help.examples)
}

fn filter(op: &Op) -> Command {
    let examples = op.examples.iter().map(|words| format!("\n  volfilter {} {words}", op.name));
    let has_expression = op.all_parameters().any(|it| it.syntax == Syntax::Expression);
    let first = if has_expression { "[OPTIONS] EXPRESSION" } else { "[OPTIONS]" };
    over_files(op.name, op.all_parameters(), first)
        .about(op.about)
        .after_help(format!("Examples:{}", examples.collect::<String>()))
}

fn chain() -> Command {
    let spec = Arg::new("spec").long("spec").value_name("FILE").help_heading("Filter");
    over_files("run", SHARED.iter(), "[OPTIONS] ('FILTER ... | FILTER ...' | --spec FILE)").arg(
        spec.value_parser(value_parser!(PathBuf))
            .display_order(0)
            .help("Read the chain from a file, in words or JSON, or from a report"),
    )
}

fn convert() -> Command {
    let parameters = SHARED.iter().filter(|it| ["type", "voxel-size"].contains(&it.name));
    over_files("convert", parameters, "[OPTIONS]")
        .mut_arg("voxel-size", |it| it.help("Spacing to record in the output: 0.3,0.3,2um"))
}

/// A command that turns inputs into outputs.
fn over_files(
    name: &'static str,
    parameters: impl Iterator<Item = &'static Parameter>,
    first: &str,
) -> Command {
    let files = Arg::new("files")
        .value_name("INPUT OUTPUT")
        .action(ArgAction::Append)
        .value_parser(value_parser!(PathBuf))
        .help(help::FILES);
    let usage = format!(
        "volfilter {name} {first} INPUT OUTPUT\n       volfilter {name} {first} --out-dir DIR INPUT...\n       volfilter {name} {first} --preview FILE.png INPUT"
    );
    RunFlags::augment_args(Command::new(name).args(parameters.map(option)).arg(files))
        .override_usage(usage)
        .arg_required_else_help(true)
}

fn option(parameter: &'static Parameter) -> Arg {
    let Parameter { name, syntax, help, default, scope, .. } = *parameter;
    let heading = match scope {
        Scope::Filter => "Filter",
        Scope::Edges | Scope::Chain => "Edges, invalid voxels and units",
    };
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
        Syntax::Grid | Syntax::Path => arg.value_parser(value_parser!(PathBuf)),
        Syntax::Binding => arg.value_parser(value_parser!(PathBuf)).action(ArgAction::Append),
        // Only a later stage of a chain could use the name.
        Syntax::Name => arg.hide(true),
        // `-inf` and `-1e-3` are fills, though they do not look like numbers to clap.
        Syntax::Level | Syntax::Interval(_) => arg.allow_hyphen_values(true),
        _ if name == "fill" => arg.allow_hyphen_values(true),
        _ => arg.allow_negative_numbers(true),
    }
}

/// The options that were given to the command of `op`, or to `run` or `convert`.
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
    program().debug_assert();
}

#[test]
fn the_help_lists_each_command_once() {
    let program = program();
    let mut commands: Vec<_> = program.get_subcommands().map(Command::get_name).collect();
    let mut listed: Vec<_> = sections().flat_map(|(_, names)| names).collect();
    commands.sort_unstable();
    listed.sort_unstable();
    assert_eq!(listed, commands);
}
