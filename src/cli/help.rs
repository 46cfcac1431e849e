//! Lays out the help. `-h` fits a screen, and `--help` goes on with the options that commands share.

use clap::{Arg, Command};

use super::commands::sections;

const MOST_COLUMNS: usize = 100;

/// Gives the program and its commands their help. This is done only once help is asked for.
pub fn laid_out(program: Command, is_long: bool) -> Command {
    let template = overview(&program, is_long);
    let program = program.max_term_width(MOST_COLUMNS).help_template(template);
    // Only the commands that were named have examples, and only their help can be shown.
    program.mut_subcommands(|it| match it.get_after_help() {
        Some(_) => of_command(it, is_long),
        None => it,
    })
}

/// Lists the commands by their purpose. clap itself lists all of them under one heading.
fn overview(program: &Command, is_long: bool) -> String {
    let (bold, title) = (program.get_styles().get_literal(), program.get_styles().get_header());
    let width = program.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut text = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names) in sections() {
        text += &format!("{title}{heading}:{title:#}\n");
        if !is_long {
            text.extend(names.chunks(7).map(|it| format!("  {bold}{}{bold:#}\n", it.join("  "))));
            continue;
        }
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            text += &format!("  {bold}{name:width$}{bold:#}  {about}\n");
        }
        text += "\n";
    }
    if is_long {
        return text + &format!("{title}Options:{title:#}\n{{options}}{{after-help}}");
    }
    let (examples, _) = examples_and_more(program);
    text + &format!("\n{examples}\n\n`volfilter --help` tells what each command does.")
}

/// Starts with the command's own options, which have no heading, and its examples.
fn of_command(command: Command, is_long: bool) -> Command {
    let only = |is_own: bool| {
        move |arg: Arg| {
            let is_hidden = arg.is_hide_set() || arg.get_help_heading().is_none() != is_own;
            arg.hide(is_hidden)
        }
    };
    let own = command.clone().mut_args(only(true)).disable_help_flag(true).after_help(None);
    let name = format!("volfilter {}", command.get_name());
    let own = own.bin_name(&name).max_term_width(MOST_COLUMNS).render_help();
    // The examples are part of the template, as clap would otherwise break their lines.
    let (examples, more) = examples_and_more(&command);
    let shared = command.get_arguments().filter(|it| it.get_help_heading().is_some());
    let shared = Vec::from_iter(shared.filter_map(Arg::get_long));
    let usual = ["border", "mask", "type", "crop", "table", "force", "memory", "device", "axes"];
    let usual = Vec::from_iter(usual.into_iter().filter(|it| shared.contains(it)));
    let (rest, last) = match is_long {
        true => ("\n\n{all-args}", more),
        false if usual.is_empty() => ("", None),
        false => ("", Some(format!("--help adds the rest: --{}, ...", usual.join(", --")))),
    };
    let template = format!("{}\n{examples}{{after-help}}{rest}", own.ansi());
    let command = command.mut_args(only(false)).help_template(template).after_help(None);
    last.into_iter().fold(command, Command::after_help)
}

/// Splits the text after a command's options at its first empty line.
fn examples_and_more(command: &Command) -> (String, Option<String>) {
    let text = command.get_after_help().unwrap_or_default().to_string();
    let mut parts = text.splitn(2, "\n\n").map(String::from);
    (parts.next().unwrap_or_default(), parts.next())
}
