//! The inner loop of selection over bit planes: which cells of a window may still be its answer.

use fearless_simd::prelude::*;

use super::{
    counter::{Counter, Terms},
    transpose::{Bits, filled, is_zero, load_unchecked},
};
use crate::backend::cpu::simd::LINE;

/// The bytes within which every instruction set can shift a vector in one step.
const SLIDE_BYTES: usize = 16;

/// Where the cells of a window lie in a plane.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    offsets: &'a [u32],
    greatest_offset: usize,
    row_width: Option<usize>,
}

impl<'a> Window<'a> {
    /// `row_width` tells that the offsets come in rows of so many neighbours.
    pub fn new(offsets: &'a [u32], row_width: Option<usize>) -> Self {
        Self {
            offsets,
            greatest_offset: offsets.iter().max().map_or(0, |&offset| offset as usize),
            row_width,
        }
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

/// What the next pass must first do to `alive`. Putting it off saves a pass of its own.
#[derive(Clone, Copy)]
enum Pending<S: Simd> {
    /// All are alive, and `alive` is not written yet.
    AllAlive,
    /// Drop those that disagree with the answers in this plane; `zero` marks the answers that have a 0.
    Narrow {
        is_first: bool,
        plane: usize,
        zero: Bits<S>,
    },
    Nothing,
}

const ALL_ALIVE: u8 = 0;
const NARROW: u8 = 1;
const NOTHING: u8 = 2;
const FIRST_NARROW: u8 = 3;

impl<'a, S: Simd> Candidates<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, planes: &'a [u8], window: Window<'a>, alive: &'a mut [Bits<S>]) -> Self {
        Self { simd, planes, window, alive, pending: Pending::AllAlive }
    }

    /// The answers' bits in the plane that starts at `plane`.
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

/// One walk over the window. `alive` is as long as `offsets`, and both planes hold a vector
/// and a block at every offset.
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
        // SAFETY: the caller's promise, and the invariant of `Pass`.
        let alive = unsafe { self.alive.get_unchecked_mut(cell) };
        match PENDING {
            ALL_ALIVE => return filled(self.simd, true),
            FIRST_NARROW => *alive = above ^ self.zero_above,
            NARROW => *alive &= above ^ self.zero_above,
            _ => {}
        }
        *alive
    }

    /// The bits of the plane above and of this one, `ahead` bytes past a cell.
    ///
    /// # Safety
    /// `cell` must be an index of `offsets`, and `ahead` at most a block.
    #[inline(always)]
    unsafe fn load(&self, cell: usize, ahead: usize) -> [Bits<S>; 2] {
        // SAFETY: the caller's promise, and the invariant of `Pass`.
        unsafe {
            let offset = *self.offsets.get_unchecked(cell) as usize + ahead;
            [
                load_unchecked(self.simd, self.above, offset),
                load_unchecked(self.simd, self.plane, offset),
            ]
        }
    }

    /// The outputs for which a cell is alive, and its bits.
    ///
    /// # Safety
    /// `cell` must be an index of `offsets`.
    #[inline(always)]
    unsafe fn visit(&mut self, cell: usize) -> (Bits<S>, Bits<S>) {
        // SAFETY: the caller's promise.
        unsafe {
            let [above, bits] = self.load(cell, 0);
            (self.narrow(cell, above), bits)
        }
    }

    /// Counts whole groups of `ROWS` rows of a box, and leaves the other cells to this pass.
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

    /// The outputs whose answer has a 0 here. For the others, the zeros come off the rank.
    #[inline(always)]
    fn count<const DIGITS: usize>(mut self, rank: &mut [Bits<S>; DIGITS]) -> Bits<S> {
        let mut counter = Counter::new(self.simd, *rank);
        // A vector as wide as a cache line crosses one at nearly every cell, and that costs more
        // than shifting it in registers does.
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

    /// As `count` once every rank is 0, when any zero decides. Also tells whether no candidate drops out.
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
        // SAFETY: the caller's promise.
        let (alive, bits) = unsafe { self.visit(index) };
        alive & !bits
    }
}

/// The first rows of a pass, each loaded at its start and a block further on, as 16 terms.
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

/// The vector that lies `bytes` past `start`, given the one a block past it.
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
