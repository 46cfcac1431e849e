//! A filter as the user states it, before it meets a file.
//!
//! Command-line options, chains in words and JSON all become a [`draft::ChainDraft`], which is
//! checked in one place and yields a [`Filter`]. Given a volume's spacing, that resolves into
//! stages. No filter is named here: the readers are given the table of `ops`.

pub mod arithmetic;
pub mod draft;
mod filter;
mod frozen;
pub mod json;
mod lengths;
pub mod names;
pub mod number_block;
pub mod op;
pub mod setting;
mod size;
mod stage_spec;
mod table;
mod window;
mod words;

pub use filter::Filter;
pub use lengths::Lengths;
pub use op::{BACKGROUND, StageInput};
pub use size::{Metric, Size};
pub use stage_spec::StageSpec;
pub use window::{WINDOW, Window};

use crate::{
    error::{Error, ErrorKind},
    message::{Message, usage},
};

/// Puts the place of a mistake before its message. Other errors already name their file.
fn located(place: impl Into<Message>, error: Error) -> Error {
    if error.kind() == ErrorKind::Usage { usage!(place, ": ", error.cause()) } else { error }
}
