//! The bytes of an input, whether it is a file or a pipe, gzipped or not.

use std::{
    fs::File,
    io::{self, Cursor, IsTerminal, Read, Seek, Write},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    fault::{InFile, refuse},
    gzip,
    location::{Location, duplicate},
    scratch::scratch_file,
};
use crate::error::{Error, Result};

pub struct InputStream {
    name: PathBuf,
    /// The file underneath and its size, unless it is a pipe or a device.
    regular: Option<(Arc<File>, u64)>,
    is_gzip: bool,
    reader: Box<dyn Read + Send>,
    position: u64,
}

/// Returns `None` for a pipe or a device.
fn size_on_disk(file: &File) -> io::Result<Option<u64>> {
    // On Windows the metadata of a pipe is an error, or says that it is a file.
    #[cfg(windows)]
    if !winapi_util::file::typ(file)?.is_disk() {
        return Ok(None);
    }
    file.metadata().map(|found| found.is_file().then_some(found.len()))
}

impl InputStream {
    pub fn open(location: &Location) -> Result<Self> {
        let (name, file) = match location {
            Location::Path(path) => (path.clone(), File::open(path)),
            Location::Standard => ("standard input".into(), duplicate(io::stdin())),
        };
        let mut file = Arc::new(file.in_file(&name)?);
        if file.is_terminal() {
            return Err(Error::usage(format!("{} is a terminal, not a volume", name.display())));
        }
        let size = size_on_disk(&file).in_file(&name)?;
        let size = size.filter(|_| file.stream_position().is_ok_and(|at| at == 0));
        let regular = size.map(|size| (file.clone(), size));
        Ok(Self { name, regular, is_gzip: false, reader: Box::new(file), position: 0 })
    }

    /// Opens a file, and reads through its gzip layer if it has one.
    pub fn open_unzipped(location: &Location) -> Result<Self> {
        let mut stream = Self::open(location)?;
        if stream.peek(gzip::MAGIC.len())? == gzip::MAGIC {
            stream.reader = Box::new(gzip::Reader::new(stream.reader));
            stream.is_gzip = true;
        }
        Ok(stream)
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn is_gzip(&self) -> bool {
        self.is_gzip
    }

    /// Returns the size on disk, or `None` for a pipe.
    pub fn stored_size(&self) -> Option<u64> {
        self.regular.as_ref().map(|(_, size)| *size)
    }

    /// Returns the file and its size, if its bytes can be read at any offset.
    pub fn seekable(&self) -> Option<(Arc<File>, u64)> {
        self.regular.clone().filter(|_| !self.is_gzip)
    }

    /// Like `seekable`, but copies a pipe or a gzipped file to a scratch file. Nothing may have been
    /// read yet.
    pub fn make_seekable(&mut self) -> Result<(Arc<File>, u64)> {
        if let Some(seekable) = self.seekable() {
            return Ok(seekable);
        }
        let folder = std::env::temp_dir();
        let mut copy = scratch_file(&folder)?;
        let mut size = 0;
        loop {
            let piece = self.next_bytes(1 << 20).in_file(&self.name)?;
            if piece.is_empty() {
                return Ok((Arc::new(copy), size));
            }
            copy.write_all(&piece).in_file(&folder)?;
            size += piece.len() as u64;
        }
    }

    /// Returns up to `count` bytes, which the next read sees again.
    pub fn peek(&mut self, count: usize) -> Result<Vec<u8>> {
        let bytes = self.next_bytes(count as u64).in_file(&self.name)?;
        self.position -= bytes.len() as u64;
        let rest = mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(Cursor::new(bytes.clone()).chain(rest));
        Ok(bytes)
    }

    /// Reads `count` bytes, or fewer at the end of the input.
    pub fn next_bytes(&mut self, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count.min(1 << 20) as usize);
        self.take(count).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads `count` bytes of a header. If the input ends sooner, `place` tells the user where.
    pub fn next_exactly(&mut self, count: u64, place: &str) -> io::Result<Vec<u8>> {
        let bytes = self.next_bytes(count)?;
        if (bytes.len() as u64) < count {
            refuse!("it is truncated {place}");
        }
        Ok(bytes)
    }

    /// Moves forwards by reading. To move backwards, it reads the file again from its start.
    pub fn go_to(&mut self, position: u64) -> io::Result<()> {
        if position < self.position {
            let Some((mut file, _)) = self.regular.clone() else {
                refuse!("it is a pipe, which cannot be read twice");
            };
            file.rewind()?;
            self.reader =
                if self.is_gzip { Box::new(gzip::Reader::new(file)) } else { Box::new(file) };
            self.position = 0;
        }
        let distance = position - self.position;
        if self.skip_up_to(distance)? < distance {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    pub fn skip_up_to(&mut self, count: u64) -> io::Result<u64> {
        let capacity = count.min(256 << 10) as usize;
        io::copy(&mut io::BufReader::with_capacity(capacity, self.take(count)), &mut io::sink())
    }
}

impl Read for InputStream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(into)?;
        self.position += count as u64;
        Ok(count)
    }
}
