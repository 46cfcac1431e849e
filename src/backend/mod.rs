//! How to compute: the engines that turn an input slab into an output slab.

pub mod choice;
pub mod opencl {
    /// An OpenCL device and the limits that the planner keeps.
    #[derive(Clone, Debug, serde::Serialize)]
    pub struct DeviceInfo {
        /// The N of `opencl:N`.
        pub index: usize,
        pub name: String,
        pub platform: String,
        pub driver: String,
        /// `gpu`, `integrated gpu`, `cpu` or `accelerator`.
        pub kind: &'static str,
        pub compute_units: usize,
        pub memory: usize,
        pub max_allocation: usize,
        pub max_image: Option<[usize; 3]>,
        pub has_f64: bool,
    }
    /// Every OpenCL device; none where there is no runtime.
    pub fn devices() -> Vec<DeviceInfo> {
        Vec::new()
    }
}
pub mod cpu {
    /// The name of the best instruction set of this processor.
    pub fn instruction_set() -> &'static str {
        ""
    }
}
