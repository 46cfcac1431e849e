//! Reads the directories of a file, and the tags in them.

use std::{
    fs::File,
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use positioned_io::ReadAt;
use tiff::tags::Type;

use super::tag::{self, Tag, Variant};
use crate::format::io::{byte_order::ByteOrder, fault::refuse, limits};

#[derive(Clone)]
pub struct TiffFile {
    pub file: Arc<File>,
    pub size: u64,
    pub name: PathBuf,
    pub order: ByteOrder,
    pub variant: Variant,
    pub first_directory: u64,
}

impl TiffFile {
    pub fn new(file: Arc<File>, size: u64, name: PathBuf) -> io::Result<Self> {
        let mut start = [0; 16];
        file.read_exact_at(0, &mut start)?;
        if !has_signature(&start) {
            refuse!("it is not a TIFF file");
        }
        let order = if start[0] == b'I' { ByteOrder::Little } else { ByteOrder::Big };
        let (variant, first) = match order.unsigned(&start[2..4]) {
            42 => (Variant::Classic, &start[4..8]),
            _ => (Variant::Big, &start[8..]),
        };
        Ok(Self { file, size, name, order, variant, first_directory: order.unsigned(first) })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let found = path.metadata()?;
        // Opening a named pipe would wait for a writer.
        if !found.is_file() {
            refuse!("it is not a regular file");
        }
        Self::new(Arc::new(File::open(path)?), found.len(), path.to_owned())
    }

    pub fn holds(&self, offset: u64, length: u64) -> bool {
        offset.checked_add(length).is_some_and(|end| end <= self.size)
    }

    pub fn bytes(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if !self.holds(offset, length) {
            refuse!(
                "it is truncated or damaged: it refers to {length} bytes at offset {offset}, \
                 but has only {}",
                self.size
            );
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn first(&self) -> io::Result<Directory<'_>> {
        self.directory(self.first_directory)
    }

    pub fn directory(&self, offset: u64) -> io::Result<Directory<'_>> {
        // One read gets nearly every directory whole.
        const USUAL_BYTES: u64 = 512;
        let count_bytes = self.variant.count_bytes();
        let guess = self.size.saturating_sub(offset).clamp(count_bytes as u64, USUAL_BYTES);
        let mut table = self.bytes(offset, guess)?;
        let count = self.order.unsigned(&table[..count_bytes]);
        if count > limits::TAGS_PER_PAGE {
            refuse!("a directory claims {count} tags; the limit is {}", limits::TAGS_PER_PAGE);
        }
        let entries_end = count_bytes + count as usize * self.variant.entry_bytes();
        let length = entries_end + self.variant.offset_bytes();
        if length > table.len() {
            table = self.bytes(offset, length as u64)?;
        }
        let next = self.order.unsigned(&table[entries_end..length]);
        table.truncate(entries_end);
        Ok(Directory { file: self, table, next })
    }
}

pub struct Directory<'a> {
    pub file: &'a TiffFile,
    pub table: Vec<u8>,
    /// The offset of the next directory, or 0 after the last.
    pub next: u64,
}

/// A tag as the directory lists it. `value` holds the values if they fit, and else their offset.
struct ListedTag<'a> {
    kind: u16,
    count: u64,
    value: &'a [u8],
}

impl Directory<'_> {
    fn entry(&self, code: tag::Code) -> Option<ListedTag<'_>> {
        let TiffFile { order, variant, .. } = *self.file;
        let mut entries = self.table[variant.count_bytes()..].chunks_exact(variant.entry_bytes());
        let entry =
            entries.find(|entry| order.unsigned(&entry[..2]) == u64::from(code.to_u16()))?;
        let (count, value) = entry[4..].split_at(variant.offset_bytes());
        let kind = order.unsigned(&entry[2..4]) as u16;
        Some(ListedTag { kind, count: order.unsigned(count), value })
    }

    /// Returns how many values a tag has, if the directory lists it.
    pub fn count(&self, code: tag::Code) -> Option<u64> {
        self.entry(code).map(|entry| entry.count)
    }

    /// Returns where a tag's values lie. Some makers store more there than the count says.
    pub fn offset(&self, code: tag::Code) -> Option<u64> {
        self.entry(code).map(|entry| self.file.order.unsigned(entry.value))
    }

    pub fn tag(&self, code: tag::Code) -> io::Result<Option<Tag>> {
        self.values_in(code, 0..u64::MAX)
    }

    /// Returns the tag with only those of its values that lie in `range`.
    fn values_in(&self, code: tag::Code, range: Range<u64>) -> io::Result<Option<Tag>> {
        let Some(ListedTag { kind, count, value }) = self.entry(code) else { return Ok(None) };
        let code = code.to_u16();
        let Some((width, numbers)) = tag::value_size(kind) else {
            refuse!("tag {code} has the unknown type {kind}");
        };
        let length = |count: u64| count.saturating_mul((width * numbers) as u64);
        let skipped = length(count.min(range.start));
        let wanted = length(count.min(range.end) - count.min(range.start));
        if wanted > limits::METADATA_BYTES {
            refuse!("tag {code} claims {wanted} bytes; the limit is {}", limits::METADATA_BYTES);
        }
        let mut bytes = match length(count) <= value.len() as u64 {
            true => value[skipped as usize..][..wanted as usize].to_vec(),
            false => {
                self.file.bytes(self.file.order.unsigned(value).saturating_add(skipped), wanted)?
            }
        };
        self.file.order.convert(ByteOrder::Little, &mut bytes, width);
        Ok(Some(Tag { code, kind, bytes }))
    }

    /// Returns the tags that are present and undamaged. Use it only for tags that the voxels do not
    /// depend on.
    pub fn sound_tags(&self, codes: &[tag::Code]) -> Vec<Tag> {
        let tags = codes.iter().filter_map(|&code| self.tag(code).ok().flatten());
        tags.filter(|tag| !tag.bytes.is_empty() && tag.kind <= Type::DOUBLE.to_u16()).collect()
    }

    /// Returns the first `most` values of an integer tag, or no values if the tag is missing.
    pub fn numbers(&self, code: tag::Code, most: u64) -> io::Result<Vec<u64>> {
        self.numbers_in(code, 0..most)
    }

    pub fn numbers_in(&self, code: tag::Code, range: Range<u64>) -> io::Result<Vec<u64>> {
        match self.values_in(code, range)? {
            Some(tag) if matches!(tag.kind, 1 | 3 | 4 | 6 | 8 | 9 | 13 | 16..=18) => {
                Ok(tag.numbers().collect())
            }
            Some(tag) => refuse!("tag {} does not hold integers", tag.code),
            None => Ok(Vec::new()),
        }
    }

    pub fn number(&self, code: tag::Code, default: u64) -> io::Result<u64> {
        Ok(self.numbers(code, 1)?.first().copied().unwrap_or(default))
    }

    pub fn description(&self) -> io::Result<Vec<u8>> {
        self.text(tag::ImageDescription)
    }

    pub fn software(&self) -> String {
        tag::decode_text(&self.text(tag::Software).unwrap_or_default())
    }

    /// Returns a tag's text without its closing zeros. A missing tag gives empty text.
    pub fn text(&self, code: tag::Code) -> io::Result<Vec<u8>> {
        let mut text = self.tag(code)?.map(|tag| tag.bytes).unwrap_or_default();
        text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Ok(text)
    }
}

pub fn has_signature(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}
