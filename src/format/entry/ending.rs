//! What the ending of a name says.

use std::path::{Path, PathBuf};

/// Whether the name has this ending, in any letter case.
pub fn has_ending(path: &Path, ending: &str) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    let start = name.len().checked_sub(ending.len());
    start.is_some_and(|start| name[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

/// Returns the name without a closing `.gz`.
pub fn without_gzip(path: &Path) -> PathBuf {
    if has_ending(path, ".gz") { path.with_extension("") } else { path.to_owned() }
}

/// If the name has one of these endings, with or without `.gz`, returns the rest of the name.
pub fn stem_before(path: &Path, endings: &[&str]) -> Option<PathBuf> {
    let bare = without_gzip(path);
    let extension = bare.extension()?;
    let is_it = |ending: &&str| extension.eq_ignore_ascii_case(&ending[1..]);
    endings.iter().any(is_it).then(|| bare.with_extension(""))
}
