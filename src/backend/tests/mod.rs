//! The governing test: every back end equals the reference, however the volume is cut.
//!
//! `VOLFILTER_TEST_DEVICE` names the OpenCL device to try, `VOLFILTER_TEST_CASES` multiplies the
//! number of random cases, and `VOLFILTER_REQUIRE_OPENCL=1` makes a missing device a failure.

mod adaptive;
mod cases;
mod compare;
mod cpu;
mod cpu_rank;
mod expressions;
mod fft;
mod opencl;
pub mod reference;
