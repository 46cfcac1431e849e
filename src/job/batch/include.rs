//! The patterns of `--include`.

use std::{fmt, path::Path, str::FromStr};

use glob::{MatchOptions, Pattern};

/// A pattern for a file's name or, if it has slashes, for the end of its path.
#[derive(Clone, Debug)]
pub struct Include(Pattern);

impl Include {
    /// `path` starts below the folder that is searched.
    pub(super) fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
        (0..names.len()).any(|first| self.0.matches_with(&names[first..].join("/"), options))
    }
}

impl FromStr for Include {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('{') && text.contains(',') {
            return Err("braces are not expanded; give --include once for each pattern".into());
        }
        let advice = |cause| format!("{cause}; give a pattern such as '*_bold.nii.gz'");
        Pattern::new(text.trim_start_matches("./")).map(Self).map_err(|error| advice(error.msg))
    }
}

impl fmt::Display for Include {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.0)
    }
}
