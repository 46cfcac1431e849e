//! Tells whether two shards read the same files, without reading all of them.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crc32fast::Hasher;
use walkdir::WalkDir;

use crate::{
    error::{Error, Result},
    message::{JobOption, usage},
};

/// How much of an input is read, over all its files, and in pieces of what size.
const BUDGET: u64 = 256 << 10;
const PIECE: u64 = 4 << 10;

/// Returns the total size, and a checksum of all the content where that is small. Otherwise the
/// checksum covers evenly spread pieces and the times of modification. Paths play no part, as each
/// node may mount the files elsewhere.
pub fn fingerprint(files: &[PathBuf]) -> Result<String> {
    let mut checksum = Hasher::new();
    let mut total = 0;
    let files = files.iter().map(|path| files_in(path)).collect::<Result<Vec<_>>>()?.concat();
    for path in &files {
        if !path.is_file() {
            let cause =
                format!("{} is a pipe, so merge could not tell that every ", path.display());
            return Err(usage!(cause, JobOption::Shard, " read the same; name a file"));
        }
        let pieces = BUDGET / PIECE / files.len() as u64;
        total += add(&mut checksum, path, pieces).map_err(|cause| Error::io(path, cause))?;
    }
    Ok(format!("{total} bytes, {:08x}", checksum.finalize()))
}

/// Returns the path of a file, or all the files under a folder.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let files = walk.filter(|found| !found.as_ref().is_ok_and(|it| it.file_type().is_dir()));
    files.map(|it| Ok(it.map_err(|cause| Error::io(path, cause.into()))?.into_path())).collect()
}

/// Adds one file to the checksum, reading at most this many `pieces`, and returns its size.
fn add(checksum: &mut Hasher, path: &Path, pieces: u64) -> io::Result<u64> {
    let found = path.metadata()?;
    let size = found.len();
    checksum.update(&size.to_le_bytes());
    let is_read_whole = size <= pieces * PIECE;
    if !is_read_whole {
        let modified = found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        checksum.update(&modified.as_nanos().to_le_bytes());
    }
    if let Some(spread) = size.checked_div(pieces) {
        let mut file = File::open(path)?;
        let stride = if is_read_whole { PIECE } else { spread };
        for piece in 0..pieces {
            let mut bytes = Vec::with_capacity(PIECE as usize);
            file.seek(SeekFrom::Start(piece * stride))?;
            file.by_ref().take(PIECE).read_to_end(&mut bytes)?;
            checksum.update(&bytes);
        }
    }
    Ok(size)
}
