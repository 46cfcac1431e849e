//! What a format's own metadata tells of the voxels: where they lie, and what their values are.

use super::{
    axes::Axis,
    header::{Carried, Header},
};
use crate::{
    text::rounded,
    volume::{Affine, Effect, SampleType},
};

impl Header {
    /// Where the voxels lie, if the file says.
    pub(crate) fn affine(&self) -> Option<Affine> {
        match &self.carried {
            Carried::Nifti(metadata) => metadata.affine(&self.axes),
            _ => None,
        }
    }

    /// A note, if the orientation has other steps than the spacing.
    pub(crate) fn doubt_about_spacing(&self) -> Option<String> {
        const TOLERANCE: f64 = 0.01;
        let affine = self.affine()?;
        let (placed, unit) = (affine.spacing(), self.spacing.unit?.symbol());
        let stated = [0, 1, 2].map(|axis| self.spacing.steps[axis].unwrap_or(placed[axis]));
        let differs = |axis: usize| {
            let is_off = |step: f64| (stated[axis] / step - 1.0).abs() > TOLERANCE;
            self.extent()[axis] > 1 && is_off(placed[axis]) && is_off(affine.plane_distance(axis))
        };
        (0..3).any(differs).then(|| {
            let [stated, placed] =
                [stated, placed].map(|steps| steps.map(|it| rounded(it, 6)).join(",") + unit);
            format!(
                "its pixdim says {stated} and is used, but its sform says {placed}; \
                 if that is right, give --voxel-size {placed}"
            )
        })
    }

    /// Whether the values name regions, and measure nothing.
    pub(crate) fn holds_labels(&self) -> bool {
        matches!(&self.carried, Carried::Nifti(metadata) if metadata.holds_labels())
    }

    /// For a CIELab image with unsigned samples, whether each volume is a* or b*, which are signed.
    pub(crate) fn signed_volumes(&self) -> Option<impl Fn(usize) -> bool + Copy + use<>> {
        let samples = self.size(Axis::Sample);
        let is_lab = matches!(&self.carried, Carried::Tiff(metadata) if metadata.is_lab(samples));
        let faster = self.axes.iter().rev().take_while(|found| found.axis != Axis::Sample);
        let stride: usize =
            faster.filter(|found| found.axis.spatial().is_none()).map(|it| it.size).product();
        is_lab.then_some(move |volume: usize| matches!(volume / stride % samples, 1 | 2))
    }

    /// Clears the intent and the display range where a filter makes them untrue. `unscaled` is the
    /// type that real-world values are converted to, if they are.
    pub(crate) fn forget_untrue(&mut self, effect: Effect, unscaled: Option<SampleType>) {
        match &mut self.carried {
            Carried::Nifti(metadata) => metadata.forget_untrue(effect, unscaled),
            Carried::Tiff(metadata) if effect == Effect::Scales => metadata.forget_display_range(),
            _ => {}
        }
    }
}
