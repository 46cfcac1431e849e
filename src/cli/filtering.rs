//! The commands that turn inputs into outputs: each filter, `run` and `convert`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgMatches;
use volfilter::{
    Error, Input, Runner,
    internal::{
        Batch, ChainDraft, ErrorKind, Finished, Job, Location, OPS, Op, Request, SideFile, Summary,
        counted, duration, failed_inputs, freeze,
    },
};

use super::{
    commands,
    flags::RunFlags,
    parsed, print_lines,
    records::Records,
    sheet::Sheet,
    signals, status,
    terminal::{self, Progress, Verbosity},
};

fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::usage(message.into()).into())
}

pub fn run(
    command: &str,
    matches: &ArgMatches,
    request: Request,
    verbosity: Verbosity,
) -> Result<u8> {
    let flags: RunFlags = parsed(matches);
    let mut files = flags.files.clone();
    let op = OPS.named(command).ok();
    let settings = commands::settings(op, matches);
    let spec = matches.try_get_one::<PathBuf>("spec").ok().flatten();
    let draft = match (command, spec) {
        (_, Some(spec)) => ChainDraft::from_file(OPS, spec)?.amended(settings)?,
        ("run", None) => chain(&mut files)?.amended(settings)?,
        _ => ChainDraft::command(op, settings),
    };
    let draft = draft.knowing(Vec::new());
    let request = Request {
        filter: draft.build().map_err(|error| stray_expression(op, matches).unwrap_or(error))?,
        shard: flags.shard,
        skip_existing: flags.skip_existing,
        table: flags.table.is_some(),
        preview: flags.preview.is_some(),
        preview_at: flags.preview_at,
        also_read: draft.files().into_iter().chain(spec.cloned()).collect(),
        also_written: Records::paths(&flags).cloned().collect(),
        ..request
    };
    Records::check_endings(&flags)?;
    match request.options.memory {
        Some(_) => return_freed_memory(),
        None => keep_freed_memory(),
    }
    if let Some(spec) = &flags.freeze {
        return write_frozen(&request, &files, spec, verbosity);
    }
    match (&flags.out_dir, &files[..]) {
        (Some(_), []) => usage("give at least one INPUT after --out-dir DIR"),
        (Some(out_dir), inputs) => {
            batch(&Batch::new(inputs, out_dir, flags.recursive, request)?, &flags, verbosity)
        }
        (None, _) if request.takes_all_series => {
            usage("--series all gives an output for each series, so it needs --out-dir DIR")
        }
        (None, [input, output]) => {
            let [input, output] = [input, output].map(Location::from_argument);
            for (option, path) in [("--report", &flags.report), ("--table", &flags.table)] {
                if output.is_standard_output()
                    && path
                        .as_ref()
                        .is_some_and(|it| Location::from_argument(it).is_standard_output())
                {
                    return usage(format!(
                        "the output and {option} cannot both go to standard output; name a file for one"
                    ));
                }
            }
            single(&request, &input, Some(&output), &flags, verbosity)
        }
        (None, [input]) if request.table || request.preview => {
            single(&request, &Location::from_argument(input), None, &flags, verbosity)
        }
        (None, [] | [_]) => {
            usage(format!("give an INPUT and an OUTPUT; see volfilter {command} --help"))
        }
        (None, more) => usage(format!(
            "there are {} names, starting with '{}', for one INPUT and one OUTPUT; for many inputs \
             use --out-dir DIR, and write per-axis values with commas, as in --size 7,7,3",
            more.len(),
            more[0].display()
        )),
    }
}

/// Explains the mistake if an unknown option or a file stands in the place of the expression.
fn stray_expression(op: Option<&Op>, matches: &ArgMatches) -> Option<Error> {
    let (op, text) = op.zip(matches.try_get_one::<String>("expression").ok()?)?;
    if let Some(option) = text.strip_prefix("--").filter(|it| it.starts_with(char::is_alphabetic)) {
        return OPS.parameter(op, option.split('=').next()?, "--").err();
    }
    (text.contains(['.', '/']) && Path::new(text).exists()).then(|| {
        let name = op.name;
        Error::usage(format!(
            "{name} needs an EXPRESSION before INPUT, as in {name} 'v * 2' INPUT OUTPUT"
        ))
    })
}

/// Makes glibc return freed memory. It otherwise keeps megabytes of buffers for each thread, which
/// no budget counts.
fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these calls only set two numbers of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 400 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 600 << 10);
    }
}

/// Frees one large buffer, because glibc then keeps up to twice that much freed memory. Otherwise
/// each compressed strip would get its buffers from the system anew, and the threads would queue.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
}

/// Takes the chain, which is the first word after `run`.
fn chain(words: &mut Vec<PathBuf>) -> Result<ChainDraft> {
    let is_file = |word: &PathBuf| word.is_file() && OPS.named(&word.to_string_lossy()).is_err();
    match words.first().filter(|word| !is_file(word)).and_then(|word| word.to_str()) {
        Some(text) => {
            let draft = ChainDraft::from_text(OPS, text, Path::new(""))?;
            words.remove(0);
            Ok(draft)
        }
        None => {
            usage("run needs a chain first, as in run 'min | max' INPUT OUTPUT, or --spec FILE")
        }
    }
}

fn single(
    request: &Request,
    input: &Location,
    output: Option<&Location>,
    flags: &RunFlags,
    verbosity: Verbosity,
) -> Result<u8> {
    let runner = Runner::for_command(&request.options)?;
    let without_output = || Job::without_output(request, Input::at(input, &request.options)?);
    // With --skip-existing, a table that is missing is still made.
    let has_table = flags.table.as_ref().map(|path| path != "-" && path.is_file());
    let job = match output.map(|output| Job::unless_done(request, input, output)).transpose()? {
        Some(Some(job)) => Some(job),
        Some(None) if has_table != Some(false) => None,
        None if request.skip_existing && has_table == Some(true) => None,
        _ => Some(without_output()?),
    };
    let Some(job) = job else {
        if verbosity.tells_results() || flags.dry_run {
            terminal::line(terminal::SKIPPED);
        }
        return Ok(status::DONE);
    };
    // Doubts about the input should not wait for the end of a long run.
    verbosity.notes(job.report().messages());
    let told = job.report().messages().len();
    let mut records = Records::start(flags, request, Vec::new())?;
    if flags.dry_run {
        return print_lines(&Summary(&job.plan(&runner)?).plan()).map(|()| status::DONE);
    }
    let progress = Progress::of_voxels(job.report().voxels(), verbosity);
    let report = job.run(&runner, &progress)?;
    drop(progress);
    let summary = Summary(&report);
    verbosity.notes(&report.messages()[told..]);
    verbosity.notes(&summary.counts());
    records.table.iter_mut().for_each(|file| file.put(0, report.table()));
    records.finish(|| report.to_json(), &summary.headline(), summary.spans(), summary.preview())?;
    verbosity.results(summary.marked());
    if verbosity == Verbosity::Verbose {
        summary.plan().iter().chain([&summary.times()]).for_each(|line| terminal::line(line));
    }
    if verbosity.tells_results() {
        terminal::line(&summary.headline());
    }
    Ok(status::DONE)
}

fn write_frozen(
    request: &Request,
    inputs: &[PathBuf],
    spec: &Path,
    verbosity: Verbosity,
) -> Result<u8> {
    // If the user forgot the spec's name, the first input would be taken for it and overwritten.
    if spec != "-" && !spec.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        return usage(format!("--freeze {}: end the name in .json", spec.display()));
    }
    if inputs.is_empty() || request.takes_all_series {
        return usage("--freeze SPEC.json takes one series of each INPUT, and at least one INPUT");
    }
    let file = SideFile::create(spec, request.options.policy())?;
    let runner = Runner::for_command(&request.options)?;
    let inputs: Vec<_> = inputs.iter().map(Location::from_argument).collect();
    // The total is known once the inputs are open. Until then, a total of 0 would show as 100%.
    let progress = Progress::of_voxels(1, verbosity);
    let (filter, notes) = freeze(request, &inputs, &runner, &progress)?;
    drop(progress);
    verbosity.notes(&notes);
    file.finish(filter.to_json().as_bytes())?;
    if verbosity.tells_results() {
        let inputs = counted(inputs.len() as u64, "input");
        terminal::line(&format!("wrote the levels of {inputs} to {}", spec.display()));
    }
    Ok(status::DONE)
}

fn batch(batch: &Batch, flags: &RunFlags, verbosity: Verbosity) -> Result<u8> {
    let (mut records, is_dry) =
        (Records::start(flags, batch.request(), batch.job_names())?, flags.dry_run);
    let sheet = records.preview.take().zip(flags.preview.as_ref());
    let sheet = sheet.map(|(file, path)| Sheet::new(file, path, batch.files())).transpose()?;
    verbosity.notes(batch.notes());
    let progress = Progress::of_files(batch.files(), verbosity);
    signals::expect_outputs(batch.files());
    let record = batch.run(is_dry, records.table.as_mut(), &|file, preview| {
        if !matches!(file.result, Ok(Some(_))) {
            signals::expect_one_less();
        }
        tell(file, verbosity == Verbosity::Verbose && !is_dry, verbosity);
        sheet.iter().for_each(|sheet| sheet.put(file, preview.as_ref()));
        progress.advance(1);
    });
    drop(progress);
    let repeats = record.files_with_repeated_notes() as u64;
    if repeats > 0 && verbosity > Verbosity::Quiet {
        let files = counted(repeats, "more file");
        terminal::line(&format!("the same holds for {files}; --report lists them"));
    }
    if is_dry {
        let plans: Vec<_> = record.reports().map(|report| Summary(report).plan()).collect();
        print_lines(&plans.join(&String::new()))?;
    }

    match &record.groups {
        Ok(notes) => verbosity.notes(notes),
        Err(error) => terminal::error(&error.to_string()),
    }
    let errors: Vec<_> = record.files.iter().filter_map(|it| it.result.as_ref().err()).collect();
    let done = record.reports().count();
    let counts = format!(
        "{}: {done} {}, {} skipped, {} failed",
        counted(batch.files() as u64, "file"),
        if is_dry { "planned" } else { "done" },
        batch.files() - done - errors.len(),
        errors.len(),
    );
    let summary = format!("{counts}, in {}", duration(record.seconds));
    let chain = record.reports().next().map(|report| Summary(report).chain() + " on ");
    // A run that wrote nothing leaves the earlier sheet, which still shows the outputs.
    let keeps_sheet = done == 0 && flags.preview.as_ref().is_some_and(|it| it.is_file());
    let written = [
        records.finish(|| record.to_json(), &summary, &record.spans(), None),
        sheet
            .filter(|_| !keeps_sheet)
            .map_or(Ok(()), |it| it.finish(&(chain.unwrap_or_default() + &counts))),
    ];
    let unwritten = Vec::from_iter(written.into_iter().filter_map(Result::err));
    unwritten.iter().for_each(|error| terminal::error(&error.to_string()));
    if !errors.is_empty() {
        let failed = record.files.iter().filter(|it| it.result.is_err()).map(|it| it.input);
        terminal::line(&format!("{summary}; {}", failed_inputs(failed)));
    } else if verbosity.tells_results() {
        terminal::line(&summary);
    }
    Ok(match &errors[..] {
        [] if record.groups.is_ok() && unwritten.is_empty() => status::DONE,
        errors if errors.iter().any(|error| error.kind() == ErrorKind::Device) => status::DEVICE,
        _ => status::FILE_OR_DATA,
    })
}

/// Prints what there is to say about one file of a batch.
fn tell(file: &Finished, names_each: bool, verbosity: Verbosity) {
    let outcome = match &file.result {
        Err(error) => return terminal::error(&error.to_string()),
        Ok(None) => "skipped, as it exists already".into(),
        Ok(Some(report)) => {
            verbosity.notes(&file.new_notes);
            verbosity.notes(&Summary(report).counts());
            verbosity.results(Summary(report).marked());
            Summary(report).headline()
        }
    };
    if names_each {
        terminal::line(&format!("{}: {outcome}", file.output.display()));
    }
}
