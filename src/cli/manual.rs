//! The manual page: every command, and each shared option once.

use clap::{Arg, Command};
use roff::{Roff, bold, italic, roman};

use super::{commands::sections, help};

/// The headings of the options that belong to one command alone.
const OWN_HEADINGS: [Option<&str>; 2] = [None, Some("Filter")];

pub fn page(mut program: Command) -> String {
    program = program.disable_help_subcommand(true);
    program.build();
    let mut page = Roff::new();
    let version = format!("volfilter {}", program.get_version().unwrap_or_default());
    page.control("TH", ["VOLFILTER", "1", "\"\"", &version]);
    page.control("SH", ["NAME"]).text([roman(format!("volfilter - {}", about(&program)))]);
    page.control("SH", ["SYNOPSIS"]).text([bold("volfilter"), roman(" COMMAND [OPTIONS] ...")]);
    page.control("PP", []).text([roman(format!("INPUT and OUTPUT: {}.", help::FILES))]);
    examples(&mut page, &program);

    let shared: Vec<Arg> = (program.find_subcommand("run").into_iter())
        .flat_map(Command::get_arguments)
        .filter(|arg| !OWN_HEADINGS.contains(&arg.get_help_heading()))
        .cloned()
        .collect();
    for (heading, names) in sections() {
        page.control("SH", [format!("COMMANDS: {}", heading.to_uppercase()).as_str()]);
        for name in names {
            let Some(command) = program.find_subcommand_mut(name) else { continue };
            page.control("SS", [command.get_name()]).text([roman(about(command) + ".")]);
            verbatim(&mut page, &command.render_usage().to_string());
            let is_shared = |arg: &Arg| shared.iter().any(|other| other.get_id() == arg.get_id());
            let is_plain =
                |arg: &Arg| arg.is_hide_set() || arg.get_id() == "help" || arg.get_id() == "files";
            let own = command.get_arguments().filter(|arg| !is_shared(arg) && !is_plain(arg));
            own.for_each(|arg| option(&mut page, arg));
            examples(&mut page, command);
        }
    }

    page.control("SH", ["SHARED OPTIONS"]);
    let mut headings: Vec<_> = shared.iter().filter_map(Arg::get_help_heading).collect();
    headings.dedup();
    for heading in headings {
        page.control("SS", [heading]);
        let options = shared.iter().filter(|arg| arg.get_help_heading() == Some(heading));
        options.for_each(|arg| option(&mut page, arg));
    }
    page.render()
}

fn about(command: &Command) -> String {
    command.get_about().unwrap_or_default().to_string()
}

fn option(page: &mut Roff, arg: &Arg) {
    let short = arg.get_short().map(|letter| format!("-{letter}, "));
    let long = arg.get_long().map(|name| format!("--{name} "));
    let choices: Vec<_> =
        arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let value = match arg.get_value_names() {
        _ if !arg.get_action().takes_values() => String::new(),
        Some([name, ..]) if choices.is_empty() => name.to_string(),
        _ => choices.join("|"),
    };
    page.control("TP", [])
        .text([bold(short.into_iter().chain(long).collect::<String>()), italic(value)]);
    page.text([roman(arg.get_help().unwrap_or_default().to_string())]);
}

fn examples(page: &mut Roff, command: &Command) {
    verbatim(page, &command.get_after_help().unwrap_or_default().to_string());
}

fn verbatim(page: &mut Roff, text: &str) {
    page.control("PP", []).control("nf", []);
    for line in text.lines() {
        page.text([roman(line)]);
    }
    page.control("fi", []);
}
