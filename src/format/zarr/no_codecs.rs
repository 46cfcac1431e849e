//! Stands in for `codecs.rs` in a build without the `zarr` feature.

use std::io;

use serde_json::Value;

use crate::format::io::fault::refuse;

pub fn check_support() -> io::Result<()> {
    refuse!("this build has no Zarr; build volfilter with the zarr feature")
}

pub fn encode_blosc(_samples: &[u8], _width: usize, _settings: (&str, u8)) -> io::Result<Vec<u8>> {
    check_support().map(|()| unreachable!())
}

pub enum Codecs {}

impl Codecs {
    pub fn new(_metadata: &Value) -> io::Result<Self> {
        check_support().map(|()| unreachable!())
    }

    pub fn type_name(&self) -> String {
        match *self {}
    }

    pub fn compression(&self) -> String {
        match *self {}
    }

    pub fn key(&self, _index: &[usize]) -> String {
        match *self {}
    }

    pub fn fill(&self) -> &[u8] {
        match *self {}
    }

    pub fn decode(&self, _stored: Vec<u8>, _shape: &[usize]) -> io::Result<Vec<u8>> {
        match *self {}
    }
}
