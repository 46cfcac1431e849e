//! The plane that one of ImageJ's ROIs is tied to. ROIs are big-endian in any file.

use crate::format::{entry::header_patch::HeaderPatch, header::axes::Axis};

/// Positions count from 1, and 0 means every plane. This one counts the pages.
const PAGE: usize = 56;
/// The offset of the second header, and in that the positions in a hyperstack.
const SECOND_HEADER: usize = 60;
const CHANNEL: usize = 4;
const FRAME: usize = 12;

fn field(roi: &[u8], at: usize) -> usize {
    let bytes = roi.get(at..).and_then(<[u8]>::first_chunk);
    bytes.map_or(0, |bytes| i32::from_be_bytes(*bytes).max(0) as usize)
}

/// The ROI with the output's numbers, unless its channel or time point is left out.
pub fn renumbered(
    roi: &[u8],
    patch: &HeaderPatch,
    output_page: impl Fn(usize) -> Option<usize>,
) -> Option<Vec<u8>> {
    let mut moved = roi.to_vec();
    let mut renumber = |at: usize, map: &dyn Fn(usize) -> Option<usize>| {
        if let Some(index) = field(roi, at).checked_sub(1) {
            moved[at..at + 4].copy_from_slice(&(map(index)? as u32 + 1).to_be_bytes());
        }
        Some(())
    };
    renumber(PAGE, &output_page)?;
    if let second @ 1.. = field(roi, SECOND_HEADER) {
        for (at, axis) in [(CHANNEL, Axis::Channel), (FRAME, Axis::Time)] {
            renumber(second + at, &|index| patch.output_indices(axis, index).first().copied())?;
        }
    }
    Some(moved)
}
