//! One progress bar for all passes. Each pass counts as a share of the voxels that the job writes.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::stream::record::Observer;

pub struct Progress<'a> {
    observer: &'a dyn Observer,
    /// The part of the bar that the present pass fills, and the voxels of that pass.
    share: Range<u64>,
    voxels: u64,
    done: AtomicU64,
    told: AtomicU64,
}

impl<'a> Progress<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self { observer, share: 0..0, voxels: 1, done: 0.into(), told: 0.into() }
    }

    /// Ends the present pass, and begins one that takes the bar up to `end`.
    pub fn next_pass(&mut self, end: u64, voxels: u64) {
        self.written(self.voxels);
        (self.share, self.voxels, self.done) = (self.share.end..end, voxels.max(1), 0.into());
    }
}

impl Observer for Progress<'_> {
    fn started(&self, voxels: u64) {
        self.observer.started(voxels);
    }

    fn written(&self, voxels: u64) {
        let done = (self.done.fetch_add(voxels, Relaxed) + voxels).min(self.voxels);
        let length = u128::from(self.share.end - self.share.start);
        let reached =
            self.share.start + (length * u128::from(done) / u128::from(self.voxels)) as u64;
        let more = reached.saturating_sub(self.told.fetch_max(reached, Relaxed));
        if more > 0 {
            self.observer.written(more);
        }
    }

    fn should_stop(&self) -> bool {
        self.observer.should_stop()
    }
}
