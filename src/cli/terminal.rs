//! Everything that goes to standard error: messages and the progress bar.

use std::{
    io::{IsTerminal, Write},
    sync::OnceLock,
    time::Duration,
};

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use volfilter::{Observer, internal::printable};

pub const SKIPPED: &str = "skipped: the output exists already";

static BAR: OnceLock<ProgressBar> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

impl Verbosity {
    pub fn of(matches: &clap::ArgMatches) -> Self {
        match (matches.get_flag("quiet"), matches.get_flag("verbose")) {
            (true, _) => Self::Quiet,
            (_, true) => Self::Verbose,
            _ => Self::Normal,
        }
    }

    /// Scripts get silence on success, unless they ask for more.
    pub fn tells_results(self) -> bool {
        self == Self::Verbose || (self == Self::Normal && is_interactive())
    }

    /// Prints a number that the user is likely to be after, also where no terminal shows it.
    pub fn results(self, text: Option<String>) {
        text.filter(|_| self > Self::Quiet).inspect(|text| line(text));
    }

    pub fn notes(self, notes: &[impl ToString]) {
        if self > Self::Quiet {
            notes.iter().for_each(|note| labelled("note", "1;33", &note.to_string()));
        }
    }
}

fn is_interactive() -> bool {
    std::io::stderr().is_terminal()
}

fn is_coloured() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    // On Windows, only Windows Terminal understands escape sequences by default.
    let capable = !cfg!(windows) || !variable("WT_SESSION").is_empty();
    is_interactive() && capable && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

fn write_line(line: &str) {
    // A single write keeps the lines of parallel jobs whole. If it fails, nobody can be told.
    let write = || drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
    BAR.get().map_or_else(write, |bar| bar.suspend(write));
}

fn labelled(label: &str, colour: &str, message: &str) {
    // A mistake in an expression ends in two lines: the expression, and a caret under it.
    let message = match message.rsplitn(3, "\n  ").collect::<Vec<_>>()[..] {
        [caret, text, cause] if caret.trim_start_matches(' ') == "^" => {
            [cause, text, caret].map(printable).join("\n  ")
        }
        _ => printable(message),
    };
    write_line(&match is_coloured() {
        true => format!("volfilter: \x1b[{colour}m{label}:\x1b[0m {message}"),
        false => format!("volfilter: {label}: {message}"),
    });
}

pub fn error(message: &str) {
    labelled("error", "1;31", message);
}

pub fn line(message: &str) {
    write_line(&printable(message));
}

/// A bar with rate and time left, shown only on a terminal and until it is dropped.
pub struct Progress {
    counts_voxels: bool,
}

impl Progress {
    pub fn of_voxels(total: u64, verbosity: Verbosity) -> Self {
        show(total, "{percent:>3}%  {rate} Mvoxel/s", verbosity);
        Self { counts_voxels: true }
    }

    pub fn of_files(total: usize, verbosity: Verbosity) -> Self {
        show(total as u64, "{pos}/{len} files  {per_sec:1}", verbosity);
        Self { counts_voxels: false }
    }

    pub fn advance(&self, steps: u64) {
        BAR.get().into_iter().for_each(|bar| bar.inc(steps));
    }
}

fn show(total: u64, figures: &str, verbosity: Verbosity) {
    if verbosity == Verbosity::Quiet || !is_interactive() {
        return;
    }
    let template = format!("{{elapsed:>3}} [{{wide_bar}}] {figures}  {{left}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    let style = style.with_key("left", |state: &ProgressState, line: &mut dyn std::fmt::Write| {
        // The estimate is zero until there is a rate.
        let _ = match state.eta() {
            Duration::ZERO if state.fraction() < 1.0 => write!(line, "?"),
            left => write!(line, "{:#}", HumanDuration(left)),
        };
    });
    let style = style.with_key("rate", |state: &ProgressState, line: &mut dyn std::fmt::Write| {
        let _ = write!(line, "{:.1}", state.per_sec() / 1e6);
    });
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
    bar.tick();
    BAR.get_or_init(|| bar).enable_steady_tick(Duration::from_millis(200));
}

impl Observer for Progress {
    fn started(&self, voxels: u64) {
        if let Some(bar) = BAR.get().filter(|_| self.counts_voxels) {
            // One job of several may start, after their total has been told.
            bar.set_length(bar.length().unwrap_or(0).max(bar.position() + voxels));
        }
    }

    fn written(&self, voxels: u64) {
        if self.counts_voxels {
            self.advance(voxels);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear_progress();
    }
}

pub fn clear_progress() {
    BAR.get().into_iter().for_each(ProgressBar::finish_and_clear);
}
