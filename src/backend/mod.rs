//! How to compute: the engines that turn an input slab into an output slab.

pub mod choice;
pub mod cpu;
pub mod engine;
mod fft;
mod median_network;
pub mod opencl;
#[cfg(test)]
pub mod reference;
pub mod spot;
pub mod staging;
