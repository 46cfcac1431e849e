//! The report, timeline and preview that were asked for.

use std::path::{Path, PathBuf};

use volfilter::{
    Error, Result,
    internal::{CommitPolicy, Preview, SideFile, Span, TimelineStyle},
};

use super::flags::RunFlags;

pub struct Records {
    report: Option<SideFile>,
    timeline: Option<(SideFile, TimelineStyle)>,
    preview: Option<SideFile>,
}

impl Records {
    pub fn paths(flags: &RunFlags) -> impl Iterator<Item = &PathBuf> {
        [&flags.report, &flags.timeline, &flags.preview, &flags.freeze].into_iter().flatten()
    }

    /// Refuses wrong endings, and returns the style that the timeline's ending asks for.
    pub fn check_endings(flags: &RunFlags) -> Result<Option<TimelineStyle>> {
        check_png("--preview", flags.preview.as_deref())?;
        flags.timeline.as_deref().map(TimelineStyle::of).transpose()
    }

    /// Creates the files before the job runs. A dry run only checks their names.
    pub fn start(flags: &RunFlags, policy: CommitPolicy) -> Result<Self> {
        let create = |path: &Option<PathBuf>| {
            let Some(path) = path else { return Ok(None) };
            let new_folder =
                flags.out_dir.as_ref().filter(|it| path.parent() == Some(it) && !it.exists());
            match new_folder {
                Some(_) if flags.dry_run => return Ok(None),
                None if flags.dry_run => {
                    return SideFile::check(path, policy.replace).map(|()| None);
                }
                // If this fails, creating the file fails too, and its error tells the cause.
                Some(folder) => drop(std::fs::create_dir_all(folder)),
                None => {}
            }
            SideFile::create(path, policy).map(Some)
        };
        Ok(Self {
            report: create(&flags.report)?,
            timeline: create(&flags.timeline)?.zip(Self::check_endings(flags)?),
            preview: create(&flags.preview)?,
        })
    }

    pub fn finish(
        self,
        json: impl Fn() -> String,
        title: &str,
        spans: &[Span],
        preview: Option<(String, &Preview)>,
    ) -> Result<()> {
        if let Some(file) = self.report {
            file.finish(json().as_bytes())?;
        }
        if let Some((file, style)) = self.timeline {
            file.finish(style.render(title, spans).as_bytes())?;
        }
        if let Some((file, (title, preview))) = self.preview.zip(preview) {
            file.finish(&super::preview::to_png(&title, preview))?;
        }
        Ok(())
    }
}

pub fn check_png(option: &str, path: Option<&Path>) -> Result<()> {
    match path.filter(|path| !path.extension().is_some_and(|it| it.eq_ignore_ascii_case("png"))) {
        Some(path) => {
            Err(Error::usage(format!("{option} {}: end the name in .png", path.display())))
        }
        None => Ok(()),
    }
}
