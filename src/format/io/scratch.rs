//! Holds voxels for a while: in memory as far as the budget allows, and otherwise in scratch files.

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
    huge_pages,
    message::{JobOption, message},
    text::byte_size,
};

/// Makes a file without a name, which the system removes however the process ends.
pub fn scratch_file(folder: &Path) -> Result<File> {
    tempfile::tempfile_in(folder).in_file(folder)
}

/// Refuses a folder that cannot take scratch files of this size.
pub fn check_scratch_space(folder: &Path, bytes: u64) -> Result<()> {
    let refusal = |cause: String| {
        let size = byte_size(bytes as usize);
        let problem = format!("the job needs {size} of scratch files here, but {cause}");
        let advice = message!("set TMPDIR to a folder with room, or raise ", JobOption::Memory);
        Error::file(folder, message!(problem, "; ", advice))
    };
    let file = tempfile::tempfile_in(folder)
        .map_err(|it| refusal(format!("none can be made ({})", it.kind())))?;
    #[cfg(unix)]
    if let Ok(disk) = rustix::fs::fstatvfs(&file) {
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some network file systems report a size of 0.
        if free < bytes && disk.f_blocks > 0 {
            return Err(refusal(format!("only {} are free", byte_size(free as usize))));
        }
    }
    // Windows allocates the space for a file as soon as its length is set.
    file.set_len(bytes).map_err(|cause| refusal(format!("there is no room ({cause})")))
}

/// A scratch file that many threads can read while one writes.
pub struct SharedFile {
    reader: File,
    writer: Mutex<File>,
    folder: PathBuf,
}

impl SharedFile {
    fn new(folder: &Path) -> Result<Arc<Self>> {
        let reader = scratch_file(folder)?;
        let writer = Mutex::new(reader.try_clone().in_file(folder)?);
        Ok(Arc::new(Self { reader, writer, folder: folder.to_owned() }))
    }
}

/// An array of bytes, in memory or in a stretch of a scratch file.
pub enum ScratchArray {
    Memory(Vec<u8>),
    File { file: Arc<SharedFile>, start: u64 },
}

impl ScratchArray {
    /// Makes an empty array in a file of its own, which grows as it is written.
    pub fn file(folder: &Path) -> Result<Self> {
        Ok(Self::File { file: SharedFile::new(folder)?, start: 0 })
    }

    /// Makes an array of zeros in a file of its own.
    pub fn file_of_length(folder: &Path, bytes: u64) -> Result<Self> {
        let file = SharedFile::new(folder)?;
        file.reader.set_len(bytes).in_file(folder)?;
        Ok(Self::File { file, start: 0 })
    }

    pub fn write(&mut self, runs: &Runs, bytes: &[u8]) -> Result<()> {
        runs.split(bytes).try_for_each(|(offset, run)| match self {
            Self::Memory(held) => {
                held[offset as usize..][..run.len()].copy_from_slice(run);
                Ok(())
            }
            Self::File { file, start } => {
                lock(&file.writer).write_all_at(*start + offset, run).in_file(&file.folder)
            }
        })
    }

    /// Reads on all threads.
    pub fn read(&self, runs: &Runs, into: &mut [u8]) -> Result<()> {
        runs.fill(into, |offset, piece| self.read_at(offset, piece))
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(held) => {
                into.copy_from_slice(&held[offset as usize..][..into.len()]);
                Ok(())
            }
            Self::File { file, start } => {
                file.reader.read_exact_at(start + offset, into).in_file(&file.folder)
            }
        }
    }
}

/// The decoded chunks that later reads of one source need again. A chunk is what a format
/// compresses as a unit, such as a strip or a tile.
#[derive(Clone)]
pub struct ChunkCache {
    shared: Arc<CacheState>,
    /// The number of the file that is being read, if the input consists of several.
    file: usize,
    /// The offset in the array of the last byte that will be read.
    pub last_wanted: u64,
}

struct CacheState {
    revisited_over: [usize; 3],
    decoding: Allowance,
    /// The key is the number of the file, of the page and of the chunk.
    chunks: Mutex<HashMap<[usize; 3], Arc<CachedChunk>>>,
    store: ChunkStore,
}

/// Holds chunks in memory up to a limit, and all further chunks in one scratch file.
#[derive(Clone)]
pub struct ChunkStore(Arc<Mutex<StoreState>>);

#[derive(Default)]
struct StoreState {
    memory: usize,
    used_memory: usize,
    folder: PathBuf,
    /// It is made when the first chunk does not fit in memory.
    file: Option<Arc<SharedFile>>,
    file_end: u64,
    /// The offsets in the file that are free again, by the size of the chunk that was there.
    free_offsets: HashMap<usize, Vec<u64>>,
}

/// A chunk in a [`ChunkStore`]. Dropping it frees its space.
pub struct CachedChunk {
    array: ScratchArray,
    size: usize,
    store: ChunkStore,
}

impl ChunkCache {
    /// The cache keeps a partly read chunk if it is wider than `width`, taller than `height`, or
    /// more than one plane deep.
    pub fn new(memory: usize, [width, height]: [usize; 2]) -> Self {
        // A quarter of the memory is left for decoding large chunks on many threads at once.
        let shared = CacheState {
            revisited_over: [width, height, 1],
            decoding: Allowance::new(limits::DECODING_BYTES + memory / 4),
            chunks: Mutex::default(),
            store: ChunkStore::new(memory - memory / 4, &env::temp_dir()),
        };
        Self { shared: Arc::new(shared), file: 0, last_wanted: u64::MAX }
    }

    /// Gives a new cache the chunks of an earlier one. Chunks that do not fit in its memory move to
    /// the scratch file. If that fails they are dropped, and will be decoded again.
    pub fn take_over(&mut self, earlier: &Self) {
        let state = Arc::get_mut(&mut self.shared).expect("a new cache is not shared");
        let memory = lock(&state.store.0).memory;
        state.store = earlier.shared.store.clone();
        lock(&state.store.0).memory = memory;
        let mut chunks = std::mem::take(&mut *lock(&earlier.shared.chunks));
        let is_over = || lock(&state.store.0).used_memory > memory;
        chunks.retain(|_, chunk| match chunk.in_memory().filter(|_| is_over()) {
            Some(bytes) => {
                let moved = state.store.allocate(bytes.len());
                let moved = moved.and_then(|mut it| it.append(0, bytes).map(|()| it));
                moved.map(|moved| *chunk = Arc::new(moved)).is_ok()
            }
            None => true,
        });
        state.chunks = Mutex::new(chunks);
    }

    pub fn for_file(&self, file: usize) -> Self {
        Self { file, ..self.clone() }
    }

    /// Waits until a decoder may hold this much memory. Small chunks do not count, so that their threads
    /// do not queue for a lock.
    pub fn take_for_decoding(&self, bytes: usize) -> Option<Permit<'_>> {
        (bytes > 96 << 10).then(|| self.shared.decoding.take(bytes))
    }

    /// Returns how much memory a decoder may hold without keeping another one waiting.
    pub fn room_for_decoding(&self) -> usize {
        self.shared.decoding.for_each_thread()
    }

    /// Whether to keep a chunk of this size, after a read that stops short of its end along the
    /// axes of `has_more`.
    pub fn keeps(&self, size: [usize; 3], has_more: [bool; 3]) -> bool {
        (0..3).any(|axis| has_more[axis] && size[axis] > self.shared.revisited_over[axis])
    }

    /// Like `find`, but if a missing chunk is to be kept, `decode` fills a new one of `size` bytes.
    /// Returns `None` only for a missing chunk that is not to be kept.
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
        let mut cached = self.shared.store.allocate(size)?;
        decode(&mut cached)?;
        let cached = Arc::new(cached);
        lock(&self.shared.chunks).insert([self.file, page, chunk], cached.clone());
        Ok(Some(cached))
    }

    /// Returns the chunk if it is cached. Unless `keeps` is set, it also leaves the cache.
    pub fn find(&self, [page, chunk]: [usize; 2], keeps: bool) -> Option<Arc<CachedChunk>> {
        let (key, mut chunks) = ([self.file, page, chunk], lock(&self.shared.chunks));
        if keeps { chunks.get(&key).cloned() } else { chunks.remove(&key) }
    }

    pub fn keep(&self, [page, chunk]: [usize; 2], bytes: Vec<u8>) -> Result<()> {
        let cached = Arc::new(self.shared.store.hold(bytes)?);
        lock(&self.shared.chunks).insert([self.file, page, chunk], cached);
        Ok(())
    }
}

impl ChunkStore {
    pub fn new(memory: usize, folder: &Path) -> Self {
        let state = StoreState { memory, folder: folder.to_owned(), ..StoreState::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Reserves the space for a chunk, which the caller then fills with [`CachedChunk::append`].
    fn allocate(&self, size: usize) -> Result<CachedChunk> {
        let state = &mut *lock(&self.0);
        let array = if state.used_memory + size <= state.memory {
            state.used_memory += size;
            ScratchArray::Memory(Vec::new())
        } else {
            let file = match &mut state.file {
                Some(file) => file,
                none => none.insert(SharedFile::new(&state.folder)?),
            };
            let start = state.free_offsets.get_mut(&size).and_then(Vec::pop).unwrap_or_else(|| {
                state.file_end += size as u64;
                state.file_end - size as u64
            });
            ScratchArray::File { file: file.clone(), start }
        };
        Ok(CachedChunk { array, size, store: self.clone() })
    }

    pub fn hold<'a>(&self, bytes: impl Into<Cow<'a, [u8]>>) -> Result<CachedChunk> {
        let bytes = bytes.into();
        let mut chunk = self.allocate(bytes.len())?;
        match (&mut chunk.array, bytes) {
            (ScratchArray::Memory(held), Cow::Owned(bytes)) => *held = bytes,
            (ScratchArray::Memory(held), bytes) => *held = huge_pages::joined(&[&bytes]),
            (in_file, bytes) => in_file.write(&Runs::from(0), &bytes)?,
        }
        Ok(chunk)
    }
}

impl CachedChunk {
    /// Adds the next bytes of the chunk. `offset` is the number of bytes that were added before.
    pub fn append(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &mut self.array {
            ScratchArray::Memory(held) => {
                held.reserve_exact(self.size - held.len());
                held.extend_from_slice(bytes);
                Ok(())
            }
            in_file => in_file.write(&Runs::from(offset as u64), bytes),
        }
    }

    pub fn read(&self, runs: &Runs, into: &mut [u8]) -> Result<()> {
        self.array.read(runs, into)
    }

    /// Reads all of it, on the calling thread alone.
    pub fn read_all(&self, into: &mut [u8]) -> Result<()> {
        self.array.read_at(0, into)
    }

    /// Unlike `read`, this runs on the calling thread alone, so the caller may hold a lock.
    pub fn bytes(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        if let Some(held) = self.in_memory() {
            return Ok(held[range].into());
        }
        let mut bytes = vec![0; range.len()];
        self.array.read_at(range.start as u64, &mut bytes)?;
        Ok(bytes.into())
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        if let ScratchArray::Memory(held) = &self.array { Some(held) } else { None }
    }
}

impl Drop for CachedChunk {
    fn drop(&mut self) {
        let mut state = lock(&self.store.0);
        match self.array {
            ScratchArray::Memory(_) => state.used_memory -= self.size,
            ScratchArray::File { start, .. } => {
                state.free_offsets.entry(self.size).or_default().push(start);
            }
        }
    }
}
