//! Words the library's messages for Python, and turns its errors into exceptions.

use pyo3::{
    PyErr,
    exceptions::{PyFileExistsError, PyOSError, PyRuntimeError, PyValueError},
};
use volfilter::{
    Error,
    internal::{ErrorKind, JobOption, Message, OPTIONS, Piece},
};

/// Python's keyword for an option is the command's flag, with `_` for `-`.
pub fn keyword(name: &str) -> String {
    name.replace('-', "_")
}

/// Names keywords as they are passed. The options of a filter stay flags, as they are in a chain.
pub fn worded(message: &Message) -> String {
    message.0.iter().map(worded_piece).collect()
}

fn worded_piece(piece: &Piece) -> String {
    let (name, value) = match piece {
        Piece::Text(text) => return text.clone(),
        Piece::ForCommand(_) => return String::new(),
        Piece::DeviceList => return "volfilter.devices()".into(),
        Piece::JobOption(option, value) => (option.name(), value.as_deref()),
        Piece::Parameter(name, value) => (*name, value.as_deref()),
    };
    let is_keyword = ["mask", "type", "voxel-size"].contains(&name)
        || matches!(piece, Piece::JobOption(it, _) if OPTIONS.iter().any(|row| row.option == *it));
    match value {
        _ if name == JobOption::Force.name() => "force=True".into(),
        _ if name == JobOption::With.name() => match value.and_then(|it| it.split_once('=')) {
            Some((volume, _)) => format!("volumes={{\"{volume}\": ...}}"),
            None => "volumes=".into(),
        },
        _ if !is_keyword && matches!(piece, Piece::Parameter(..)) => piece.to_string(),
        _ if !is_keyword => format!("the command's {piece}"),
        Some(text) if text.parse::<u64>().is_err() => format!("{}=\"{text}\"", keyword(name)),
        number => format!("{}={}", keyword(name), number.unwrap_or_default()),
    }
}

pub fn exception(error: Error) -> PyErr {
    /// `errno.EEXIST` on every system that Python supports.
    const EXISTS: i32 = 17;
    if let Error::Io { path, cause } = &error
        && let Some(number) = cause.raw_os_error()
    {
        // Python shows the number itself. On Windows it derives `errno` from the last argument.
        let text = cause.to_string().replace(&format!(" (os error {number})"), "");
        let path = path.as_os_str().to_owned();
        return PyOSError::new_err((number, text, path, cfg!(windows).then_some(number)));
    }
    let text = worded(&error.message());
    match error.kind() {
        ErrorKind::Exists(path) => {
            PyFileExistsError::new_err((EXISTS, worded(&error.cause()), path.into_os_string()))
        }
        ErrorKind::File(_) => PyOSError::new_err(text),
        ErrorKind::Usage | ErrorKind::Data => PyValueError::new_err(text),
        ErrorKind::Device | ErrorKind::Interrupted => PyRuntimeError::new_err(text),
    }
}
