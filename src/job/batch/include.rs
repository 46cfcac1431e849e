//! The patterns of `--include`.

use std::{fmt, path::Path, str::FromStr};

use glob::{MatchOptions, Pattern};

use crate::message::{JobOption, Message, message};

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
    type Err = Message;

    fn from_str(text: &str) -> Result<Self, Message> {
        if text.contains('{') && text.contains(',') {
            let option = JobOption::Include;
            return Err(message!(
                "braces are not expanded; give ",
                option,
                " once for each pattern"
            ));
        }
        let advice = |cause| message!("{cause}; give a pattern such as '*_bold.nii.gz'");
        Pattern::new(text.trim_start_matches("./")).map(Self).map_err(|error| advice(error.msg))
    }
}

impl fmt::Display for Include {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.0)
    }
}
