//! A filter as the user states it, before it meets a file.
//!
//! Command-line options, chains in words and JSON all become a [`draft::ChainDraft`], which is
//! checked in one place and yields a [`Filter`]. Given a volume's spacing, that resolves into
//! stages. No filter is named here: the readers are given the table of `ops`.

pub mod arithmetic;
pub mod draft;
mod filter;
mod frozen;
pub mod grid;
pub mod json;
mod lengths;
pub mod names;
pub mod op;
pub mod setting;
mod stage_spec;
mod table;
pub mod volumes;
mod window;
mod words;

pub use filter::Filter;
pub use lengths::Lengths;
pub use op::{BACKGROUND, StageInput};
pub use stage_spec::StageSpec;
pub use window::{WINDOW, Window};

use crate::error::Error;

pub fn usage(message: impl Into<String>) -> Error {
    Error::Usage(message.into())
}

/// Says where a mistake was made. Other errors name their own file.
fn located(place: impl std::fmt::Display, error: Error) -> Error {
    match error {
        Error::Usage(mistake) => Error::Usage(format!("{place}: {mistake}")),
        other => other,
    }
}
