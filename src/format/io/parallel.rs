//! Work on all threads, with a bound on the memory that it holds at once.

use std::{
    collections::BTreeMap,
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

/// For all the outputs of the process.
pub static COMPRESSING: Allowance = Allowance::new(limits::COMPRESSING_BYTES);

/// Turns tasks into bytes on all threads, and delivers those in their order. A task holds about
/// `bytes_each` while it runs, and then only its result. No thread waits for its turn: the one that
/// finishes the next result delivers all that are ready.
pub fn in_order<T, U: Send>(
    tasks: impl Iterator<Item = T> + Send,
    (allowance, bytes_each): (&Allowance, usize),
    work: impl Fn(T) -> io::Result<(Vec<u8>, U)> + Sync,
    deliver: impl FnMut(Vec<u8>, U) -> io::Result<()> + Send,
) -> io::Result<()> {
    let threads = rayon::current_num_threads().min((allowance.bytes / bytes_each).max(1));
    let threads = threads.min(tasks.size_hint().1.unwrap_or(usize::MAX));
    let tasks = Mutex::new(tasks.fuse().enumerate());
    // Whose turn it is, and the results that wait. A failure takes both away.
    let (queue, deliver) = (Mutex::new(Some((0, BTreeMap::new()))), Mutex::new(deliver));
    let run = |_| loop {
        let mut permit = allowance.take(bytes_each);
        let Some((index, task)) = lock(&tasks).next() else { return Ok(()) };
        let result = work(task);
        permit.keep(result.as_ref().map_or(0, |(bytes, _)| bytes.capacity()));
        let mut guard = lock(&queue);
        let Some((_, waiting)) = &mut *guard else { return Ok(()) };
        waiting.insert(index, (result, permit));
        while let Some((turn, waiting)) = &mut *guard
            && let Some((result, _permit)) = waiting.remove(turn)
        {
            drop(guard);
            let outcome = result.and_then(|(bytes, more)| lock(&deliver)(bytes, more));
            guard = lock(&queue);
            *guard = guard.take().filter(|_| outcome.is_ok()).map(|it| (it.0 + 1, it.1));
            outcome?;
        }
    };
    (0..threads).into_par_iter().with_max_len(1).try_for_each(run)
}
