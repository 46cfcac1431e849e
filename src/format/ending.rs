//! What the ending of a name says.

use std::path::{Path, PathBuf};

use super::header::Format;

/// Whether the name ends so, in any letter case.
pub(super) fn has_ending(path: &Path, ending: &str) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    let start = name.len().checked_sub(ending.len());
    start.is_some_and(|start| name[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

/// The format that a name announces, and the name without that ending.
pub fn named_format(path: &Path) -> (Option<Format>, PathBuf) {
    let bare = if has_ending(path, ".gz") { path.with_extension("") } else { path.to_owned() };
    let format = match bare.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
        Some("tif" | "tiff" | "btf" | "tf2" | "tf8") => Format::Tiff,
        Some("nii" | "hdr" | "img") => Format::Nifti,
        Some("raw" | "bin") => Format::Raw,
        _ => return (None, bare),
    };
    (Some(format), bare.with_extension(""))
}

/// The name with an ending that announces `format`.
pub fn with_format(path: PathBuf, format: Format) -> PathBuf {
    let (named, stem) = named_format(&path);
    if named == Some(format) {
        return path;
    }
    let mut name = stem.into_os_string();
    name.push(match format {
        Format::Tiff => ".tif",
        Format::Nifti => ".nii",
        Format::Raw => ".raw",
    });
    name.into()
}
