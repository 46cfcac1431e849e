//! The command line: flags become a validated request, and results become messages.

mod commands;
mod filtering;
mod flags;
mod help;
pub mod inspect;
pub mod job_flags;
mod manual;
mod preview;
mod records;
mod signals;
mod stats;
mod status;
mod terminal;
mod values;

use std::{ffi::OsString, io::Write};

use anyhow::{Context, Result};
use clap::{
    ArgMatches, FromArgMatches,
    error::{ContextKind, ContextValue, ErrorKind},
};
use clap_complete::Shell;
use flags::{Chatter, InfoFlags, MergeFlags};
use terminal::{Progress, Verbosity};
use volfilter::internal::{Destination, OPS, Parts, printable};

/// Runs the command and returns its exit status. Every error is reported here. The first of the
/// `words` is the program's name.
pub fn main(words: &[OsString]) -> u8 {
    let matches = match commands::program().try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(refusal) => return explain(&refusal, words),
    };
    signals::watch();
    dispatch(&matches).unwrap_or_else(|error| {
        let status = status::of(&error);
        if status != status::DONE && status != status::INTERRUPTED {
            terminal::error(&format!("{error:#}"));
        }
        status
    })
}

/// Prints the help, the version or a mistake in the flags.
fn explain(refusal: &clap::Error, words: &[OsString]) -> u8 {
    if let Some(ContextValue::String(option)) = refusal.get(ContextKind::InvalidArg)
        && refusal.kind() == ErrorKind::UnknownArgument
        && let Some(name) = option.strip_prefix("--").filter(|name| !OPS.owners(name).is_empty())
        && let Some(command) =
            words.iter().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"))
    {
        let mistake = match OPS.named(&command.to_string_lossy()) {
            Ok(op) => OPS.parameter(op, name, "--").err().map(|error| error.to_string()),
            _ => (command == "run").then(|| format!("{option} belongs inside the chain, which needs quotes: run 'min --size 5 | max' IN OUT")),
        };
        if let Some(mistake) = mistake {
            terminal::error(&mistake);
            return status::USAGE;
        }
    }
    // clap quotes arguments as they are.
    let is_safe = |word: &OsString| printable(&word.to_string_lossy()) == word.to_string_lossy();
    if !refusal.use_stderr() || words.iter().all(is_safe) {
        let _ = refusal.print();
    } else {
        refusal.to_string().lines().for_each(terminal::line);
    }
    if refusal.use_stderr() { status::USAGE } else { status::DONE }
}

fn dispatch(matches: &ArgMatches) -> Result<u8> {
    let (name, matches) = matches.subcommand().context("no command was given")?;
    let verbosity = Chatter::from_arg_matches(matches)?.verbosity();
    match name {
        "merge" => merge(&MergeFlags::from_arg_matches(matches)?, verbosity)?,
        "info" => inspect::info(&InfoFlags::from_arg_matches(matches)?, verbosity)?,
        "stats" => stats::run(&stats::StatsFlags::from_arg_matches(matches)?, verbosity)?,
        "devices" => inspect::devices(matches.get_flag("json"))?,
        "completions" => {
            let shell = *matches.get_one::<Shell>("shell").context("no shell was given")?;
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut commands::program(), "volfilter", &mut script);
            print(&script)?;
        }
        "man" => print(manual::page(commands::program()).as_bytes())?,
        filter => return filtering::run(filter, matches, verbosity),
    }
    Ok(status::DONE)
}

fn merge(flags: &MergeFlags, verbosity: Verbosity) -> Result<()> {
    if flags.existing.skip_existing && Destination::is_written(&flags.output) {
        if matches!(Parts::find(&flags.output), Ok(Some(_))) {
            let output = flags.output.display();
            verbosity.notes(&[format!(
                "{output} exists already, so its parts were not merged; --force would replace it"
            )]);
        } else if verbosity.tells_results() {
            terminal::line(terminal::SKIPPED);
        }
        return Ok(());
    }
    let Some(mut parts) = Parts::find(&flags.output)? else { return Ok(()) };
    let progress = Progress::of_voxels(parts.voxels(), verbosity);
    let notes = parts.merge(flags.existing.policy(), flags.keep_parts, flags.threads, &progress)?;
    drop(progress);
    verbosity.notes(&notes);
    if verbosity.tells_results() {
        terminal::line(&format!("merged {} parts into {}", parts.count(), flags.output.display()));
    }
    Ok(())
}

/// Writes to standard output; `print!` would panic on a closed pipe.
fn print(bytes: &[u8]) -> Result<()> {
    let mut output = std::io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("standard output"),
    }
}

fn print_lines(lines: &[String]) -> Result<()> {
    print(lines.iter().map(|line| printable(line) + "\n").collect::<String>().as_bytes())
}
