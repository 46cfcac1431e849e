//! Room for decoded voxels: memory as far as it is granted, and files without a name beyond that.

use std::{
    borrow::Cow,
    collections::HashMap,
    env,
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use positioned_io::{ReadAt, WriteAt};

use super::{
    fault::InFile,
    limits,
    parallel::{Allowance, Permit, lock},
    runs::Runs,
};
use crate::{
    error::{Error, Result},
    text::byte_size,
};

/// The system removes it however the process ends.
pub fn scratch_file(folder: &Path) -> Result<File> {
    tempfile::tempfile_in(folder).in_file(folder)
}

/// Refuses a folder that cannot take scratch files of this size.
pub fn check_scratch_room(folder: &Path, bytes: u64) -> Result<()> {
    let advice = "set TMPDIR to a folder with room, or raise --memory";
    let refusal = |cause: String| {
        let size = byte_size(bytes as usize);
        Error::file(
            folder,
            format!("the job needs {size} of scratch files here, but {cause}; {advice}"),
        )
    };
    let file = tempfile::tempfile_in(folder)
        .map_err(|it| refusal(format!("none can be made ({})", it.kind())))?;
    #[cfg(unix)]
    if let Ok(disk) = rustix::fs::fstatvfs(&file) {
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some network file systems tell no size at all.
        if free < bytes && disk.f_blocks > 0 {
            return Err(refusal(format!("only {} are free", byte_size(free as usize))));
        }
    }
    // Windows takes the room for a file as soon as it has its length.
    file.set_len(bytes).map_err(|cause| refusal(format!("there is no room ({cause})")))
}

/// An array of bytes.
pub enum ScratchArray {
    Memory(Vec<u8>),
    File { file: File, folder: PathBuf },
}

impl ScratchArray {
    pub fn file(folder: &Path) -> Result<Self> {
        Ok(Self::File { file: scratch_file(folder)?, folder: folder.to_owned() })
    }

    /// As `file`, and zero where it is not yet written.
    pub fn file_of_length(folder: &Path, bytes: u64) -> Result<Self> {
        let file = scratch_file(folder)?;
        file.set_len(bytes).in_file(folder)?;
        Ok(Self::File { file, folder: folder.to_owned() })
    }

    pub fn write(&mut self, runs: &Runs, bytes: &[u8]) -> Result<()> {
        runs.split(bytes).try_for_each(|(offset, run)| match self {
            Self::Memory(held) => {
                held[offset as usize..][..run.len()].copy_from_slice(run);
                Ok(())
            }
            Self::File { file, folder } => file.write_all_at(offset, run).in_file(folder),
        })
    }

    pub fn read(&self, runs: &Runs, into: &mut [u8]) -> Result<()> {
        runs.fill(into, |offset, piece| match self {
            Self::Memory(held) => {
                piece.copy_from_slice(&held[offset as usize..][..piece.len()]);
                Ok(())
            }
            Self::File { file, folder } => file.read_exact_at(offset, piece).in_file(folder),
        })
    }
}

/// The decoded chunks that later reads of one source need again. A chunk is what a format
/// compresses as a unit, such as a strip or a tile.
#[derive(Clone)]
pub struct ChunkCache {
    shared: Arc<CacheState>,
    /// Tells the files of a folder apart.
    file: usize,
    /// The offset in the array of the last byte that will be read.
    pub last_wanted: u64,
}

struct CacheState {
    revisited_over: [usize; 3],
    memory: usize,
    decoding: Allowance,
    chunks: Mutex<HashMap<[usize; 3], Arc<CachedChunk>>>,
    room: ChunkRoom,
}

/// Holds chunks in memory as far as that goes, and the others in one scratch file.
#[derive(Clone)]
pub struct ChunkRoom(Arc<Mutex<Room>>);

struct Room {
    memory: usize,
    used_memory: usize,
    folder: Arc<Path>,
    /// The file of the chunks that the memory cannot hold: to write, and to read.
    file: Option<(File, Arc<File>)>,
    file_end: u64,
    /// The places in it that are free again, by their size.
    free_places: HashMap<usize, Vec<u64>>,
}

pub struct CachedChunk {
    place: Place,
    size: usize,
    room: Arc<Mutex<Room>>,
}

enum Place {
    Memory(Vec<u8>),
    File { file: Arc<File>, start: u64, folder: Arc<Path> },
}

impl ChunkCache {
    /// Reads come back for the rest of a chunk that is wider or taller than `revisited_over`, and
    /// always for the rest of one that is deep.
    pub fn new(memory: usize, [width, height]: [usize; 2]) -> Self {
        // Large chunks need the rest to be decoded on many threads at once.
        let room = ChunkRoom::new(memory - memory / 4, &env::temp_dir());
        let shared = CacheState {
            revisited_over: [width, height, 1],
            memory,
            decoding: Allowance::new(limits::DECODING_BYTES + memory / 4),
            chunks: Mutex::default(),
            room,
        };
        Self { shared: Arc::new(shared), file: 0, last_wanted: u64::MAX }
    }

    /// Gives a new cache the chunks of an earlier one. Those that its memory cannot hold move to
    /// the file, or are decoded again if that fails.
    pub fn take_over(&mut self, earlier: &Self) {
        let state = Arc::get_mut(&mut self.shared).expect("a new cache is not shared");
        let memory = lock(&state.room.0).memory;
        state.room = earlier.shared.room.clone();
        lock(&state.room.0).memory = memory;
        let mut chunks = std::mem::take(&mut *lock(&earlier.shared.chunks));
        let is_over = || lock(&state.room.0).used_memory > memory;
        if is_over() {
            chunks.retain(|_, chunk| match chunk.in_memory().filter(|_| is_over()) {
                Some(bytes) => {
                    let moved = state.room.take(bytes.len());
                    let moved = moved.and_then(|mut it| it.append(0, bytes).map(|()| it));
                    moved.map(|moved| *chunk = Arc::new(moved)).is_ok()
                }
                None => true,
            });
        }
        state.chunks = Mutex::new(chunks);
    }

    pub fn for_file(&self, file: usize) -> Self {
        Self { file, ..self.clone() }
    }

    /// Waits until a decoder may hold this much. Small chunks do not count, so that their threads
    /// do not queue for a lock.
    pub fn take_for_decoding(&self, bytes: usize) -> Option<Permit<'_>> {
        (bytes > 96 << 10).then(|| self.shared.decoding.take(bytes))
    }

    /// What a decoder that keeps no chunks may hold in their place.
    pub fn memory(&self) -> usize {
        self.shared.memory
    }

    /// What a decoder may hold without keeping another one waiting.
    pub fn room_for_decoding(&self) -> usize {
        self.shared.decoding.for_each_thread()
    }

    /// Whether to keep a chunk of this size, after a read that stops short of its end along the
    /// axes of `has_more`.
    pub fn keeps(&self, size: [usize; 3], has_more: [bool; 3]) -> bool {
        (0..3).any(|axis| has_more[axis] && size[axis] > self.shared.revisited_over[axis])
    }

    /// The chunk of this page and number, which is cached if it is to be kept and dropped if not.
    /// `decode` fills a new one of `size` bytes. It is `None` if it neither was nor is to be
    /// cached.
    pub fn get(
        &self,
        [page, chunk]: [usize; 2],
        keeps: bool,
        size: usize,
        decode: impl FnOnce(&mut CachedChunk) -> Result<()>,
    ) -> Result<Option<Arc<CachedChunk>>> {
        let cached = self.find([page, chunk], keeps);
        if cached.is_some() || !keeps {
            return Ok(cached);
        }
        let mut cached = self.shared.room.take(size)?;
        decode(&mut cached)?;
        let cached = Arc::new(cached);
        lock(&self.shared.chunks).insert([self.file, page, chunk], cached.clone());
        Ok(Some(cached))
    }

    /// The chunk if it is cached. It stays so only if it is to be kept.
    pub fn find(&self, [page, chunk]: [usize; 2], keeps: bool) -> Option<Arc<CachedChunk>> {
        let (key, mut chunks) = ([self.file, page, chunk], lock(&self.shared.chunks));
        if keeps { chunks.get(&key).cloned() } else { chunks.remove(&key) }
    }

    pub fn keep(&self, [page, chunk]: [usize; 2], bytes: Vec<u8>) -> Result<()> {
        let cached = Arc::new(self.shared.room.hold(bytes)?);
        lock(&self.shared.chunks).insert([self.file, page, chunk], cached);
        Ok(())
    }
}

impl ChunkRoom {
    pub fn new(memory: usize, folder: &Path) -> Self {
        let (folder, free_places) = (folder.into(), HashMap::new());
        Self(Arc::new(Mutex::new(Room {
            memory,
            used_memory: 0,
            folder,
            file: None,
            file_end: 0,
            free_places,
        })))
    }

    fn take(&self, size: usize) -> Result<CachedChunk> {
        Ok(CachedChunk { place: lock(&self.0).take(size)?, size, room: self.0.clone() })
    }

    pub fn hold(&self, bytes: Vec<u8>) -> Result<CachedChunk> {
        let mut chunk = self.take(bytes.len())?;
        match &mut chunk.place {
            Place::Memory(held) => *held = bytes,
            Place::File { .. } => chunk.append(0, &bytes)?,
        }
        Ok(chunk)
    }
}

impl Room {
    fn take(&mut self, size: usize) -> Result<Place> {
        if self.used_memory + size <= self.memory {
            self.used_memory += size;
            return Ok(Place::Memory(Vec::new()));
        }
        let reader = match &self.file {
            Some((_, reader)) => reader.clone(),
            None => {
                let file = scratch_file(&self.folder)?;
                let reader = Arc::new(file.try_clone().in_file(&self.folder)?);
                self.file.insert((file, reader)).1.clone()
            }
        };
        let start = self.free_places.get_mut(&size).and_then(Vec::pop).unwrap_or_else(|| {
            self.file_end += size as u64;
            self.file_end - size as u64
        });
        Ok(Place::File { file: reader, start, folder: self.folder.clone() })
    }
}

impl CachedChunk {
    /// Takes the bytes from `offset` on, where the last ones ended.
    pub fn append(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &mut self.place {
            Place::Memory(held) => {
                held.reserve_exact(self.size - held.len());
                held.extend_from_slice(bytes);
            }
            Place::File { start, folder, .. } => {
                if let Some((file, _)) = &mut lock(&self.room).file {
                    file.write_all_at(*start + offset as u64, bytes).in_file(folder)?;
                }
            }
        }
        Ok(())
    }

    pub fn read(&self, runs: &Runs, into: &mut [u8]) -> Result<()> {
        runs.fill(into, |offset, piece| match &self.place {
            Place::Memory(held) => {
                piece.copy_from_slice(&held[offset as usize..][..piece.len()]);
                Ok(())
            }
            Place::File { file, start, folder } => {
                file.read_exact_at(start + offset, piece).in_file(folder)
            }
        })
    }

    /// Unlike `read`, it waits for no other thread.
    pub fn bytes(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        match &self.place {
            Place::Memory(held) => Ok(held[range].into()),
            Place::File { file, start, folder } => {
                let mut bytes = vec![0; range.len()];
                file.read_exact_at(start + range.start as u64, &mut bytes).in_file(folder)?;
                Ok(bytes.into())
            }
        }
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        match &self.place {
            Place::Memory(held) => Some(held),
            Place::File { .. } => None,
        }
    }
}

impl Drop for CachedChunk {
    fn drop(&mut self) {
        let mut room = lock(&self.room);
        match self.place {
            Place::Memory(_) => room.used_memory -= self.size,
            Place::File { start, .. } => room.free_places.entry(self.size).or_default().push(start),
        }
    }
}
