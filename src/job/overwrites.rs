//! Keeps a job from writing over what it reads, under whatever name.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::request::Request;
use crate::{
    error::{Error, Result},
    format::{Coverage, Destination, OpenInput, Role},
    message::usage,
};

/// The numbers of a disk, and of a file on it.
type Identity = (u64, u64);

/// Returns what all names of a file or folder share. Pipes and devices have no identity, as they
/// hold no data. A handle of `same_file` would keep each of thousands of slices open.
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

/// Whether the path is a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    path.exists() && identity(path).is_none()
}

/// Returns the one name for a file that may not exist yet, free of links and `..`.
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
    /// The folders among them of which every file counts as an input.
    trees: HashSet<&'a Path>,
}

impl<'a> Inputs<'a> {
    pub fn new(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let all: HashMap<_, _> =
            paths.into_iter().filter_map(|path| Some((identity(path)?, &**path))).collect();
        let trees = all.values().copied().filter(|path| Role::of(path).owns_its_files()).collect();
        Self { all, trees }
    }

    fn of_job(request: &'a Request, inputs: &'a [OpenInput]) -> Self {
        Self::new(inputs.iter().flat_map(|input| &input.files).chain(&request.also_read))
    }

    /// Refuses an output that is an input, or lies within one.
    pub fn protect_from(&self, output: &Path) -> Result<()> {
        let input_at = |path: &Path| self.all.get(&identity(path)?).copied();
        if let Some(input) = input_at(output) {
            return Err(refusal(output, "is the same file as", input));
        }
        let above = if self.trees.is_empty() { PathBuf::new() } else { true_name(output) };
        match above.ancestors().filter_map(input_at).find(|input| self.trees.contains(input)) {
            Some(tree) => Err(refusal(output, "lies within", tree)),
            None => Ok(()),
        }
    }

    /// Refuses an output that holds an input among the files that writing may replace.
    pub fn protect_from_contents(&self, output: &Path, coverage: Coverage) -> Result<()> {
        let Some(own) = identity(output) else { return Ok(()) };
        let is_output = |folder: &Path| identity(folder) == Some(own);
        let is_replaced = |input: &&&Path| match coverage {
            Coverage::Files => false,
            Coverage::Folder => input.is_file() && true_name(input).parent().is_some_and(is_output),
            Coverage::Tree => true_name(input).ancestors().any(is_output),
        };
        self.protect_from(output)?;
        let replaced = self.all.values().filter(is_replaced).min();
        replaced.map_or(Ok(()), |input| Err(refusal(output, "holds", input)))
    }
}

fn refusal(output: &Path, relation: &str, input: &Path) -> Error {
    let input = input.display();
    let cause = format!("it {relation} the input {input}, which is never overwritten");
    Error::file(output, cause + "; choose another name")
}

/// Refuses a report, timeline or preview that has the name of another output, or lies in an output
/// that is about to be replaced as a whole.
pub fn check_distinct(side_files: &[PathBuf], outputs: &[PathBuf]) -> Result<()> {
    for (index, file) in side_files.iter().enumerate() {
        let name = true_name(file);
        let mut others = side_files[..index].iter().chain(outputs);
        if !is_stream(file) && others.any(|other| true_name(other) == name) {
            let file = file.display();
            return Err(usage!("{file} is named for two outputs; rename one"));
        }
        let holds_it = |output: &PathBuf| {
            Role::of(output).owns_its_files() && name.starts_with(true_name(output))
        };
        if outputs.iter().any(holds_it) {
            let file = file.display();
            return Err(usage!("{file} lies in the output; put it beside that"));
        }
    }
    Ok(())
}

/// Refuses a job whose output, shard's `part` or side files would replace an input or each other.
pub fn check_output(
    request: &Request,
    inputs: &[OpenInput],
    to: &Destination,
    part: Option<PathBuf>,
) -> Result<()> {
    let (inputs, mut outputs) = (Inputs::of_job(request, inputs), to.files()?);
    outputs.extend(part);
    match to.path() {
        Some(output) => inputs.protect_from_contents(output, to.coverage())?,
        None => outputs.extend(cfg!(unix).then(|| "/dev/stdout".into())),
    }
    outputs.iter().chain(&request.also_written).try_for_each(|it| inputs.protect_from(it))?;
    check_distinct(&request.also_written, &outputs)
}

/// As `check_output`, for a job that writes only side files.
pub fn check_side_files(request: &Request, inputs: &[OpenInput]) -> Result<()> {
    let inputs = Inputs::of_job(request, inputs);
    request.also_written.iter().try_for_each(|file| inputs.protect_from(file))?;
    check_distinct(&request.also_written, &[])
}

/// Refuses to skip a file that has changed since its output was written. The time of a folder or a
/// store tells nothing, as it changes with any file that is put there.
pub fn check_not_newer(input: &Path, output: &Path) -> Result<()> {
    let changed = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    // A time in the future comes from a wrong clock, and no output could ever follow it.
    let is_newer = |(input, output)| output < input && input <= SystemTime::now();
    if !input.is_file()
        || is_stream(input)
        || !changed(input).zip(changed(output)).is_some_and(is_newer)
    {
        return Ok(());
    }
    let cause = format!("it is newer than its output {}", output.display());
    Err(Error::file(
        input,
        cause + "; delete the output to compute it again, or touch it to keep it",
    ))
}
