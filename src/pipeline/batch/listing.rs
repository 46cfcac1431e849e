//! Pairs each input of a batch with its output, and refuses clashes before any work.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    format::{Format, files_behind, files_named, looks_like_volume},
    pipeline::{
        guard::{Identity, Inputs, check_distinct, identity, is_stream, true_name},
        request::Request,
    },
    text::listed,
};

pub struct Entry {
    pub input: PathBuf,
    pub output: PathBuf,
}

pub fn list(
    inputs: &[PathBuf],
    out_dir: &Path,
    recursive: bool,
    request: &Request,
) -> Result<Vec<Entry>> {
    if out_dir.metadata().is_ok_and(|found| !found.is_dir()) {
        return Err(Error::file(out_dir, "it is a file, but --out-dir needs a folder"));
    }
    let mut search = Search {
        entries: Vec::new(),
        out_dir: identity(out_dir),
        ancestors: Vec::new(),
        format: request.options.format,
        takes_raw: request.options.raw.is_some(),
    };
    for input in inputs {
        if recursive && input.is_dir() {
            let before = search.entries.len();
            search.descend(input, out_dir);
            if search.entries.len() == before {
                let known = listed(&Format::searched_titles(), "or");
                return Err(Error::file(input, format!("there is no {known} file under it")));
            }
            continue;
        }
        // `.` and `..` have their names only once they are resolved.
        let named = if input.file_name().is_some() { input.clone() } else { true_name(input) };
        let name = named.file_name().filter(|_| input != Path::new("-")).ok_or_else(|| {
            Error::Usage(format!("{} has no name to give an output in --out-dir", input.display()))
        })?;
        search.add(input, out_dir.join(name));
    }
    if let Some(mask) = &request.filter.mask
        && search.entries.len() > 1
        && is_stream(mask)
    {
        return Err(Error::Usage(format!(
            "the mask {} is a pipe, but each input reads it anew; name a file",
            mask.display()
        )));
    }
    check_clashes(&search.entries, request)?;
    Ok(search.entries)
}

struct Search {
    entries: Vec<Entry>,
    out_dir: Option<Identity>,
    /// The folders on the way down, so that a link back up is not followed.
    ancestors: Vec<Option<Identity>>,
    format: Option<Format>,
    takes_raw: bool,
}

impl Search {
    fn add(&mut self, input: &Path, output: PathBuf) {
        let output = match self.format {
            Some(Format::Tiff) | None if input.is_dir() => output.join(""),
            Some(format) => format.rename(output),
            None => output,
        };
        self.entries.push(Entry { input: input.to_owned(), output });
    }

    fn descend(&mut self, folder: &Path, mirror: &Path) {
        let names = fs::read_dir(folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        });
        // Opening it as an input then reports the cause, and the rest of the batch goes on.
        let Ok(mut names) = names else { return self.add(folder, mirror.to_owned()) };
        names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
        names.sort();
        self.ancestors.push(identity(folder));
        for name in names {
            let path = folder.join(&name);
            if path.is_dir() {
                let own = identity(&path);
                if own != self.out_dir && !self.ancestors.contains(&own) {
                    self.descend(&path, &mirror.join(name));
                }
            } else if self.takes(&path) {
                self.add(&path, mirror.join(name));
            }
        }
        self.ancestors.pop();
    }

    fn takes(&self, file: &Path) -> bool {
        if self.takes_raw {
            matches!(Format::named_by(file), Some((Format::Raw, _)))
        } else {
            looks_like_volume(file)
        }
    }
}

fn check_clashes(entries: &[Entry], request: &Request) -> Result<()> {
    let mut taken = HashMap::new();
    for Entry { input, output } in entries {
        if let Some(other) = taken.insert(clash_key(output), input) {
            return Err(Error::Usage(format!(
                "{} and {} would both be written to {}; use --recursive on a folder above them, \
                 or filter them apart",
                other.display(),
                input.display(),
                output.display()
            )));
        }
    }
    let read: Vec<_> = entries.iter().flat_map(|entry| files_behind(&entry.input)).collect();
    let inputs = Inputs::new(read.iter().chain(&request.also_read));
    let outputs: Vec<_> = entries.iter().map(|entry| entry.output.clone()).collect();
    let written = outputs.iter().flat_map(|output| files_behind(output));
    written.chain(request.also_written.clone()).try_for_each(|it| inputs.protect_from(&it))?;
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
