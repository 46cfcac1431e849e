//! A filter as the user states it, before it meets a file.
//!
//! Command-line options, chains in words and JSON all become a [`recipe::Recipe`], which is checked
//! in one place and yields a [`Filter`]. Given a volume's spacing, that resolves into stages.

mod chain;
mod grid;
pub mod json;
mod lengths;
pub mod mask;
pub mod recipe;
mod step;
pub mod text;
mod value;
pub mod vocabulary;
pub mod volumes;
mod window;
mod words;

#[cfg(test)]
mod tests;

pub use chain::Filter;
pub use lengths::Lengths;
pub use window::Window;

use crate::error::Error;

fn usage(message: impl Into<String>) -> Error {
    Error::Usage(message.into())
}

/// Says where a mistake was made. Other errors name their own file.
fn located(place: impl std::fmt::Display, error: Error) -> Error {
    match error {
        Error::Usage(mistake) => Error::Usage(format!("{place}: {mistake}")),
        other => other,
    }
}
