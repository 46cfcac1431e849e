//! The commands that only look: `info` and `devices`.

use anyhow::Result;
use serde_json::{Value, json};
use volfilter::{
    Input, Options,
    internal::{
        self, Description, DeviceInfo, Location, byte_size, dimensions, pretty_json, rounded,
    },
};

use super::{flags::InfoFlags, print, print_lines, terminal::Verbosity};

pub fn info(flags: &InfoFlags, options: &Options, verbosity: Verbosity) -> Result<()> {
    let input = Input::header_at(&Location::from_argument(&flags.path), options)?;
    verbosity.notes(input.messages());
    if flags.json {
        return print(input.to_json().as_bytes());
    }
    let (found, extent) = (input.description(), input.extent());
    let shape: Vec<_> = found.shape.iter().map(usize::to_string).collect();
    let bytes = found.shape.iter().product::<usize>() * found.sample.bytes();
    let scale = found.scale.map_or("none".into(), |scale| {
        format!("stored * {} + {}", rounded(scale.slope, 7), rounded(scale.intercept, 7))
    });
    let numbers = |row: [f64; 3]| row.map(|number| rounded(number, 6)).join(", ");
    let direction =
        found.direction.map_or("unknown".into(), |rows| rows.map(numbers).join("; ") + " (RAS)");
    let time_step = found.time_step.map_or("unknown".into(), |step| rounded(step, 6) + " s");
    print_lines(&[
        format!("file:         {}", flags.path.display()),
        format!("format:       {} ({})", found.format, found.flavour),
        format!("compression:  {}", found.compression),
        format!("axes:         {}", found.axes),
        format!("shape:        {}", shape.join(" x ")),
        format!(
            "volumes:      {} of {} (x,y,z), {}",
            found.volumes,
            dimensions(extent),
            byte_size(bytes)
        ),
        format!("type:         {}", found.sample),
        format!("values:       {}", found.values),
        format!("spacing:      {}", spacing(&found)),
        format!("origin:       {}", found.origin.map_or("unknown".into(), numbers)),
        format!("direction:    {direction}"),
        format!("time step:    {time_step}"),
        format!("scale:        {scale}"),
        format!("series:       {}", found.series),
    ])
}

fn spacing(found: &Description) -> String {
    if found.spacing == [None; 3] {
        return "unknown".into();
    }
    let steps = found.spacing.map(|step| step.map_or("?".into(), |step| rounded(step, 6)));
    let unit = found.unit.map_or("in an unknown unit", |unit| unit.symbol());
    format!("{} {unit} (x,y,z)", steps.join(", "))
}

fn id(device: &DeviceInfo) -> String {
    format!("opencl:{}", device.index)
}

pub fn devices_json() -> String {
    let cpu = json!({
        "id": "cpu", "name": "native", "kind": "cpu",
        "instruction_set": internal::instruction_set(), "threads": internal::default_threads(),
    });
    let others = internal::opencl_devices().into_iter().map(|device| {
        let mut facts = json!(device);
        facts["id"] = id(&device).into();
        facts
    });
    pretty_json(&[cpu].into_iter().chain(others).collect::<Value>())
}

pub fn devices(as_json: bool) -> Result<()> {
    if as_json {
        return print(devices_json().as_bytes());
    }
    let threads = internal::default_threads();
    let instructions = internal::instruction_set();
    let opencl = internal::opencl_devices();
    let mut lines = vec![format!("{:9} native, {instructions}, {threads} threads", "cpu")];
    for device in &opencl {
        let DeviceInfo { name, kind, platform, driver, compute_units, .. } = device;
        let [memory, allocation] = [device.memory, device.max_allocation].map(byte_size);
        let images = device
            .max_image
            .map_or("no 3D images".into(), |size| format!("images up to {}", dimensions(size)));
        let f64 = if device.has_f64 { "f64" } else { "no f64" };
        lines.extend([
            format!("{:9} {name} ({kind})", id(device)),
            format!("{:9} {platform}, driver {driver}", ""),
            format!("{:9} {compute_units} compute units, {memory} ({allocation} at once), {images}, {f64}", ""),
        ]);
    }
    if opencl.is_empty() {
        lines.push(
            "No OpenCL device was found. To use a GPU, install its vendor's OpenCL driver.".into(),
        );
    }
    print_lines(&lines)
}
