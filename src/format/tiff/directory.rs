//! Reads a file's chain of directories, and the tags in them.

use std::{
    collections::HashSet,
    fs::File,
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use positioned_io::ReadAt;

use tiff::tags::Type;

use super::{
    page::Strips,
    page_format::PageFormat,
    tag::{self, Tag, Variant},
};
use crate::format::io::{
    byte_order::ByteOrder,
    fault::{refusal, refuse},
    limits,
};

#[derive(Clone)]
pub struct TiffFile {
    pub file: Arc<File>,
    pub size: u64,
    pub name: PathBuf,
    pub order: ByteOrder,
    pub variant: Variant,
    pub first_directory: u64,
}

/// A page as the walk along the chain finds it.
#[derive(Clone, Copy)]
pub struct ListedPage {
    pub directory: u64,
    pub page_format: PageFormat,
    /// A thumbnail, a level of a pyramid or a transparency mask.
    pub is_accessory: bool,
    pub strips: Strips,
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

    /// Every page, and the fault that ended the chain early, if one did.
    pub fn pages(&self) -> (Vec<ListedPage>, Option<io::Error>) {
        let mut pages = Vec::new();
        let fault = self.walk(&mut pages).err();
        let fault = fault.or_else(|| pages.is_empty().then(|| refusal("it holds no image")));
        (pages, fault)
    }

    fn walk(&self, pages: &mut Vec<ListedPage>) -> io::Result<()> {
        const REDUCED_OR_MASK: u64 = 0b101;
        let (mut offset, mut seen, mut table_bytes) = (self.first_directory, HashSet::new(), 0);
        while offset != 0 {
            if !seen.insert(offset) {
                refuse!("its directories form a loop after page {}", pages.len() - 1);
            }
            if pages.len() == limits::PAGES {
                refuse!("it has more pages than the limit of {}", limits::PAGES);
            }
            let directory = self.directory(offset)?;
            table_bytes += directory.table.len() as u64;
            if table_bytes > self.size {
                refuse!("its directories overlap");
            }
            let is_accessory = directory.number(tag::SUBFILE_TYPE, 0)? & REDUCED_OR_MASK != 0;
            pages.push(ListedPage {
                directory: offset,
                page_format: PageFormat::read(&directory)?,
                is_accessory,
                strips: Strips::Listed,
            });
            offset = directory.next;
        }
        Ok(())
    }
}

pub struct Directory<'a> {
    pub file: &'a TiffFile,
    table: Vec<u8>,
    next: u64,
}

/// A tag as the directory lists it; `value` holds the values, or else their offset.
struct Entry<'a> {
    kind: u16,
    count: u64,
    value: &'a [u8],
}

impl Directory<'_> {
    fn entry(&self, code: u16) -> Option<Entry<'_>> {
        let TiffFile { order, variant, .. } = *self.file;
        let mut entries = self.table[variant.count_bytes()..].chunks_exact(variant.entry_bytes());
        let entry = entries.find(|entry| order.unsigned(&entry[..2]) == u64::from(code))?;
        let (count, value) = entry[4..].split_at(variant.offset_bytes());
        Some(Entry {
            kind: order.unsigned(&entry[2..4]) as u16,
            count: order.unsigned(count),
            value,
        })
    }

    /// How many values a tag has, if it is there.
    pub fn count(&self, code: u16) -> Option<u64> {
        self.entry(code).map(|entry| entry.count)
    }

    /// Where a tag's values lie, for those that are longer than their count says.
    pub fn offset(&self, code: u16) -> Option<u64> {
        self.entry(code).map(|entry| self.file.order.unsigned(entry.value))
    }

    pub fn tag(&self, code: u16) -> io::Result<Option<Tag>> {
        self.values_in(code, 0..u64::MAX)
    }

    /// The tag with those of its values that lie in `range`.
    fn values_in(&self, code: u16, range: Range<u64>) -> io::Result<Option<Tag>> {
        let Some(Entry { kind, count, value }) = self.entry(code) else { return Ok(None) };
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

    /// Those of the tags that are there and sound. For tags that the voxels do not depend on.
    pub fn sound_tags(&self, codes: &[u16]) -> Vec<Tag> {
        let tags = codes.iter().filter_map(|&code| self.tag(code).ok().flatten());
        tags.filter(|tag| !tag.bytes.is_empty() && tag.kind <= Type::DOUBLE.to_u16()).collect()
    }

    /// The first `most` values of an integer tag; none if it is missing.
    pub fn numbers(&self, code: u16, most: u64) -> io::Result<Vec<u64>> {
        self.numbers_in(code, 0..most)
    }

    pub fn numbers_in(&self, code: u16, range: Range<u64>) -> io::Result<Vec<u64>> {
        match self.values_in(code, range)? {
            Some(tag) if matches!(tag.kind, 1 | 3 | 4 | 6 | 8 | 9 | 13 | 16..=18) => {
                Ok(tag.numbers().collect())
            }
            Some(_) => refuse!("tag {code} does not hold integers"),
            None => Ok(Vec::new()),
        }
    }

    pub fn number(&self, code: u16, default: u64) -> io::Result<u64> {
        Ok(self.numbers(code, 1)?.first().copied().unwrap_or(default))
    }

    pub fn description(&self) -> io::Result<Vec<u8>> {
        self.text(tag::DESCRIPTION)
    }

    pub fn software(&self) -> String {
        tag::decode_text(&self.text(tag::SOFTWARE).unwrap_or_default())
    }

    /// Without the closing zero; empty if there is none.
    pub fn text(&self, code: u16) -> io::Result<Vec<u8>> {
        let mut text = self.tag(code)?.map(|tag| tag.bytes).unwrap_or_default();
        text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Ok(text)
    }
}

pub fn has_signature(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}
