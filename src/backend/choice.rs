//! Which device the user asked for.

use std::str::FromStr;

/// Where the filter runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The device that should finish first. The CPU takes over if OpenCL is missing or fails.
    #[default]
    Auto,
    /// The native back end.
    Cpu,
    /// The best GPU.
    Gpu,
    /// The OpenCL devices with these numbers. An empty list means the best device of any type.
    OpenCl(Vec<usize>),
    /// Every GPU.
    All,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown =
            || format!("unknown device {name:?}; use auto, cpu, gpu, opencl, opencl:N[,M] or all");
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            "gpu" => Self::Gpu,
            "all" => Self::All,
            "opencl" => Self::OpenCl(Vec::new()),
            other => {
                let list = other.strip_prefix("opencl:").ok_or_else(unknown)?;
                let numbers = list.split(',').map(|number| number.trim().parse());
                Self::OpenCl(numbers.collect::<Result<_, _>>().map_err(|_| unknown())?)
            }
        })
    }
}
