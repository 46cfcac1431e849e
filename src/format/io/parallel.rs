//! Work on all threads, with a bound on the memory that it holds at once.

use std::{
    io,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use rayon::prelude::*;

use super::limits;
use crate::error::Result;

/// A panic on another thread is already on its way to the caller.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs tasks that handle `bytes` in all. Of several errors the first is returned, so that the
/// message does not depend on the threads.
pub fn for_each<T: Send>(
    bytes: usize,
    mut tasks: impl Iterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    // Waking other threads costs more than reading this much.
    const SMALL: usize = 128 << 10;
    const LISTED_AT_ONCE: usize = 4096;
    if bytes <= SMALL {
        return tasks.try_for_each(work);
    }
    loop {
        let mut batch: Vec<_> = tasks.by_ref().take(LISTED_AT_ONCE).collect();
        if batch.len() <= 1 {
            return batch.pop().map_or(Ok(()), work);
        }
        batch.into_par_iter().find_map_first(|task| work(task).err()).map_or(Ok(()), Err)?;
    }
}

/// A counting semaphore of bytes. Whoever holds a permit must not wait for other tasks of the pool.
pub struct Allowance {
    bytes: usize,
    taken: Mutex<usize>,
    returned: Condvar,
}

pub struct Permit<'a>(&'a Allowance, usize);

impl Allowance {
    pub const fn new(bytes: usize) -> Self {
        Self { bytes, taken: Mutex::new(0), returned: Condvar::new() }
    }

    /// What each thread of the pool could take at the same time.
    pub fn for_each_thread(&self) -> usize {
        self.bytes / rayon::current_num_threads()
    }

    /// Waits until there is room. A task that needs more than all of it runs alone.
    pub fn take(&self, bytes: usize) -> Permit<'_> {
        let is_full = |taken: &mut usize| *taken > 0 && *taken + bytes > self.bytes;
        let taken = self.returned.wait_while(lock(&self.taken), is_full);
        *taken.unwrap_or_else(PoisonError::into_inner) += bytes;
        Permit(self, bytes)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.taken) -= self.1;
        self.0.returned.notify_all();
    }
}

/// Compresses blocks on all threads, and delivers the results in their order. Each holds about
/// `bytes_each`, from one allowance for all the outputs of the process.
pub fn compress_in_order<T: Send, U>(
    blocks: Vec<T>,
    bytes_each: usize,
    compress: impl Fn(T) -> io::Result<U> + Sync,
    deliver: impl FnMut(U) -> io::Result<()> + Send,
) -> io::Result<()> {
    static COMPRESSING: Allowance = Allowance::new(limits::COMPRESSING_BYTES);
    let threads = rayon::current_num_threads().min((COMPRESSING.bytes / bytes_each).max(1));
    let (threads, blocks) = (threads.min(blocks.len()), Mutex::new(blocks.into_iter().enumerate()));
    // Whose turn it is to deliver, and the first failure.
    let (state, turned) = (Mutex::new((0, Ok(()), deliver)), Condvar::new());
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| {
        loop {
            let _permit = COMPRESSING.take(bytes_each);
            let Some((index, block)) = lock(&blocks).next() else { return };
            let compressed = compress(block);
            let state = turned.wait_while(lock(&state), |(turn, ..)| *turn < index);
            let (turn, outcome, deliver) = &mut *state.unwrap_or_else(PoisonError::into_inner);
            *turn += 1;
            turned.notify_all();
            if outcome.is_ok() {
                *outcome = compressed.and_then(deliver);
            }
            if outcome.is_err() {
                return;
            }
        }
    });
    state.into_inner().unwrap_or_else(PoisonError::into_inner).1
}
