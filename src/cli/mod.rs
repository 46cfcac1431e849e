//! The command line: flags become a validated request, and results become messages.

mod canvas;
mod commands;
mod filtering;
mod flags;
mod help;
pub mod inspect;
mod manual;
mod preview;
mod records;
mod refusals;
mod sheet;
mod signals;
mod stats;
mod terminal;

use std::{ffi::OsString, io::Write};

use anyhow::{Context, Result};
use clap::{ArgMatches, FromArgMatches};
use clap_complete::Shell;
use flags::MergeFlags;
use terminal::{Progress, Verbosity};
use volfilter::{
    Error, Options,
    internal::{Destination, ErrorKind, Parts, printable},
};

/// The exit statuses.
mod status {
    pub const DONE: u8 = 0;
    pub const FILE_OR_DATA: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const DEVICE: u8 = 3;
    pub const INTERRUPTED: u8 = 130;
}

/// Runs the command and returns its exit status. Every error is reported here. The first of the
/// `words` is the program's name.
pub fn main(words: &[OsString]) -> u8 {
    let matches = match commands::program_for(words).try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(refusal) => return refusals::explain(refusal, words),
    };
    signals::watch();
    dispatch(&matches).unwrap_or_else(|error| {
        let status = match error.downcast_ref::<Error>().map(|it| (it, it.kind())) {
            // A reader such as `head` has taken all that it wants.
            Some((Error::Io { cause, .. }, _)) if is_closed_pipe(cause) => return status::DONE,
            Some((_, ErrorKind::Interrupted)) => return status::INTERRUPTED,
            Some((_, ErrorKind::Usage)) => status::USAGE,
            Some((_, ErrorKind::Device)) => status::DEVICE,
            _ => status::FILE_OR_DATA,
        };
        terminal::error(&format!("{error:#}"));
        status
    })
}

fn dispatch(matches: &ArgMatches) -> Result<u8> {
    let (name, matches) = matches.subcommand().expect("clap requires a command");
    let (options, verbosity) = (flags::options(matches)?, Verbosity::of(matches));
    match name {
        "merge" => merge(&parsed(matches), &options, verbosity)?,
        "info" => inspect::info(&parsed(matches), &options, verbosity)?,
        "stats" => {
            return stats::run(&parsed(matches), flags::request(matches, options), verbosity);
        }
        "devices" => inspect::devices(matches.get_flag("json"))?,
        "completions" => {
            let shell = *matches.get_one::<Shell>("SHELL").expect("clap requires a shell");
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut commands::program(|_| true),
                "volfilter",
                &mut script,
            );
            print(&script)?;
        }
        "man" => print(&manual::page().expect("writing to memory cannot fail"))?,
        filter => {
            return filtering::run(filter, matches, flags::request(matches, options), verbosity);
        }
    }
    Ok(status::DONE)
}

fn parsed<Flags: FromArgMatches>(matches: &ArgMatches) -> Flags {
    Flags::from_arg_matches(matches).expect("the command was built from these flags")
}

fn merge(flags: &MergeFlags, options: &Options, verbosity: Verbosity) -> Result<()> {
    if flags.skip_existing && Destination::is_written(&flags.output) {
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
    let Some(parts) = Parts::find(&flags.output)? else { return Ok(()) };
    let progress = Progress::of_voxels(parts.voxels(), verbosity);
    let notes = parts.merge(options.policy(), flags.keep_parts, options.threads, &progress)?;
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
        Err(cause) if is_closed_pipe(&cause) => Ok(()),
        written => written.context("standard output"),
    }
}

fn is_closed_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}

fn print_lines(lines: &[String]) -> Result<()> {
    print(lines.iter().map(|line| printable(line) + "\n").collect::<String>().as_bytes())
}
