//! Keeps a job from writing over what it reads, under whatever name.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::request::Request;
use crate::{
    error::{Error, Result},
    format::{OpenInput, is_store},
};

/// The numbers of a disk, and of a file on it.
type Identity = (u64, u64);

/// What all names of one file or folder share. Pipes and devices have none, as they hold no data.
/// A handle of `same_file` would keep each of thousands of slices open.
fn identity(path: &Path) -> Option<Identity> {
    let _found = path.metadata().ok().filter(|found| found.is_file() || found.is_dir())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        Some((_found.dev(), _found.ino()))
    }
    #[cfg(windows)]
    {
        let handle = winapi_util::Handle::from_path_any(path).ok()?;
        let found = winapi_util::file::information(&handle).ok()?;
        Some((found.volume_serial_number(), found.file_index()))
    }
}

pub fn is_stream(path: &Path) -> bool {
    path.exists() && identity(path).is_none()
}

/// One name for a file that may not exist yet, free of links and `..`.
pub fn true_name(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => true_name(parent).join(name),
        _ => path,
    })
}

/// The files and folders that a job reads.
pub struct Inputs<'a> {
    all: HashMap<Identity, &'a Path>,
    /// Those that are Zarr stores, of which every file counts.
    stores: HashSet<&'a Path>,
}

impl<'a> Inputs<'a> {
    pub fn new(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let all: HashMap<_, _> =
            paths.into_iter().filter_map(|path| Some((identity(path)?, &**path))).collect();
        Self { stores: all.values().copied().filter(|path| is_store(path)).collect(), all }
    }

    pub fn of_job(request: &'a Request, inputs: &'a [OpenInput]) -> Self {
        Self::new(inputs.iter().flat_map(|input| &input.files).chain(&request.also_read))
    }

    pub fn protect_from(&self, output: &Path) -> Result<()> {
        let input_at = |path: &Path| self.all.get(&identity(path)?).copied();
        if let Some(input) = input_at(output) {
            return Err(refusal(output, "is the same file as", input));
        }
        let above = if self.stores.is_empty() { PathBuf::new() } else { true_name(output) };
        match above.ancestors().filter_map(input_at).find(|input| self.stores.contains(input)) {
            Some(store) => Err(refusal(output, "lies within", store)),
            None => Ok(()),
        }
    }

    /// Writing a Zarr store replaces all that its folder holds.
    pub fn protect_from_store(&self, store: &Path) -> Result<()> {
        let Some(output) = identity(store) else { return Ok(()) };
        self.protect_from(store)?;
        let is_inside = |input: &&&Path| {
            true_name(input).ancestors().any(|above| identity(above).as_ref() == Some(&output))
        };
        self.all
            .values()
            .filter(is_inside)
            .min()
            .map_or(Ok(()), |it| Err(refusal(store, "holds", it)))
    }

    /// Writing a folder replaces the slices that it holds, whatever their names.
    pub fn protect_from_folder(&self, folder: &Path) -> Result<()> {
        let Some(output) = identity(folder) else { return Ok(()) };
        let is_inside = |input: &&&Path| {
            input.is_file()
                && true_name(input).parent().and_then(identity).as_ref() == Some(&output)
        };
        match self.all.values().find(is_inside) {
            Some(input) => Err(refusal(folder, "holds", input)),
            None => self.protect_from(folder),
        }
    }
}

fn refusal(output: &Path, relation: &str, input: &Path) -> Error {
    let input = input.display();
    let cause = format!("it {relation} the input {input}, which is never overwritten");
    Error::file(output, cause + "; choose another name")
}

/// Refuses a report, timeline or preview that has the name of another output, or lies in a store
/// that is about to be replaced.
pub fn check_distinct(side_files: &[PathBuf], outputs: &[PathBuf]) -> Result<()> {
    for (index, file) in side_files.iter().enumerate() {
        let name = true_name(file);
        let mut others = side_files[..index].iter().chain(outputs);
        if !is_stream(file) && others.any(|other| true_name(other) == name) {
            let file = file.display();
            return Err(Error::Usage(format!("{file} is named for two outputs; rename one")));
        }
        if outputs.iter().any(|output| is_store(output) && name.starts_with(true_name(output))) {
            let file = file.display();
            return Err(Error::Usage(format!("{file} lies in the output; put it beside that")));
        }
    }
    Ok(())
}

/// For a job that writes only side files: none may be an input, or have the name of another.
pub fn check_side_files(request: &Request, inputs: &[OpenInput]) -> Result<()> {
    let inputs = Inputs::of_job(request, inputs);
    request.also_written.iter().try_for_each(|file| inputs.protect_from(file))?;
    check_distinct(&request.also_written, &[])
}
