//! The table that an earlier run of a batch wrote. A batch that resumes takes over its rows.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
};

pub struct Earlier {
    file: File,
    /// The first line, which in CSV names the columns.
    pub header: Vec<u8>,
    /// Where the rows of each job lie, without the end of their last line.
    rows: Vec<Option<Range<u64>>>,
}

impl Earlier {
    /// Finds the rows of each job by how they start. Returns `None` if the file has any other line,
    /// as that would be lost.
    pub fn read(
        file: File,
        is_header: impl Fn(&[u8]) -> bool,
        starts: &[Vec<u8>],
    ) -> io::Result<Option<Self>> {
        const LONGEST_LINE: u64 = 1 << 20;
        let mut reader = BufReader::new(&file);
        let mut next = |line: &mut Vec<u8>| {
            line.clear();
            reader.by_ref().take(LONGEST_LINE).read_until(b'\n', line)
        };
        let (mut header, mut line, mut job) = (Vec::new(), Vec::new(), 0);
        let (mut at, mut rows) =
            (next(&mut header)? as u64, vec![None::<Range<u64>>; starts.len()]);
        if !is_header(&header) {
            return Ok(None);
        }
        while next(&mut line)? > 0 && line != b"]\n" {
            let mut jobs = (job..starts.len()).chain(0..job);
            let own = jobs.find(|&it| line.starts_with(&starts[it]));
            let Some(own) = own.filter(|&it| it == job || rows[it].is_none()) else {
                return Ok(None);
            };
            let row = line.strip_suffix(b"\n").unwrap_or(&line);
            let end = at + (row.len() - usize::from(row.ends_with(b"},"))) as u64;
            rows[own].get_or_insert(at..end).end = end;
            (at, job) = (at + line.len() as u64, own);
        }
        let is_all = next(&mut line)? == 0;
        Ok(is_all.then_some(Self { file, header, rows }))
    }

    /// Whether its rows of a job describe this output, which they do unless that was written later.
    pub fn describes(&self, job: usize, output: &Path) -> bool {
        let [own, output] = [self.file.metadata(), output.metadata()].map(|it| it?.modified());
        self.has_rows(job) && own.ok().zip(output.ok()).is_some_and(|(own, output)| output <= own)
    }

    pub fn forget(&mut self, job: usize) {
        self.rows[job] = None;
    }

    pub fn has_rows(&self, job: usize) -> bool {
        self.rows[job].is_some()
    }

    pub fn copy_rows(&mut self, job: usize, to: &mut impl Write) -> io::Result<()> {
        let rows = self.rows[job].clone().unwrap_or_default();
        self.file.seek(SeekFrom::Start(rows.start))?;
        io::copy(&mut (&self.file).take(rows.end - rows.start), to).map(drop)
    }
}
