//! What is said when the words are no command to run: the help, the version or a mistake.

use std::ffi::OsString;

use clap::{
    Arg, Command,
    error::{ContextKind, ErrorKind},
};
use volfilter::internal::{OPS, nearest, printable};

use super::{commands, help, status, terminal};

/// Prints the answer to words that clap refused, and returns the exit status.
pub fn explain(refusal: clap::Error, words: &[OsString]) -> u8 {
    let program = commands::program_for(words);
    if let Some(mistake) = unknown_word(&refusal, &program, words) {
        terminal::error(&mistake);
        return status::USAGE;
    }
    let refusal = match refusal.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            let is_long = words.iter().any(|word| word == "--help" || word == "help");
            help::laid_out(program, is_long).try_get_matches_from(words).err().unwrap_or(refusal)
        }
        _ => refusal,
    };
    // clap would pass the control characters of an argument on to the terminal.
    let is_safe = |word: &OsString| printable(&word.to_string_lossy()) == word.to_string_lossy();
    if !refusal.use_stderr() || words.iter().all(is_safe) {
        let _ = refusal.print();
    } else {
        refusal.to_string().lines().for_each(terminal::line);
    }
    if refusal.use_stderr() { status::USAGE } else { status::DONE }
}

/// Words the advice on an unknown command or option. clap would suggest any word that shares some
/// letters with it.
fn unknown_word(refusal: &clap::Error, program: &Command, words: &[OsString]) -> Option<String> {
    if refusal.kind() == ErrorKind::InvalidSubcommand {
        let name = refusal.get(ContextKind::InvalidSubcommand)?.to_string();
        let known = Vec::from_iter(program.get_subcommands().map(Command::get_name));
        let advice = match (OPS.in_place_of(&name), nearest(&name, &known)) {
            (Some(ours), _) => format!("try {ours}"),
            (_, Some(near)) => format!("did you mean '{near}'?"),
            _ => "volfilter -h lists the commands".into(),
        };
        return Some(format!("unknown command '{name}'; {advice}"));
    }
    let is_unknown = refusal.kind() == ErrorKind::UnknownArgument;
    let option = refusal.get(ContextKind::InvalidArg).filter(|_| is_unknown)?.to_string();
    let name = option.strip_prefix('-')?.trim_start_matches('-');
    let command = words.iter().skip(1).find_map(|word| program.find_subcommand(word))?;
    let (own, is_a_filters) = (command.get_name(), !OPS.owners(name).is_empty());
    if is_a_filters && let Ok(op) = OPS.named(own) {
        return OPS.parameter(op, name, "--").err().map(|error| error.to_string());
    }
    if is_a_filters && own == "run" {
        let example = "run 'min --size 5 | max' IN OUT";
        return Some(format!("{option} belongs inside the chain, which needs quotes: {example}"));
    }
    let known = command.get_arguments().chain(program.get_arguments()).filter_map(Arg::get_long);
    let advice = match nearest(name, &Vec::from_iter(known)) {
        Some(near) if near == name => format!("it belongs after {own}"),
        Some(near) => format!("did you mean '--{near}'?"),
        None => format!("volfilter {own} --help lists the options"),
    };
    Some(format!("unknown option '{option}'; {advice}"))
}
