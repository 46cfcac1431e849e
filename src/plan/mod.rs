//! Slabs, halos and budgets: pure functions of the shape, the filter and the limits.

mod axis;
mod budget;
#[cfg(test)]
mod tests;

pub use axis::{AxisLayout, AxisMap, OUTSIDE};
pub use budget::{BlockBounds, Cut, Demands, DeviceLimits, Request, spans};
