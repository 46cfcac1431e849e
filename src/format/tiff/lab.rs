//! CIELab images, which store L* as unsigned and a* and b* as signed under one sample type.
//!
//! They are decoded to a signed type of twice the width, which holds all three. A TIFF output of
//! whole pixels is narrowed to the stored type again.

use tiff::tags::PhotometricInterpretation::CIELab;

use super::{metadata::Metadata, page_format::PageFormat, tag};
use crate::{
    error::Result,
    format::{
        entry::header_patch::HeaderPatch,
        header::{Header, axes::Axis, subset::Subset},
        io::{
            codec::{Decoder, Encoder},
            contiguous::Placement,
            runs::{Rectangle, Runs},
            scratch::ChunkCache,
        },
    },
    message::{JobOption, usage},
    volume::SampleType::{self, *},
};

/// Whether this sample of a pixel is a* or b*.
fn is_signed(sample: usize) -> bool {
    matches!(sample, 1 | 2)
}

/// Wraps a decoder or an encoder of narrow samples, so that it gives or takes wide ones.
struct Widened<T> {
    narrow: T,
    page_format: PageFormat,
}

impl<T> Widened<T> {
    /// Yields the true type of each stored sample, from this offset in the wide array on.
    fn types_from(&self, offset: u64) -> impl Iterator<Item = SampleType> + use<T> {
        let PageFormat { width, height, depth, samples, is_planar, bits, .. } = self.page_format;
        let (unsigned, signed) = if bits > 8 { (U16, I16) } else { (U8, I8) };
        let stride = if is_planar { width * height * depth } else { 1 };
        let indices = offset as usize / self.wide().bytes()..;
        indices
            .map(move |index| if is_signed(index / stride % samples) { signed } else { unsigned })
    }

    fn wide(&self) -> SampleType {
        if self.page_format.bits > 8 { I32 } else { I16 }
    }
}

/// Makes the decoder of a CIELab image give wide samples, and says so in the header and metadata.
pub fn widen(
    narrow: Box<dyn Decoder>,
    header: &mut Header,
    own: &mut Metadata,
) -> Box<dyn Decoder> {
    own.is_widened = tag::photometric(&own.colour) == Some(CIELab)
        && own.page_format.samples >= 3
        && matches!((header.sample, header.scale), (U8 | U16, None));
    if !own.is_widened {
        return narrow;
    }
    let widened = Widened { narrow, page_format: own.page_format };
    header.sample = widened.wide();
    Box::new(widened)
}

impl Decoder for Widened<Box<dyn Decoder>> {
    fn granule(&self) -> usize {
        self.page_format.row_samples() * self.page_format.height * self.wide().bytes()
    }

    fn is_compressed(&self) -> bool {
        self.narrow.is_compressed()
    }

    fn chunks_span(&self, stride: u64) -> bool {
        self.narrow.chunks_span(stride / 2)
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let (wide, height) = (self.wide(), self.page_format.height);
        let row_bytes = self.granule() / height;
        for (frame, Rectangle { rows, bytes }, into) in runs.rectangles(into, row_bytes, height) {
            let start = ((frame * height + rows.start) * row_bytes + bytes.start) as u64;
            let runs = Runs::new(start / 2, bytes.len() / 2, [(rows.len(), row_bytes as u64 / 2)]);
            let mut stored = vec![0; into.len() / 2];
            self.narrow.read(runs, &mut stored, cache)?;
            for (from, to) in stored.chunks(bytes.len() / 2).zip(into.chunks_mut(bytes.len())) {
                for (index, own) in (0..to.len() / wide.bytes()).zip(self.types_from(start)) {
                    wide.store(to, index, own.cast(own.load(from, index), wide).0);
                }
            }
        }
        Ok(())
    }

    fn close_files(&mut self) -> bool {
        self.narrow.close_files()
    }
}

/// Returns the type that a CIELab input stores, if it was widened.
fn stored_type(input: &Header) -> Option<SampleType> {
    input.native.get::<Metadata>().filter(|own| own.is_widened)?.page_format.sample_type().ok()
}

/// Returns the type in which a TIFF stores the output. Only whole pixels can be narrowed, since no
/// other image says which of its samples are signed.
pub fn written_type(patch: &HeaderPatch) -> SampleType {
    let narrows = patch.output.sample == patch.input.sample && patch.output.size(Axis::Sample) >= 3;
    stored_type(patch.input).filter(|_| narrows).unwrap_or(patch.output.sample)
}

/// Makes an encoder of these pages take samples of the type `given`, if that is wider than theirs.
pub fn narrow(
    narrow: Box<dyn Encoder>,
    page_format: PageFormat,
    given: SampleType,
) -> Box<dyn Encoder> {
    let is_wide = given.bytes() > usize::from(page_format.bits / 8);
    if is_wide { Box::new(Widened { narrow, page_format }) } else { narrow }
}

impl Encoder for Widened<Box<dyn Encoder>> {
    fn granule(&self) -> usize {
        2 * self.narrow.granule()
    }

    fn can_seek(&self) -> bool {
        self.narrow.can_seek()
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let wide = self.wide();
        runs.split(bytes).try_for_each(|(offset, run)| {
            let mut stored = vec![0; run.len() / 2];
            for (index, own) in (0..run.len() / wide.bytes()).zip(self.types_from(offset)) {
                own.store(&mut stored, index, wide.cast(wide.load(run, index), own).0);
            }
            self.narrow.write(Runs::from(offset / 2), &stored)
        })
    }

    /// The array there is narrow, so an encoder that opens it again must go through [`narrow`] too.
    fn placement(&self) -> Option<Placement> {
        self.narrow.placement()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.narrow.finish()
    }
}

impl Header {
    /// Returns the type of a job's result: the `asked` one, or else the chain's `usual` one. Only
    /// CIELab makes exceptions. `fills_range` says that the chain stretches the values to the type.
    pub(crate) fn output_type(
        &mut self,
        asked: Option<SampleType>,
        usual: SampleType,
        subset: &Subset,
        fills_range: bool,
    ) -> Result<SampleType> {
        let (wide, samples) = (self.sample, self.size(Axis::Sample));
        let Some(stored) = stored_type(self) else {
            return Ok(asked.unwrap_or(usual));
        };
        // The user's axes may have turned the samples into planes, whose signs are then mixed.
        let has_pixels = samples >= 3;
        let is_unsigned =
            |channels: &Vec<usize>| !channels.iter().any(|it| is_signed(it % samples));
        if has_pixels && subset.channels.as_ref().is_some_and(is_unsigned) {
            return Ok(asked.unwrap_or(if usual == wide { stored } else { usual }));
        }
        let is_type_kept = usual == wide && asked.is_none_or(|it| has_pixels && it == stored);
        let narrows = is_type_kept && !subset.splits_pixels(self);
        match asked {
            _ if narrows && fills_range => Err(usage!(
                "it is CIELab, whose channels have no common range; give rescale a signed or float ",
                JobOption::Type
            )),
            _ if narrows => Ok(wide),
            // A result of u8 is a mask, which has no negative values.
            Some(unsigned @ (U8 | U16 | U32 | U64)) if usual != U8 => Err(usage!(
                "it is CIELab, whose a* and b* are signed; give a signed or float ",
                JobOption::Type,
                ", not {unsigned}"
            )),
            _ => {
                // The result is written as it is, even if the caller asked for the wide type.
                for native in self.slice_metadata.iter_mut().chain([&mut self.native]) {
                    Metadata::edit(native, |own| own.is_widened = false);
                }
                Ok(asked.unwrap_or(if usual == U8 { U8 } else { F32 }))
            }
        }
    }
}
