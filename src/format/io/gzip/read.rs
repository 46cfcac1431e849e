//! Reads any number of members from a file or a pipe, and checks the CRC of each.

use std::io::{self, BufRead, Read};

use flate2::{Crc, Decompress, FlushDecompress, Status};

use super::{HEADER, buffer::Buffer, damaged, marked::MarkedBlocks};

pub struct Reader<R> {
    input: Buffer<R>,
    crc: Crc,
    next: Part,
}

enum Part {
    Header,
    Marked(MarkedBlocks),
    Unmarked(Box<Decompress>),
    Trailer,
    Nothing,
}

impl<R: Read> Reader<R> {
    pub fn new(compressed: R) -> Self {
        Self { input: Buffer::new(compressed), crc: Crc::new(), next: Part::Header }
    }
}

impl Part {
    fn unmarked(window: &[u8]) -> io::Result<Self> {
        let mut inflater = Box::new(Decompress::new(false));
        inflater.set_dictionary(window).map_err(damaged)?;
        Ok(Self::Unmarked(inflater))
    }
}

impl<R: Read + Send> Read for Reader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self { input, crc, next } = self;
        let mut count = 0;
        while count == 0 && !into.is_empty() {
            match next {
                Part::Header => {
                    let may_be_ours = input.starts_with(&HEADER)?;
                    input.skip_header()?;
                    crc.reset();
                    *next = match may_be_ours {
                        true => Part::Marked(MarkedBlocks::default()),
                        false => Part::unmarked(&[])?,
                    };
                }
                Part::Marked(blocks) => {
                    count = blocks.read(input, crc, into)?;
                    if count == 0 {
                        *next = Part::unmarked(&blocks.window)?;
                    }
                }
                Part::Unmarked(inflater) => {
                    let (taken, made) = (inflater.total_in(), inflater.total_out());
                    let status =
                        inflater.decompress(input.fill_buf()?, into, FlushDecompress::None);
                    let taken = (inflater.total_in() - taken) as usize;
                    count = (inflater.total_out() - made) as usize;
                    input.consume(taken);
                    crc.update(&into[..count]);
                    if status.map_err(damaged)? == Status::StreamEnd {
                        *next = Part::Trailer;
                    } else if taken + count == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                Part::Trailer if input.check_trailer(crc)? => *next = Part::Header,
                Part::Trailer => *next = Part::Nothing,
                Part::Nothing => break,
            }
        }
        Ok(count)
    }
}
