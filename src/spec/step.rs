//! One stage of a chain as it was asked for, with its lengths still in their units.

use serde_json::{Map, Value, json};

use super::{
    grid::Grid,
    json::number,
    lengths::Lengths,
    located, usage,
    value::Setting,
    vocabulary::Kind,
    window::{Reach, Window},
};
use crate::{
    error::Result,
    graph::{
        border::Border,
        stage::{Even, NanRule, Operation, Rank, Stage, Which},
        weights,
    },
    volume::Spacing,
};

pub(super) const DEFAULT_TRUNCATE: f64 = 4.0;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StageSpec {
    pub action: Action,
    pub border: Border,
    pub fill: Option<f64>,
    pub nan: NanRule,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Rank { window: Window, rank: Rank },
    Outliers { window: Window, threshold: f64, which: Which },
    Mean { window: Window },
    Gaussian { width: Lengths, is_fwhm: bool, truncate: f64 },
    Convolve { kernel: Grid, correlate: bool, normalize: bool },
}

/// The settings of one stage, looked up by name.
pub(super) struct Settings<'a>(pub &'a [Setting]);

impl Settings<'_> {
    pub fn get<T>(&self, name: &str, read: fn(&Setting) -> Result<T>) -> Result<Option<T>> {
        let setting = self.0.iter().find(|setting| setting.word.name == name);
        setting.map(read).transpose().map_err(|error| located(format!("--{name}"), error))
    }

    /// Refuses two of `names` together.
    fn at_most_one(&self, names: &[&str]) -> Result<()> {
        let mut given = self.0.iter().map(|it| it.word.name).filter(|name| names.contains(name));
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                Err(usage(format!("--{first} and --{second} cannot be used together; drop one")))
            }
            _ => Ok(()),
        }
    }

    fn window(&self) -> Result<Window> {
        self.at_most_one(&["size", "radius", "footprint"])?;
        self.at_most_one(&["shape", "footprint"])?;
        let reach = (self.get("size", Setting::widths)?.map(Reach::Size))
            .or(self.get("radius", Setting::lengths)?.map(Reach::Radius))
            .or(self.get("footprint", Setting::grid)?.map(Reach::Footprint))
            .unwrap_or(Reach::Size([3; 3]));
        Ok(Window { reach, shape: self.get("shape", Setting::choice)?.unwrap_or_default() })
    }

    fn action(&self, kind: Kind) -> Result<Action> {
        let missing = |options: &str| usage(format!("{} needs {options}", kind.name()));
        let ranked = |rank| Ok(Action::Rank { window: self.window()?, rank });
        match kind {
            Kind::Median => {
                ranked(Rank::Median(self.get::<Even>("even", Setting::choice)?.unwrap_or_default()))
            }
            Kind::Percentile => {
                self.at_most_one(&["percentile", "rank"])?;
                let rank = (self.get("percentile", Setting::number)?.map(Rank::Percentile))
                    .or(self.get("rank", Setting::count)?.map(Rank::Nth));
                ranked(rank.ok_or_else(|| missing("--percentile P or --rank R"))?)
            }
            Kind::Min => ranked(Rank::Min),
            Kind::Max => ranked(Rank::Max),
            Kind::Outliers => Ok(Action::Outliers {
                window: self.window()?,
                threshold: (self.get("threshold", Setting::number)?)
                    .ok_or_else(|| missing("--threshold T, in the units of the voxels"))?,
                which: self.get("which", Setting::choice)?.unwrap_or_default(),
            }),
            Kind::Mean => Ok(Action::Mean { window: self.window()? }),
            Kind::Gaussian => {
                self.at_most_one(&["sigma", "fwhm"])?;
                let fwhm = self.get("fwhm", Setting::lengths)?;
                Ok(Action::Gaussian {
                    width: (self.get("sigma", Setting::lengths)?.or(fwhm))
                        .ok_or_else(|| missing("--sigma S or --fwhm F"))?,
                    is_fwhm: fwhm.is_some(),
                    truncate: self.get("truncate", Setting::number)?.unwrap_or(DEFAULT_TRUNCATE),
                })
            }
            Kind::Convolve => Ok(Action::Convolve {
                kernel: (self.get("kernel", Setting::grid)?)
                    .ok_or_else(|| missing("--kernel FILE"))?,
                correlate: self.get("correlate", Setting::switch)?.unwrap_or(false),
                normalize: self.get("normalize", Setting::switch)?.unwrap_or(false),
            }),
        }
    }
}

impl StageSpec {
    pub fn new(action: Action) -> Self {
        let convolves = matches!(action, Action::Convolve { .. });
        let nan = if convolves { NanRule::Propagate } else { NanRule::default() };
        Self { action, border: Border::default(), fill: None, nan }
    }

    pub fn from_settings(kind: Kind, settings: &Settings) -> Result<Self> {
        let step = Self::new(settings.action(kind)?);
        Ok(Self {
            border: settings.get("border", Setting::choice)?.unwrap_or(step.border),
            fill: settings.get("fill", Setting::number)?,
            nan: settings.get("nan", Setting::choice)?.unwrap_or(step.nan),
            ..step
        })
    }

    pub fn kind(&self) -> Kind {
        match self.action {
            Action::Rank { rank: Rank::Median(_), .. } => Kind::Median,
            Action::Rank { rank: Rank::Percentile(_) | Rank::Nth(_), .. } => Kind::Percentile,
            Action::Rank { rank: Rank::Min, .. } => Kind::Min,
            Action::Rank { rank: Rank::Max, .. } => Kind::Max,
            Action::Outliers { .. } => Kind::Outliers,
            Action::Mean { .. } => Kind::Mean,
            Action::Gaussian { .. } => Kind::Gaussian,
            Action::Convolve { .. } => Kind::Convolve,
        }
    }

    fn window(&self) -> Option<&Window> {
        match &self.action {
            Action::Rank { window, .. }
            | Action::Outliers { window, .. }
            | Action::Mean { window } => Some(window),
            Action::Gaussian { .. } | Action::Convolve { .. } => None,
        }
    }

    pub fn has_unit(&self) -> bool {
        match (&self.action, self.window().map(|window| &window.reach)) {
            (Action::Gaussian { width, .. }, _) | (_, Some(Reach::Radius(width))) => {
                width.has_unit()
            }
            _ => false,
        }
    }

    /// Checks the step and puts its lengths in voxels; see [`Lengths::in_voxels`] for `spacing`.
    pub fn resolve(&self, spacing: Option<&Spacing>) -> Result<Stage> {
        if self.fill.is_some() && self.border != Border::Constant {
            return Err(usage("--fill has no effect without --border constant; add that"));
        }
        let operation = match &self.action {
            Action::Rank { rank: Rank::Percentile(percent), .. }
                if !(0.0..=100.0).contains(percent) =>
            {
                return Err(usage(format!("--percentile must be from 0 to 100, not {percent}")));
            }
            Action::Rank { window, rank } => {
                Operation::Rank { footprint: window.resolve(spacing)?, rank: *rank }
            }
            Action::Outliers { threshold, .. } if threshold.is_nan() || *threshold < 0.0 => {
                return Err(usage(format!(
                    "--threshold must be 0 or more, not {threshold}; --which chooses the side"
                )));
            }
            &Action::Outliers { ref window, threshold, which } => {
                Operation::Outliers { footprint: window.resolve(spacing)?, threshold, which }
            }
            Action::Mean { window } => Operation::Mean { footprint: window.resolve(spacing)? },
            &Action::Gaussian { width, is_fwhm, truncate } => {
                Operation::Gaussian { sigma: sigmas(width, is_fwhm, truncate, spacing)?, truncate }
            }
            Action::Convolve { .. } if self.nan == NanRule::Omit => {
                return Err(usage(
                    "convolve cannot leave NaN out of its sums; use --nan propagate or --nan error",
                ));
            }
            Action::Convolve { kernel, correlate, normalize } => {
                let weights = kernel.correlation()?;
                let weights = if *correlate { weights } else { weights.flipped() };
                let weights = if *normalize { weights.normalized()? } else { weights };
                Operation::Convolve { weights }
            }
        };
        Ok(Stage { operation, border: self.border, fill: self.fill.unwrap_or(0.0), nan: self.nan })
    }

    /// Spells out every default, so that the text keeps its meaning and equal steps read the same.
    pub fn to_json(&self) -> Value {
        let mut fields = Map::from_iter([("filter".into(), self.kind().name().into())]);
        if let Some(window) = self.window() {
            window.write_json(&mut fields);
        }
        let mut options = match &self.action {
            Action::Rank { rank: Rank::Median(even), .. } => vec![("even", json!(even))],
            Action::Rank { rank: Rank::Percentile(p), .. } => vec![("percentile", number(*p))],
            Action::Rank { rank: Rank::Nth(rank), .. } => vec![("rank", json!(rank))],
            Action::Rank { .. } | Action::Mean { .. } => vec![],
            Action::Outliers { threshold, which, .. } => {
                vec![("threshold", number(*threshold)), ("which", json!(which))]
            }
            Action::Gaussian { width, is_fwhm, truncate } => vec![
                (if *is_fwhm { "fwhm" } else { "sigma" }, width.to_json()),
                ("truncate", number(*truncate)),
            ],
            Action::Convolve { kernel, correlate, normalize } => vec![
                ("kernel", kernel.to_json()),
                ("correlate", json!(correlate)),
                ("normalize", json!(normalize)),
            ],
        };
        options.push(("border", json!(self.border)));
        let fill = self.fill.or((self.border == Border::Constant).then_some(0.0));
        options.extend(fill.map(|fill| ("fill", number(fill))));
        options.push(("nan", json!(self.nan)));
        fields.extend(options.into_iter().map(|(name, value)| (name.to_owned(), value)));
        fields.into()
    }
}

fn sigmas(
    width: Lengths,
    is_fwhm: bool,
    truncate: f64,
    spacing: Option<&Spacing>,
) -> Result<[f64; 3]> {
    let per_sigma = if is_fwhm { (8.0 * std::f64::consts::LN_2).sqrt() } else { 1.0 };
    let reach = |sigma| weights::gaussian_radius(sigma, truncate);
    let mut sigmas = width.in_voxels(spacing)?.map(|width| width / per_sigma);
    for sigma in &mut sigmas {
        // The rounding of a stored spacing must not cost the last weight.
        if reach(*sigma * width.slack()) > reach(*sigma) {
            *sigma *= width.slack();
        }
        weights::gaussian(*sigma, truncate)?;
    }
    Ok(sigmas)
}
