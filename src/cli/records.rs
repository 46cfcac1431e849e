//! The table, report, timeline and preview that were asked for.

use std::path::{Path, PathBuf};

use volfilter::{
    Error, Result,
    internal::{JobName, Preview, Request, SideFile, Span, TableFile, TimelineStyle},
};

use super::flags::RunFlags;

pub struct Records {
    pub table: Option<TableFile>,
    report: Option<SideFile>,
    timeline: Option<(SideFile, TimelineStyle)>,
    pub preview: Option<SideFile>,
}

impl Records {
    pub fn paths(flags: &RunFlags) -> impl Iterator<Item = &PathBuf> {
        [&flags.table, &flags.report, &flags.timeline, &flags.preview, &flags.freeze]
            .into_iter()
            .flatten()
    }

    /// Refuses wrong endings, and returns the style that the timeline's ending asks for.
    pub fn check_endings(flags: &RunFlags) -> Result<Option<TimelineStyle>> {
        check_png("--preview", flags.preview.as_deref())?;
        flags.timeline.as_deref().map(TimelineStyle::of).transpose()
    }

    /// Creates the files before the job runs. A dry run only checks their names.
    pub fn start(flags: &RunFlags, request: &Request, jobs: Vec<JobName>) -> Result<Self> {
        let policy = request.options.policy();
        // Tells whether the file is to be made now.
        let is_ready = |path: &Path, check: &dyn Fn() -> Result<()>| {
            let new_folder =
                flags.out_dir.as_ref().filter(|it| path.parent() == Some(it) && !it.exists());
            match new_folder {
                None if flags.dry_run => check()?,
                // If this fails, creating the file fails too, and its error tells the cause.
                Some(folder) if !flags.dry_run => drop(std::fs::create_dir_all(folder)),
                _ => {}
            }
            Ok::<_, Error>(!flags.dry_run)
        };
        let create = |path: &Option<PathBuf>| match path {
            Some(path) if is_ready(path, &|| SideFile::check(path, policy.replace))? => {
                SideFile::create(path, policy).map(Some)
            }
            _ => Ok(None),
        };
        Ok(Self {
            table: match &flags.table {
                Some(path) if is_ready(path, &|| TableFile::check(path, request, &jobs))? => {
                    Some(TableFile::create(path, request, jobs)?)
                }
                _ => None,
            },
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
        self.table.map_or(Ok(()), TableFile::finish)?;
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
