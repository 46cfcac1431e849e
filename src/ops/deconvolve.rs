//! Richardson-Lucy deconvolution, with momentum.

mod bead;
mod psf;

use ndarray::ArrayView3;

use super::*;
use crate::{graph::measurement::Purpose, spec::number_block::NumberBlock, text::counted};
use psf::Psf;

pub static OP: Op = Op {
    name: "deconvolve",
    about: "Undo a microscope's blur, given its point spread function (PSF)",
    group: Group::Features,
    examples: &[
        "--psf psf.tif in.tif sharp.tif",
        "--sigma 0.3,0.3,1um --background 1% --iterations 5 in.tif sharper.tif",
    ],
    parameters: &[OWN, TRUNCATE],
    edges: EdgeDefaults::PropagatesNan,
    resolve,
};

const MOST_ITERATIONS: usize = 500;

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("psf", Syntax::NumberBlock, "An image of one bead, or a computed PSF"),
    Parameter::new("sigma", Syntax::Lengths,
        "Use a Gaussian PSF of this standard deviation, in voxels or in nm, um or mm"),
    Parameter::new("iterations", Syntax::Count("N"), "More are sharper and noisier").or("15"),
    Parameter::new("background", Syntax::Level,
        "Subtract this first, such as the camera's offset: a number, or a level such as 1%")
        .or("0").per_channel(),
    Parameter::new("psf-offset", Syntax::Number("V"),
        "The camera's offset in the PSF [default: that of a flat background, if it has one]"),
    Parameter::new("psf-spacing", Syntax::Lengths,
        "The PSF's voxel size, from which it is resampled [default: its file's, or the input's]"),
];

impl Filter {
    /// Richardson-Lucy deconvolution with a PSF indexed `[z, y, x]`, as a float.
    ///
    /// ```
    /// use ndarray::array;
    /// use volfilter::Filter;
    ///
    /// let sharp = Filter::deconvolve(array![[[1.0, 2.0, 1.0]]].view()).iterations(30);
    /// assert_eq!(sharp, "deconvolve --psf [1,2,1] --iterations 30".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn deconvolve(psf: ArrayView3<f64>) -> Self {
        Self::of(StageSpec::new(&OP).with("psf", NumberBlock::from_array(psf)))
    }

    /// Richardson-Lucy deconvolution with a Gaussian PSF, as a float.
    pub fn deconvolve_gaussian(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }

    /// The iterations of a deconvolution, in place of 15.
    pub fn iterations(self, count: usize) -> Self {
        self.set("iterations", count, Some("`iterations` must follow a deconvolution"))
    }

    /// What a deconvolution subtracts from the input first.
    pub fn background(self, level: impl Into<Level>) -> Self {
        self.set("background", level.into(), Some("`background` must follow a deconvolution"))
    }

    /// The camera's offset in the PSF, in place of the one that is found.
    pub fn psf_offset(self, offset: f64) -> Self {
        self.set("psf-offset", offset, Some("`psf_offset` must follow `deconvolve`"))
    }

    /// The voxel size of the PSF, from which it is resampled to that of the input.
    pub fn psf_spacing(self, spacing: Lengths) -> Self {
        self.set("psf-spacing", spacing, Some("`psf_spacing` must follow `deconvolve`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let iterations: usize = spec.get("iterations")?;
    if !(1..=MOST_ITERATIONS).contains(&iterations) {
        let option = parameter("iterations");
        return Err(usage!(option, " takes 1 to {MOST_ITERATIONS}, not {iterations}"));
    }
    let backgrounds = spec.per_channel("background", volume)?;
    let levels = Vec::from_iter(backgrounds.into_iter().map(|it| [it, Some(Level::Max)]));
    let psf = Psf::new(spec, volume)?;
    let (size, doubt) = (psf.size(), psf.note());

    let stage = Stage::new(size, move |builder, input| {
        if builder.mask.is_some() {
            let refusal = ", as light crosses its edge; give it only to later stages";
            return Err(usage!("deconvolve refuses ", JobOption::Mask, refusal));
        }
        let [background, floor, _] = builder.measure(input, Purpose::Background, levels.clone());
        let data = (builder.voxel(input) - background).max(0.0);
        let start = builder.calculate(data.clone());
        let [psf, mirrored] = psf.convolutions(builder.sample(start))?;

        let start = builder.sum(start, &mirrored)?;
        let mut estimate = builder.iterate(builder.voxel(start).max(&floor));
        let mut last = estimate;
        for k in 0..iterations {
            let (now, momentum) =
                (builder.voxel(estimate), k.saturating_sub(1) as f64 / (k + 2) as f64);
            let guess =
                builder.calculate((&now + (&now - builder.voxel(last)) * momentum).max(&now * 0.5));
            let blurred = builder.sum(guess, &psf)?;
            let ratio = builder.iterate(&data / builder.voxel(blurred).max(&floor));
            let correction = builder.sum(ratio, &mirrored)?;
            let next = (builder.voxel(guess) * builder.voxel(correction)).max(0.0);
            (last, estimate) = (estimate, builder.iterate(next));
        }
        Ok(estimate)
    });
    let detail = Some(counted(iterations as u64, "iteration"));
    Ok(Stage { detail, doubt, ..stage }.gives(OutputType::Float))
}
