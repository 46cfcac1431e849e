//! The text of an error or a note, with the options that it mentions kept as data.
//!
//! The command calls an option `--force`, Python calls it `force=True`, and Rust calls it
//! `overwrite`. The library therefore never spells an option in its sentences. It builds a
//! [`Message`] with [`message!`], and each front end spells the mentions in its own way. Nobody
//! searches or rewrites the text, so a file name that looks like a flag stays as it is.

use std::fmt;

/// An option of a job. Its name in kebab case is the command's flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum JobOption {
    Axes,
    Channel,
    Chunks,
    Compress,
    CompressLevel,
    Crop,
    Dataset,
    Device,
    DeviceMemory,
    Force,
    Format,
    Freeze,
    Include,
    Levels,
    Mask,
    Memory,
    OutDir,
    Preview,
    PreviewAt,
    Raw,
    RawEndian,
    RawOffset,
    Recursive,
    Report,
    Series,
    Shard,
    SkipExisting,
    SlabDepth,
    Sync,
    Table,
    Threads,
    Time,
    Timeline,
    Type,
    Values,
    VoxelSize,
    With,
    ZRange,
    ZarrVersion,
}

impl JobOption {
    /// The flag without its dashes.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Mentions this option with a value, as in `--axes zyx`.
    pub fn set_to(self, value: impl fmt::Display) -> Piece {
        Piece::JobOption(self, Some(value.to_string()))
    }
}

/// Mentions an option of a filter, such as `sigma`, by its name in the table of ops.
pub fn parameter(name: &'static str) -> Piece {
    Piece::Parameter(name, None)
}

/// Mentions an option of a filter with a value, as in `--size 5,5,1`.
pub fn parameter_set_to(name: &'static str, value: impl fmt::Display) -> Piece {
    Piece::Parameter(name, Some(value.to_string()))
}

/// One part of a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    /// Words that every front end shows as they are.
    Text(String),
    JobOption(JobOption, Option<String>),
    Parameter(&'static str, Option<String>),
    /// The front end's way to list the devices, such as `volfilter devices`.
    DeviceList,
    /// Advice that only users of the command can follow. Other front ends leave it out.
    ForCommand(Message),
}

/// The text of an error or a note.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Message(pub Vec<Piece>);

/// Builds a [`Message`] from string literals, which may capture variables as in `format!`, and
/// from anything else that converts into a message.
///
/// For example: `message!("TIFF cannot hold {sample}; give ", JobOption::Type.set_to("u16"))`.
macro_rules! message {
    (@add $whole:ident;) => {};
    (@add $whole:ident; $text:literal $(, $($rest:tt)*)?) => {
        $whole.push(format!($text));
        $crate::message::message!(@add $whole; $($($rest)*)?);
    };
    (@add $whole:ident; $part:expr $(, $($rest:tt)*)?) => {
        $whole.push($part);
        $crate::message::message!(@add $whole; $($($rest)*)?);
    };
    ($($parts:tt)+) => {{
        let mut whole = $crate::message::Message::default();
        $crate::message::message!(@add whole; $($parts)+);
        whole
    }};
}
pub(crate) use message;

/// Builds an error of the kind `Usage` from the same parts as [`message!`].
macro_rules! usage {
    ($($parts:tt)+) => {
        $crate::error::Error::usage($crate::message::message!($($parts)+))
    };
}
pub(crate) use usage;

impl Message {
    /// Puts the name of a file in front, as in `in.tif: it is empty`.
    #[must_use]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        message!("{subject}: ", self)
    }

    pub fn mentions(&self, option: JobOption) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::JobOption(it, _) if *it == option))
    }

    pub fn push(&mut self, more: impl Into<Self>) {
        self.0.extend(more.into().0);
    }
}

/// Spells an option as the command does.
impl fmt::Display for Piece {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (name, value) = match self {
            Self::Text(text) => return out.write_str(text),
            Self::DeviceList => return out.write_str("`volfilter devices`"),
            Self::ForCommand(advice) => return advice.fmt(out),
            Self::JobOption(option, value) => (option.name(), value),
            Self::Parameter(name, value) => (*name, value),
        };
        write!(out, "--{name}")?;
        value.iter().try_for_each(|value| write!(out, " {value}"))
    }
}

impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|piece| piece.fmt(out))
    }
}

/// Reports hold the command's words, whichever front end writes them.
impl serde::Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl std::error::Error for Message {}

impl From<Piece> for Message {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl From<JobOption> for Message {
    fn from(option: JobOption) -> Self {
        Piece::JobOption(option, None).into()
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Piece::Text(text).into()
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Self> for Message {
    fn from(message: &Self) -> Self {
        message.clone()
    }
}

impl From<&String> for Message {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}
