//! Builds small TIFF files with any tags, right or wrong.

use std::{collections::BTreeMap, fs};

use tempfile::{NamedTempFile, TempPath};

/// An OME document for images like the forged ones.
pub fn ome_xml(sizes: &str, planes: &str) -> String {
    format!(
        r#"<OME><Image ID="I"><Pixels DimensionOrder="XYZCT" SizeX="4" SizeY="4" {sizes}>{planes}</Pixels></Image></OME>"#
    )
}

pub fn file_of(bytes: &[u8]) -> TempPath {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&path, bytes).unwrap();
    path
}

/// Begins as one sound page of 4x4 bytes, whose data is at offset 8.
pub struct Forged {
    /// Each tag's type, count and values.
    tags: BTreeMap<u16, (u16, usize, Vec<u8>)>,
    data: Vec<u8>,
    pages: usize,
    loops: bool,
}

impl Forged {
    pub const VOXELS: [u8; 16] = *b"0123456789abcdef";

    pub fn new() -> Self {
        let blank = Self { tags: BTreeMap::new(), data: Vec::new(), pages: 1, loops: false };
        blank.set(256, &[4]).set(257, &[4]).set(258, &[8]).set(273, &[8]).strip(1, &Self::VOXELS)
    }

    pub fn set(mut self, code: u16, values: &[u32]) -> Self {
        self.tags
            .insert(code, (4, values.len(), values.iter().flat_map(|v| v.to_le_bytes()).collect()));
        self
    }

    pub fn bytes(mut self, code: u16, bytes: &[u8]) -> Self {
        self.tags.insert(code, (1, bytes.len(), bytes.into()));
        self
    }

    pub fn described(mut self, text: &str) -> Self {
        self.tags.insert(270, (2, text.len(), text.into()));
        self
    }

    pub fn strip(self, compression: u32, data: &[u8]) -> Self {
        Self { data: data.into(), ..self }.set(259, &[compression]).set(279, &[data.len() as u32])
    }

    /// All of them show the same data.
    pub fn pages(self, pages: usize) -> Self {
        Self { pages, ..self }
    }

    /// The last directory points at the first.
    pub fn looping(self) -> Self {
        Self { loops: true, ..self }
    }

    pub fn file(self) -> TempPath {
        let word = |number: usize| (number as u32).to_le_bytes();
        let mut bytes = [b"II*\0\0\0\0\0", &self.data[..]].concat();
        let mut table = (self.tags.len() as u16).to_le_bytes().to_vec();
        for (code, (kind, count, mut values)) in self.tags {
            table.extend([&code.to_le_bytes()[..], &kind.to_le_bytes(), &word(count)].concat());
            if values.len() > 4 {
                table.extend(word(bytes.len()));
                bytes.append(&mut values);
            } else {
                values.resize(4, 0);
                table.append(&mut values);
            }
        }
        let first = bytes.len();
        bytes[4..8].copy_from_slice(&word(first));
        for page in 1..=self.pages {
            bytes.extend(&table);
            let last = if self.loops { first } else { 0 };
            bytes.extend(word(if page < self.pages { bytes.len() + 4 } else { last }));
        }
        file_of(&bytes)
    }
}
