//! Pairs each input of a batch with its output, and refuses clashes before any work.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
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
    error::{Error, Result},
    format::{
        Foreign, Format, Packing, files_behind, files_named, foreign_file, is_image_store,
        is_store, looks_like_volume,
    },
    graph::compile::CHAIN_MASK,
    job::{
        further,
        overwrites::{Inputs, check_distinct, is_stream, true_name},
        request::Request,
    },
    text::{counted, listed},
};

pub struct FilePair {
    pub input: PathBuf,
    pub output: PathBuf,
    /// Which series of the input it is, under `--series all`.
    pub series: Option<usize>,
}

impl FilePair {
    pub fn clash_with(&self, other_input: &Path) -> Error {
        Error::Usage(format!(
            "{} and {} would both be written to {}; use --recursive on a folder above them, \
             or filter them apart",
            other_input.display(),
            self.input.display(),
            self.output.display()
        ))
    }
}

/// Makers' TIFFs. An output has none of the tags that such a name promises.
const MAKERS_ENDINGS: [&str; 6] = ["stk", "lsm", "qptiff", "flex", "svs", "ndpi"];

/// Also returns notes on the volumes that a search has to pass over.
pub fn list(
    inputs: &[PathBuf],
    out_dir: &Path,
    recursive: bool,
    request: &Request,
) -> Result<(Vec<FilePair>, Groups, Vec<String>)> {
    if out_dir.metadata().is_ok_and(|found| !found.is_dir()) {
        return Err(Error::file(out_dir, "it is a file, but --out-dir needs a folder"));
    }
    let mut search = Search {
        entries: Vec::new(),
        format: request.options.format,
        takes_raw: request.options.raw.is_some(),
        include: &request.include,
        passed_over: BTreeMap::new(),
        groups: Vec::new(),
        left_out: Vec::new(),
    };
    let mut notes = Vec::new();
    for input in inputs {
        if recursive && input.is_dir() && !is_image_store(input) {
            let before = search.entries.len();
            search.descend(input, out_dir);
            let foreign = search.take_notes();
            if search.entries.len() == before {
                let known = listed(&Format::searched_titles(), "or");
                let patterns: Vec<_> = request.include.iter().map(Include::to_string).collect();
                let cause = match &patterns[..] {
                    [] => format!("there is no {known} file under it"),
                    _ => format!(
                        "no {known} file under it matches --include {}",
                        listed(&patterns, "or")
                    ),
                };
                return Err(Error::file(input, [&[cause], &foreign[..]].concat().join("; ")));
            }
            notes.extend(foreign.iter().map(|note| format!("{}: {note}", input.display())));
            continue;
        }
        // `.` and `..` have their names only once they are resolved.
        let named = if input.file_name().is_some() { input.clone() } else { true_name(input) };
        let name = named.file_name().filter(|_| input != Path::new("-")).ok_or_else(|| {
            Error::Usage(format!("{} has no name to give an output in --out-dir", input.display()))
        })?;
        search.add(input, out_dir.join(name));
    }
    notes.extend(groups::take_partial(&mut search.groups, &search.left_out));
    let mut members = members::take_repeated(&mut search.entries, &request.options);
    if request.takes_all_series {
        series::expand(&mut search.entries, &mut members, &request.options);
    }
    if let Some((name, pipe)) = further::files(&request.filter).find(|(_, path)| is_stream(path))
        && search.entries.len() > 1
    {
        return Err(Error::Usage(format!(
            "the {} {} is a pipe, but each input reads it anew; name a file",
            if name == CHAIN_MASK { "mask" } else { "volume" },
            pipe.display()
        )));
    }
    check_level(&search.entries, request)?;
    check_clashes(&search.entries, &members, request)?;
    Ok((search.entries, Groups::new(search.groups, &request.options)?, notes))
}

struct Search<'a> {
    entries: Vec<FilePair>,
    format: Option<Format>,
    takes_raw: bool,
    include: &'a [Include],
    /// By the title of a format: the first of its files, and how many there are.
    passed_over: BTreeMap<&'static str, (&'static Foreign, PathBuf, u64)>,
    /// The Zarr groups that it has entered, and the stores that `--include` does not match.
    groups: Vec<FilePair>,
    left_out: Vec<PathBuf>,
}

impl Search<'_> {
    fn add(&mut self, input: &Path, output: PathBuf) {
        let is_makers =
            |ending: &OsStr| MAKERS_ENDINGS.iter().any(|it| ending.eq_ignore_ascii_case(it));
        let output = match output.extension().is_some_and(is_makers) && !input.is_dir() {
            true if !self.takes_raw => output.with_extension("tif"),
            _ => output,
        };
        let output = match self.format {
            Some(Format::Tiff) | None if input.is_dir() && !is_store(input) => output.join(""),
            Some(format) => format.rename(output),
            None => output,
        };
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
        let below = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        while let Some(found) = walk.next() {
            let path = match &found {
                Ok(entry) if is_image_store(entry.path()) => {
                    walk.skip_current_dir();
                    Some(entry.path())
                }
                Ok(entry) => {
                    if is_store(entry.path()) {
                        let (input, output) =
                            (entry.path().into(), out_dir.join(below(entry.path())));
                        self.groups.push(FilePair { input, output, series: None });
                    }
                    Some(entry.path()).filter(|path| !path.is_dir())
                }
                // Opening it as an input then reports the cause, and the rest of the batch goes on.
                Err(error) => error.path().filter(|_| error.loop_ancestor().is_none()),
            };
            let Some(path) = path.filter(|it| is_searched(it)) else { continue };
            let below = &below(path);
            let is_included =
                self.include.is_empty() || self.include.iter().any(|it| it.matches(below));
            if path.is_dir() && !is_store(path) || is_included && self.takes(path) {
                self.add(path, out_dir.join(below));
            } else if is_store(path) {
                self.left_out.push(path.to_owned());
            } else if is_included
                && let Some(format) = foreign_file(path).filter(|it| it.holds_volumes())
            {
                let first = || (format, below.to_owned(), 0);
                self.passed_over.entry(format.title).or_insert_with(first).2 += 1;
            }
        }
    }

    fn take_notes(&mut self) -> Vec<String> {
        let note = |(format, first, count): (&Foreign, PathBuf, u64)| {
            let files = counted(count, "file");
            format.not_read(&format!("passed over {files} such as {first:?}: that is"))
        };
        std::mem::take(&mut self.passed_over).into_values().map(note).collect()
    }

    fn takes(&self, file: &Path) -> bool {
        if self.takes_raw {
            // Raw files have any ending, so a pattern is the better guide.
            !self.include.is_empty() || matches!(Format::named_by(file), Some((Format::Raw, _)))
        } else {
            is_store(file) || looks_like_volume(file)
        }
    }
}

/// The level holds for the outputs that have levels. There must be one, and it must suit them all.
fn check_level(entries: &[FilePair], request: &Request) -> Result<()> {
    let Some(level) = request.options.compression_level else { return Ok(()) };
    let packing = |FilePair { output, .. }: &FilePair| {
        let format = Format::named_by(output).map_or(Format::Tiff, |named| named.0);
        Packing::in_batch(output, request.compression(format))
    };
    let has_any = entries.iter().any(|entry| packing(entry).has_levels());
    for entry in entries.iter().filter(|entry| !has_any || packing(entry).has_levels()) {
        let wrong = |cause| Error::Usage(format!("{}: {cause}", entry.output.display()));
        packing(entry).at_level(level).map_err(wrong)?;
    }
    Ok(())
}

fn check_clashes(entries: &[FilePair], members: &[PathBuf], request: &Request) -> Result<()> {
    let mut taken = HashMap::new();
    for entry in entries {
        if let Some(other) = taken.insert(clash_key(&entry.output), &entry.input) {
            return Err(entry.clash_with(other));
        }
    }
    let further = further::files(&request.filter).map(|(_, path)| path);
    let read = entries.iter().map(|entry| &entry.input).chain(further);
    let read: Vec<_> = read.flat_map(|path| files_behind(path)).collect();
    let inputs = Inputs::new(read.iter().chain(members).chain(&request.also_read));
    let outputs: Vec<_> = entries.iter().map(|entry| entry.output.clone()).collect();
    let written = outputs.iter().flat_map(|output| files_behind(output));
    written.chain(request.also_written.clone()).try_for_each(|it| inputs.protect_from(&it))?;
    outputs.iter().filter(|it| is_store(it)).try_for_each(|it| inputs.protect_from_store(it))?;
    check_distinct(&request.also_written, &outputs)
}

/// Equal for outputs that would write the same file.
fn clash_key(output: &Path) -> PathBuf {
    let key = files_named(output).swap_remove(0);
    // Their usual file systems ignore case.
    if cfg!(any(windows, target_os = "macos")) {
        key.as_os_str().to_ascii_lowercase().into()
    } else {
        key
    }
}
