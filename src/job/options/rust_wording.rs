//! Words messages and errors for the Rust API, with the names of its fields and methods.

use super::OPTIONS;
use crate::{
    error::{Error, ErrorKind},
    message::{JobOption, Message, Piece},
};

impl Message {
    pub(crate) fn for_rust(&self) -> String {
        self.0.iter().map(worded_piece).collect()
    }
}

fn worded_piece(piece: &Piece) -> String {
    use JobOption::{Mask, Type, VoxelSize, With};
    let (name, value) = match piece {
        Piece::Text(_) | Piece::DeviceList => return piece.to_string(),
        Piece::ForCommand(_) => return String::new(),
        Piece::Parameter(name, value) => (*name, value),
        // These are methods of `Filter`.
        Piece::JobOption(option @ (Mask | Type | VoxelSize | With), value) => {
            (option.name(), value)
        }
        Piece::JobOption(option, value) => match OPTIONS.iter().find(|row| row.option == *option) {
            Some(row) => (row.field, value),
            None => return format!("the command's {piece}"),
        },
    };
    let name = if name == "type" { "output_type".into() } else { name.replace('-', "_") };
    value.as_ref().map_or(format!("`{name}`"), |value| format!("`{name}` {value}"))
}

impl Error {
    /// Turns the library's own form into a public variant. Every public function ends with this.
    pub(crate) fn worded(self) -> Self {
        let Self::Unworded(kind, cause) = self else { return self };
        let cause = cause.for_rust();
        match kind {
            ErrorKind::File(path) | ErrorKind::Exists(path) => Self::File { path, cause },
            ErrorKind::Data => Self::Data(cause),
            ErrorKind::Usage => Self::Usage(cause),
            ErrorKind::Device => Self::Device(cause),
            ErrorKind::Interrupted => Self::Interrupted,
        }
    }
}
