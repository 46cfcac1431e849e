//! The inner loop of bit-sliced radix selection: which cells of a window may still be its answer.

use fearless_simd::prelude::*;

use super::{
    counter::{Counter, Terms},
    leading,
    transpose::{Bits, filled, is_zero, load_unchecked},
};
use crate::backend::cpu::simd::LINE;

/// Every instruction set can shift bytes in one instruction within blocks of this width.
const SLIDE_BYTES: usize = 16;

/// Where the cells of a window lie in a bit plane.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    offsets: &'a [u32],
    greatest_offset: usize,
    row_width: Option<usize>,
}

impl<'a> Window<'a> {
    /// `row_width` is given if the offsets come in rows of that many consecutive ones.
    pub fn new(offsets: &'a [u32], row_width: Option<usize>) -> Self {
        let greatest_offset = offsets.iter().max().map_or(0, |&offset| offset as usize);
        Self { offsets, greatest_offset, row_width }
    }

    pub fn cells(self) -> usize {
        self.offsets.len()
    }
}

/// For each cell of the window, the outputs whose answer it may still be.
pub struct Candidates<'a, S: Simd> {
    simd: S,
    planes: &'a [u8],
    window: Window<'a>,
    alive: &'a mut [Bits<S>],
    pending: Pending<S>,
}

/// The update of `alive` that is still due. The next pass applies it as it counts, to save a pass.
#[derive(Clone, Copy)]
enum Pending<S: Simd> {
    /// All cells are candidates, and `alive` is not written yet.
    AllAlive,
    /// Drop the cells that disagree with the answers in this plane. `zero` marks the answers that
    /// have a 0.
    Narrow {
        is_first: bool,
        plane: usize,
        zero: Bits<S>,
    },
    Nothing,
}

// `Pending` as a const generic, so that each case compiles to its own loop.
const ALL_ALIVE: u8 = 0;
const NARROW: u8 = 1;
const NOTHING: u8 = 2;
const FIRST_NARROW: u8 = 3;

impl<'a, S: Simd> Candidates<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, planes: &'a [u8], window: Window<'a>, alive: &'a mut [Bits<S>]) -> Self {
        Self { simd, planes, window, alive, pending: Pending::AllAlive }
    }

    /// Starts from leading bits that are already known. Each pair is a bit plane, and the outputs
    /// whose answers have a 0 in it.
    #[inline(always)]
    pub fn start_from(&mut self, [(plane, zero), others @ ..]: [(usize, Bits<S>); leading::BITS]) {
        let reach = self.window.greatest_offset + S::u8s::LEN;
        let planes = others.map(|(plane, _)| &self.planes[plane..][..reach]);
        for (alive, &offset) in self.alive.iter_mut().zip(self.window.offsets) {
            let mut agrees = filled(self.simd, true);
            for other in 0..others.len() {
                // SAFETY: the planes extend a vector past every offset.
                agrees &= unsafe { load_unchecked(self.simd, planes[other], offset as usize) }
                    ^ others[other].1;
            }
            *alive = agrees;
        }
        self.pending = Pending::Narrow { is_first: false, plane, zero };
    }

    /// Decides the answers' bits in the bit plane that starts at `plane`. `rank` is inverted.
    #[inline(always)]
    pub fn decide_bit<const DIGITS: usize>(
        &mut self,
        plane: usize,
        rank: &mut [Bits<S>; DIGITS],
    ) -> Bits<S> {
        let mut is_least = rank[0];
        for &digit in &rank[1..] {
            is_least &= digit;
        }
        let unused = filled(self.simd, false);
        let (zero, is_unanimous) = match self.pending {
            Pending::AllAlive => (self.pass::<ALL_ALIVE>(plane, plane, unused).count(rank), false),
            Pending::Narrow { is_first: true, plane: above, zero } => {
                (self.pass::<FIRST_NARROW>(plane, above, zero).count(rank), false)
            }
            Pending::Narrow { plane: above, zero, .. } if !is_zero::<S>(!is_least) => {
                (self.pass::<NARROW>(plane, above, zero).count(rank), false)
            }
            Pending::Narrow { plane: above, zero, .. } => {
                self.pass::<NARROW>(plane, above, zero).least()
            }
            Pending::Nothing => self.pass::<NOTHING>(plane, plane, unused).least(),
        };
        let is_first = matches!(self.pending, Pending::AllAlive);
        self.pending =
            if is_unanimous { Pending::Nothing } else { Pending::Narrow { is_first, plane, zero } };
        !zero
    }

    #[inline(always)]
    fn pass<const PENDING: u8>(
        &mut self,
        plane: usize,
        above: usize,
        zero_above: Bits<S>,
    ) -> Pass<'_, S, PENDING> {
        let (bytes, Window { offsets, greatest_offset, row_width }) = (self.planes, self.window);
        let reach = greatest_offset + SLIDE_BYTES + S::u8s::LEN;
        let alive = &mut self.alive[..offsets.len()];
        Pass {
            simd: self.simd,
            row_width,
            offsets,
            alive,
            plane: &bytes[plane..][..reach],
            above: &bytes[above..][..reach],
            zero_above,
        }
    }
}

/// One walk over the window. Invariant: `alive` is as long as `offsets`, and both bit planes extend
/// `SLIDE_BYTES` and a vector past every offset.
struct Pass<'a, S: Simd, const PENDING: u8> {
    simd: S,
    row_width: Option<usize>,
    offsets: &'a [u32],
    alive: &'a mut [Bits<S>],
    plane: &'a [u8],
    above: &'a [u8],
    zero_above: Bits<S>,
}

impl<S: Simd, const PENDING: u8> Pass<'_, S, PENDING> {
    /// The outputs for which a cell is alive, given its bits in the plane above.
    ///
    /// # Safety
    /// `cell` must be an index of `offsets`.
    #[inline(always)]
    unsafe fn narrow(&mut self, cell: usize, above: Bits<S>) -> Bits<S> {
        // SAFETY: `cell` indexes `offsets`, and `alive` is as long.
        let alive = unsafe { self.alive.get_unchecked_mut(cell) };
        match PENDING {
            ALL_ALIVE => return filled(self.simd, true),
            FIRST_NARROW => *alive = above ^ self.zero_above,
            NARROW => *alive &= above ^ self.zero_above,
            _ => {}
        }
        *alive
    }

    /// Loads a vector from the plane above and one from this plane, `ahead` bytes past a cell.
    ///
    /// # Safety
    /// `cell` must be an index of `offsets`, and `ahead` at most `SLIDE_BYTES`.
    #[inline(always)]
    unsafe fn load(&self, cell: usize, ahead: usize) -> [Bits<S>; 2] {
        // SAFETY: `cell` indexes `offsets`, and both planes extend `SLIDE_BYTES` and a vector past
        // every offset.
        unsafe {
            let offset = *self.offsets.get_unchecked(cell) as usize + ahead;
            [
                load_unchecked(self.simd, self.above, offset),
                load_unchecked(self.simd, self.plane, offset),
            ]
        }
    }

    /// Returns the outputs for which a cell is alive, and the cell's bits in this plane.
    ///
    /// # Safety
    /// `cell` must be an index of `offsets`.
    #[inline(always)]
    unsafe fn visit(&mut self, cell: usize) -> (Bits<S>, Bits<S>) {
        // SAFETY: the caller guarantees that `cell` indexes `offsets`.
        unsafe {
            let [above, bits] = self.load(cell, 0);
            (self.narrow(cell, above), bits)
        }
    }

    /// Counts whole groups of `ROWS` rows of a box, and removes them from the pass. The caller
    /// counts the remaining cells.
    #[inline(always)]
    fn count_rows<const WIDTH: usize, const ROWS: usize, const DIGITS: usize>(
        &mut self,
        counter: &mut Counter<S, DIGITS>,
    ) {
        while self.offsets.len() >= WIDTH * ROWS {
            let mut rows = [[[self.zero_above; 2]; 2]; ROWS];
            // SAFETY: the cells are within the offsets, and `Rows` has 16 terms.
            unsafe {
                for (row, loaded) in rows.iter_mut().enumerate() {
                    *loaded = [self.load(row * WIDTH, 0), self.load(row * WIDTH, SLIDE_BYTES)];
                }
                counter.add(&mut Rows::<S, PENDING, WIDTH, ROWS> { pass: self, rows }, 16);
            }
            self.offsets = &self.offsets[WIDTH * ROWS..];
            self.alive = &mut std::mem::take(&mut self.alive)[WIDTH * ROWS..];
        }
    }

    /// Returns the outputs whose answer has a 0 in this plane. The rank of each other output drops
    /// by its count of zeros.
    #[inline(always)]
    fn count<const DIGITS: usize>(mut self, rank: &mut [Bits<S>; DIGITS]) -> Bits<S> {
        // This count takes most of the time of a 7³ median: on AVX2 eight logic instructions, three
        // loads and a store for each cell and bit. Fewer logic instructions do not make it faster.
        let mut counter = Counter::new(self.simd, *rank);
        // A load as wide as a cache line nearly always straddles two. For such vectors it is faster
        // to load each row once and shift it in registers. For AVX2's it is slower.
        match self.row_width.filter(|_| S::u8s::LEN == LINE) {
            Some(5) if DIGITS == 8 => self.count_rows::<5, 3, DIGITS>(&mut counter),
            Some(7) if DIGITS == 8 => self.count_rows::<7, 2, DIGITS>(&mut counter),
            _ => {}
        }
        let cells = self.offsets.len();
        // SAFETY: there is a term for each offset.
        unsafe { counter.add(&mut self, cells) };
        counter.lower(rank)
    }

    /// A faster `count` for when every rank is 0: the answer has a 0 if any candidate has. Also
    /// returns whether all candidates agree, so that none need be dropped.
    #[inline(always)]
    fn least(mut self) -> (Bits<S>, bool) {
        let (mut any_zero, mut any_one) = (filled(self.simd, false), filled(self.simd, false));
        for cell in 0..self.offsets.len() {
            // SAFETY: the loop stays within the offsets.
            let (alive, bits) = unsafe { self.visit(cell) };
            any_zero |= alive & !bits;
            any_one |= alive & bits;
        }
        (any_zero, is_zero::<S>(any_zero & any_one))
    }
}

impl<S: Simd, const PENDING: u8> Terms<S> for Pass<'_, S, PENDING> {
    #[inline(always)]
    unsafe fn term(&mut self, index: usize) -> Bits<S> {
        // SAFETY: the caller guarantees that `index` is a term, and there is one for each offset.
        let (alive, bits) = unsafe { self.visit(index) };
        alive & !bits
    }
}

/// The first rows of a pass as 16 terms. Each row is loaded twice: at its start, and `SLIDE_BYTES`
/// further on.
struct Rows<'a, 'b, S: Simd, const PENDING: u8, const WIDTH: usize, const ROWS: usize> {
    pass: &'a mut Pass<'b, S, PENDING>,
    rows: [[[Bits<S>; 2]; 2]; ROWS],
}

impl<S: Simd, const PENDING: u8, const WIDTH: usize, const ROWS: usize> Terms<S>
    for Rows<'_, '_, S, PENDING, WIDTH, ROWS>
{
    #[inline(always)]
    unsafe fn term(&mut self, cell: usize) -> Bits<S> {
        if cell >= WIDTH * ROWS {
            return filled(self.pass.simd, false);
        }
        let [start, ahead] = self.rows[cell / WIDTH];
        let above = shifted::<S>(start[0], ahead[0], cell % WIDTH);
        // SAFETY: `count_rows` checked that the pass has these cells.
        let alive = unsafe { self.pass.narrow(cell, above) };
        alive & !shifted::<S>(start[1], ahead[1], cell % WIDTH)
    }
}

/// The vector that lies `bytes` past `start`. `ahead` is the vector `SLIDE_BYTES` past `start`.
#[inline(always)]
fn shifted<S: Simd>(start: Bits<S>, ahead: Bits<S>, bytes: usize) -> Bits<S> {
    let (start, ahead) = (start.to_bytes(), ahead.to_bytes());
    Bits::<S>::from_bytes(match bytes {
        0 => start,
        1 => start.slide_within_blocks::<1>(ahead),
        2 => start.slide_within_blocks::<2>(ahead),
        3 => start.slide_within_blocks::<3>(ahead),
        4 => start.slide_within_blocks::<4>(ahead),
        5 => start.slide_within_blocks::<5>(ahead),
        _ => start.slide_within_blocks::<6>(ahead),
    })
}
