//! Regions, halos and budgets: pure functions of the shape, the filter and the limits.

mod axis;
mod bounds;
mod budget;
#[cfg(test)]
pub mod tests;

pub use axis::{AxisLayout, AxisMap, AxisTile, OUTSIDE, Packed, regions_read};
pub use bounds::{BlockBounds, buffer_numbers};
pub use budget::{Cut, DEPTH_PER_HALO, Demands, DeviceLimits, Planner, boxes, spans, within};
