//! Tests of the command, as a user runs it.
//!
//! | variable | effect |
//! | --- | --- |
//! | `VOLFILTER_REQUIRE_OPENCL=1` | a missing OpenCL runtime fails the tests that would be skipped |
//! | `VOLFILTER_REQUIRE_TOOLS=1` | so does a missing `zstd` or GNU `parallel` |
//! | `VOLFILTER_TEST_DEVICE` | the device to test in place of `opencl` |
//! | `VOLFILTER_TEST_OPTIMISE=1` | PoCL optimises the kernels, as it does for users |
//! | `VOLFILTER_TEST_BINARY` | the program to test in place of the one just built |

#[macro_use]
mod support;

mod answers;
mod batches;
mod bin;
mod budgets;
mod calc;
mod chains;
mod compression;
mod convolutions;
mod defaults;
mod denoise;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod device_faults;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod device_kinds;
mod devices;
#[cfg(unix)]
mod documents;
#[cfg(unix)]
mod faults;
#[cfg(target_os = "linux")]
mod file_faults;
mod folders;
mod foreign;
mod freeze;
mod grids;
mod help;
mod lab;
mod levels;
mod linear_cases;
mod masks;
mod named_slices;
mod noise;
mod notes;
mod objects;
mod passes;
mod pipes;
mod rank_cases;
mod records;
mod regions;
mod released;
mod scale;
mod selection;
mod shards;
mod sheets;
mod stats;
mod tables;
#[cfg(unix)]
mod terminal;
mod tophat;
mod units;
mod usage;
mod values;
#[cfg(feature = "zarr")]
mod zarr;
