//! Work on all threads, with a bound on the memory that it holds at once.

use std::{
    collections::BTreeMap,
    io,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use rayon::prelude::*;

use super::limits;
use crate::error::Result;

/// Locks a mutex even if it is poisoned. The panic that poisoned it reaches the caller anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs tasks in parallel, unless the `bytes` that they handle together are few. If several fail,
/// it returns the error of the first, so that the message does not depend on the threads.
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
        // Threads take few tasks at a time, so that they finish together.
        let at_a_time = batch.len().div_ceil(8 * rayon::current_num_threads());
        let tasks = batch.into_par_iter().with_max_len(at_a_time);
        tasks.find_map_first(|task| work(task).err()).map_or(Ok(()), Err)?;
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

    /// Returns how many bytes each thread of the pool could take at the same time.
    pub fn for_each_thread(&self) -> usize {
        self.bytes / rayon::current_num_threads()
    }

    /// Waits until this many bytes are free. A task that needs more than the whole allowance runs
    /// alone.
    pub fn take(&self, bytes: usize) -> Permit<'_> {
        let is_full = |taken: &mut usize| *taken > 0 && *taken + bytes > self.bytes;
        let taken = self.returned.wait_while(lock(&self.taken), is_full);
        *taken.unwrap_or_else(PoisonError::into_inner) += bytes;
        Permit(self, bytes)
    }

    /// Runs `work` for each task on all threads, and hands the results to `deliver` in the order of
    /// the tasks. A task holds about `bytes_each` while it runs, and after that only its result.
    ///
    /// No thread waits for its turn. The thread that finishes the result that is due next delivers
    /// all the results that are ready.
    pub fn map_in_order<T, U: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        bytes_each: usize,
        work: impl Fn(T) -> io::Result<(Vec<u8>, U)> + Sync,
        deliver: impl FnMut(Vec<u8>, U) -> io::Result<()> + Send,
    ) -> io::Result<()> {
        let threads = rayon::current_num_threads().min((self.bytes / bytes_each).max(1));
        let threads = threads.min(tasks.size_hint().1.unwrap_or(usize::MAX));
        let (tasks, deliver) = (Mutex::new(tasks.fuse().enumerate()), Mutex::new(deliver));
        // The index of the result that is due next, and the results that wait for their turn. After
        // a failure it is `None`.
        let queue = Mutex::new(Some((0, BTreeMap::new())));
        let run = |_| loop {
            let mut permit = self.take(bytes_each);
            let Some((index, task)) = lock(&tasks).next() else { return Ok(()) };
            let result = work(task);
            permit.keep(result.as_ref().map_or(0, |(bytes, _)| bytes.capacity()));
            let mut locked = lock(&queue);
            let Some((_, waiting)) = &mut *locked else { return Ok(()) };
            waiting.insert(index, (result, permit));
            while let Some((turn, waiting)) = &mut *locked
                && let Some((result, _permit)) = waiting.remove(turn)
            {
                drop(locked);
                let outcome = result.and_then(|(bytes, more)| lock(&deliver)(bytes, more));
                locked = lock(&queue);
                *locked = locked.take().filter(|_| outcome.is_ok()).map(|it| (it.0 + 1, it.1));
                outcome?;
            }
        };
        (0..threads).into_par_iter().with_max_len(1).try_for_each(run)
    }
}

impl Permit<'_> {
    /// Gives back all but `bytes`.
    fn keep(&mut self, bytes: usize) {
        let surplus = self.1.saturating_sub(bytes);
        self.1 -= surplus;
        drop(Permit(self.0, surplus));
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.taken) -= self.1;
        self.0.returned.notify_all();
    }
}

/// The memory for compressing, which all outputs of the process share.
pub static COMPRESSING: Allowance = Allowance::new(limits::COMPRESSING_BYTES);
