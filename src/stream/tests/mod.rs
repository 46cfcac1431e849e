//! Streams a program from memory to memory, for the tests in `backend/tests`.

pub mod memory;

pub use super::devices::named_devices;
