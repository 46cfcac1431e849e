//! Runs a job without the GIL, and its Python callbacks on the thread that called.
//!
//! Only that thread can see Ctrl-C. And libraries such as netCDF crash if two threads enter them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{RecvTimeoutError, Sender, channel},
    },
    time::Duration,
};

use pyo3::prelude::*;
use rayon::ThreadPool;
use volfilter::{Error, Observer, Result};

type Callback = Box<dyn FnOnce(Python) -> PyResult<()> + Send>;

/// Lets a job run Python code on the thread that called it.
pub struct Caller<'a> {
    callbacks: Sender<Callback>,
    has_failed: &'a AtomicBool,
    progress: Option<Arc<Py<PyAny>>>,
    done: AtomicU64,
    total: AtomicU64,
}

impl Caller<'_> {
    /// Runs `work` on the calling thread, and waits for it. If `work` raises an exception, the job
    /// ends and the caller gets that exception.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = channel();
        let callback = move |py: Python| work(py).map(|value| drop(reply.send(value)));
        self.callbacks.send(Box::new(callback)).map_err(|_| Error::Interrupted)?;
        answer.recv().map_err(|_| Error::Interrupted)
    }
}

impl Observer for Caller<'_> {
    fn started(&self, voxels: u64) {
        self.total.store(voxels, Relaxed);
        self.written(0);
    }

    fn written(&self, voxels: u64) {
        let Some(progress) = self.progress.clone() else { return };
        let counts = (self.done.fetch_add(voxels, Relaxed) + voxels, self.total.load(Relaxed));
        if self.call(move |py| progress.call1(py, counts).map(drop)).is_err() {
            self.has_failed.store(true, Relaxed);
        }
    }

    fn should_stop(&self) -> bool {
        self.has_failed.load(Relaxed)
    }
}

/// Runs `job` on the driver's thread. Meanwhile this thread runs its callbacks, and checks signals.
pub fn serve<T: Send>(
    py: Python,
    driver: &ThreadPool,
    progress: Option<Py<PyAny>>,
    job: impl FnOnce(&Caller) -> Result<T> + Send,
) -> PyResult<T> {
    const SIGNAL_POLL: Duration = Duration::from_millis(50);
    let (has_failed, (callbacks, requests)) = (&AtomicBool::new(false), channel());
    let (progress, [done, total]) = (progress.map(Arc::new), Default::default());
    let caller = Caller { callbacks, has_failed, progress, done, total };
    let check_exit = py.import("volfilter._exit")?.getattr("check")?.unbind();
    let mut outcome = Err(Error::Interrupted);
    let slot = &mut outcome;
    py.detach(move || {
        driver.in_place_scope(move |scope| -> PyResult<()> {
            scope.spawn(move |_| *slot = job(&caller));
            // Returning drops `requests`, which fails every callback that the job still waits for.
            loop {
                let callback = match requests.recv_timeout(SIGNAL_POLL) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    request => request.ok(),
                };
                let served = Python::attach(|py| {
                    py.check_signals()?;
                    check_exit.call0(py)?;
                    callback.map_or(Ok(()), |callback| callback(py))
                });
                served.inspect_err(|_| has_failed.store(true, Relaxed))?;
            }
        })
    })?;
    outcome.map_err(crate::wording::exception)
}
