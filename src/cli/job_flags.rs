//! The flags that set a job's `Options`. The Python package takes them as keywords.

use clap::{Args, Command, FromArgMatches};
use volfilter::internal::Request;

use super::flags::RunFlags;

fn command() -> Command {
    RunFlags::augment_args(Command::new("run").no_binary_name(true))
}

/// Their names, without dashes in front.
pub fn job_flags() -> Vec<String> {
    let command = command();
    let flags = command.get_arguments().filter(|flag| {
        flag.get_id() != "skip_existing"
            && !matches!(flag.get_help_heading(), Some("Batches and clusters" | "Records"))
    });
    flags.filter_map(|flag| flag.get_long().map(String::from)).collect()
}

/// Reads words such as `--memory=2G`.
pub fn job_request(words: &[String]) -> Result<Request, String> {
    let matches = command().try_get_matches_from(words);
    let flags = matches.and_then(|matches| RunFlags::from_arg_matches(&matches));
    let request = |flags: RunFlags| Request {
        options: flags.options(),
        is_compression_open: flags.compress.is_none(),
        ..Request::default()
    };
    flags.map(request).map_err(|refusal| {
        // The paragraphs after the first are about using the command.
        let text = refusal.to_string();
        let mistake = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Vec::from_iter(mistake.split_whitespace()).join(" ")
    })
}
