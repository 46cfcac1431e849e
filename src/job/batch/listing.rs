//! Pairs each input of a batch with its output, and refuses clashes before any work.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use same_file::is_same_file;
use walkdir::WalkDir;

use super::{
    Include,
    groups::{self, Groups},
    members, series,
};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{
        Coverage, Foreign, Format, Role, batch_name, batch_packing, files_behind, files_named,
        foreign_file, is_named_raw, looks_like_volume,
    },
    graph::compile::CHAIN_MASK,
    job::{
        further,
        overwrites::{Inputs, check_distinct, is_stream, true_name},
        request::Request,
        table::JobName,
    },
    message::{JobOption, Message, message, usage},
    text::{counted, listed},
};

/// One input of a batch, with its output.
pub struct FilePair {
    pub input: PathBuf,
    pub output: PathBuf,
    /// Which series of the input is read, if the batch takes all series.
    pub series: Option<usize>,
}

impl FilePair {
    /// Returns what a table calls this input.
    pub fn name(&self, request: &Request) -> JobName {
        let series = self.series.or(Some(0)).filter(|_| request.takes_all_series);
        (self.input.display().to_string(), series)
    }

    /// Returns the request for this input's series.
    pub fn request<'a>(&self, common: &'a Request) -> Cow<'a, Request> {
        let mut request = Cow::Borrowed(common);
        self.series.inspect(|&series| request.to_mut().options.series = Some(series));
        request
    }

    /// Puts the input's name in an error, since among many files each must say which it is about.
    pub fn blame(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Data | ErrorKind::Usage => Error::file(&self.input, error.cause()),
            ErrorKind::Device => Error::device(error.cause().about(self.input.display())),
            _ => error,
        }
    }

    pub fn clash_with(&self, other_input: &Path) -> Error {
        let [other, input, output] = [other_input, &self.input, &self.output].map(Path::display);
        usage!(
            "{other} and {input} would both be written to {output}; use ",
            JobOption::Recursive,
            " on a folder above them, or filter them apart"
        )
    }
}

/// Returns the pairs, the groups to mirror, and notes on the volumes that a search passed over.
pub fn list(
    inputs: &[PathBuf],
    out_dir: &Path,
    recursive: bool,
    request: &Request,
) -> Result<(Vec<FilePair>, Groups, Vec<Message>)> {
    if out_dir.metadata().is_ok_and(|found| !found.is_dir()) {
        let cause = message!("it is a file, but ", JobOption::OutDir, " needs a folder");
        return Err(Error::file(out_dir, cause));
    }
    let Search { entries, mut groups, members, mut notes, left_out, .. } =
        search(inputs, out_dir, recursive, request)?;
    notes.extend(groups::take_partial(&mut groups, &left_out));
    check_level(&entries, request)?;
    check_clashes(&entries)?;
    let outputs = Vec::from_iter(entries.iter().map(|entry| entry.output.clone()));
    protect_inputs(&entries, &members, &outputs, request)?;
    Ok((entries, Groups::new(groups, &request.options)?, notes))
}

/// Lists the inputs as a batch would, for a command that gives them no outputs.
pub fn inputs_to_read(
    inputs: &[PathBuf],
    recursive: bool,
    request: &Request,
) -> Result<(Vec<FilePair>, Vec<Message>)> {
    if inputs.iter().any(|input| input == "-") {
        return Err(usage!("standard input can only be read alone, and as one series; name files"));
    }
    let Search { entries, members, notes, .. } = search(inputs, Path::new(""), recursive, request)?;
    protect_inputs(&entries, &members, &[], request).map(|()| (entries, notes))
}

fn search<'a>(
    inputs: &[PathBuf],
    out_dir: &Path,
    recursive: bool,
    request: &'a Request,
) -> Result<Search<'a>> {
    let mut search = Search {
        format: request.options.format,
        takes_raw: request.options.raw.is_some(),
        include: &request.include,
        ..Search::default()
    };
    for input in inputs {
        if recursive && input.is_dir() && Role::of(input) != Role::Volume {
            let before = search.entries.len();
            search.descend(input, out_dir);
            let foreign = search.take_notes();
            if search.entries.len() == before {
                let known = listed(&Format::searched_titles(), "or");
                let patterns: Vec<_> = request.include.iter().map(Include::to_string).collect();
                let patterns = JobOption::Include.set_to(listed(&patterns, "or"));
                let cause = match request.include[..] {
                    [] => message!("there is no {known} file under it"),
                    _ => message!("no {known} file under it matches ", patterns),
                };
                let cause = foreign.into_iter().fold(cause, |all, note| message!(all, "; ", note));
                return Err(Error::file(input, cause));
            }
            search.notes.extend(foreign.into_iter().map(|note| note.about(input.display())));
            continue;
        }
        // `.` and `..` have their names only once they are resolved.
        let named = if input.file_name().is_some() { input.clone() } else { true_name(input) };
        let name = named.file_name().filter(|_| input != Path::new("-")).ok_or_else(|| {
            let input = input.display();
            usage!("{input} has no name to give an output in ", JobOption::OutDir)
        })?;
        search.add(input, out_dir.join(name));
    }
    search.members = members::take_repeated(&mut search.entries, &request.options);
    if request.takes_all_series {
        series::expand(&mut search.entries, &mut search.members, &request.options);
    }
    if let Some((name, pipe)) = further::files(&request.filter).find(|(_, path)| is_stream(path))
        && search.entries.len() > 1
    {
        return Err(Error::usage(format!(
            "the {} {} is a pipe, but each input reads it anew; name a file",
            if name == CHAIN_MASK { "mask" } else { "volume" },
            pipe.display()
        )));
    }
    Ok(search)
}

/// Collects the volumes under folders.
#[derive(Default)]
struct Search<'a> {
    entries: Vec<FilePair>,
    /// The files that belong to the volume of an entry, and so have none of their own.
    members: Vec<PathBuf>,
    notes: Vec<Message>,
    format: Option<Format>,
    takes_raw: bool,
    include: &'a [Include],
    /// For each format that is not read, by its title: its first file, and how many there are.
    passed_over: BTreeMap<&'static str, (&'static Foreign, PathBuf, u64)>,
    /// The collections that the search has entered.
    groups: Vec<FilePair>,
    /// The folders of volumes that the search did not take.
    left_out: Vec<PathBuf>,
}

impl Search<'_> {
    fn add(&mut self, input: &Path, output: PathBuf) {
        let output = batch_name(input, output, self.format, self.takes_raw);
        self.entries.push(FilePair { input: input.to_owned(), output, series: None });
    }

    fn descend(&mut self, folder: &Path, out_dir: &Path) {
        let is_searched = |path: &Path| {
            let is_hidden =
                path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            let is_out_dir = || path.is_dir() && is_same_file(path, out_dir).unwrap_or(false);
            path == folder || !is_hidden && !is_out_dir()
        };
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let mut walk = walk.filter_entry(|entry| is_searched(entry.path()));
        while let Some(found) = walk.next() {
            let path = match &found {
                Ok(entry) => Some(entry.path()),
                // Opening it as an input then reports the cause, and the rest of the batch goes on.
                Err(error) => error.path().filter(|_| error.loop_ancestor().is_none()),
            };
            let Some(path) = path.filter(|it| is_searched(it)) else { continue };
            let (role, below) = (Role::of(path), path.strip_prefix(folder).unwrap_or(path));
            let output = out_dir.join(below);
            match role {
                _ if found.is_err() => {}
                Role::Volume => walk.skip_current_dir(),
                Role::Collection => {
                    self.groups.push(FilePair { input: path.into(), output, series: None });
                    continue;
                }
                Role::Plain if path.is_dir() => continue,
                Role::Plain => {}
            }
            let is_included =
                self.include.is_empty() || self.include.iter().any(|it| it.matches(below));
            let is_unreadable_folder = role == Role::Plain && path.is_dir();
            if is_unreadable_folder || is_included && self.takes(path) {
                self.add(path, output);
            } else if role.owns_its_files() {
                self.left_out.push(path.to_owned());
            } else if is_included
                && let Some(format) = foreign_file(path).filter(|it| it.holds_volumes())
            {
                let first = || (format, below.to_owned(), 0);
                self.passed_over.entry(format.title).or_insert_with(first).2 += 1;
            }
        }
    }

    fn take_notes(&mut self) -> Vec<Message> {
        let note = |(format, first, count): (&Foreign, PathBuf, u64)| {
            let files = counted(count, "file");
            format.not_read(&format!("passed over {files} such as {first:?}: that is"))
        };
        std::mem::take(&mut self.passed_over).into_values().map(note).collect()
    }

    fn takes(&self, file: &Path) -> bool {
        if self.takes_raw {
            // Raw files have any ending, so a pattern is the better guide.
            !self.include.is_empty() || is_named_raw(file)
        } else {
            Role::of(file).owns_its_files() || looks_like_volume(file)
        }
    }
}

/// A compression level applies to the outputs whose compression has levels. Refuses a level if
/// there is no such output, or if the level does not suit them all.
fn check_level(entries: &[FilePair], request: &Request) -> Result<()> {
    let Some(level) = request.options.compression_level else { return Ok(()) };
    let packing =
        |pair: &FilePair| batch_packing(&pair.output, request.output_choice().compression);
    let has_any = entries.iter().any(|entry| packing(entry).has_levels());
    for entry in entries.iter().filter(|entry| !has_any || packing(entry).has_levels()) {
        let wrong = |cause: Message| Error::usage(cause.about(entry.output.display()));
        packing(entry).at_level(level).map_err(wrong)?;
    }
    Ok(())
}

fn check_clashes(entries: &[FilePair]) -> Result<()> {
    let mut taken = HashMap::new();
    for entry in entries {
        if let Some(other) = taken.insert(clash_key(&entry.output), &entry.input) {
            return Err(entry.clash_with(other));
        }
    }
    Ok(())
}

/// Refuses outputs and side files that would replace an input, or each other.
fn protect_inputs(
    entries: &[FilePair],
    members: &[PathBuf],
    outputs: &[PathBuf],
    request: &Request,
) -> Result<()> {
    let further = further::files(&request.filter).map(|(_, path)| path);
    let read = entries.iter().map(|entry| &entry.input).chain(further);
    let read: Vec<_> = read.flat_map(|path| files_behind(path)).collect();
    let inputs = Inputs::new(read.iter().chain(members).chain(&request.also_read));
    let written = outputs.iter().flat_map(|output| files_behind(output));
    written.chain(request.also_written.clone()).try_for_each(|it| inputs.protect_from(&it))?;
    let mut trees = outputs.iter().filter(|it| Role::of(it).owns_its_files());
    trees.try_for_each(|tree| inputs.protect_from_contents(tree, Coverage::Tree))?;
    check_distinct(&request.also_written, outputs)
}

/// Returns a key that is equal for outputs that would write the same file.
fn clash_key(output: &Path) -> PathBuf {
    let key = files_named(output).swap_remove(0);
    // The usual file systems of Windows and macOS ignore case.
    if cfg!(any(windows, target_os = "macos")) {
        key.as_os_str().to_ascii_lowercase().into()
    } else {
        key
    }
}
