//! The Zarr groups that a search enters. Their metadata is mirrored, so that a plate stays a plate.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{Finished, listing::FilePair};
use crate::{
    error::Result,
    format::{Destination, Format, ZarrGroup},
    job::{Options, report::Report, request::Request},
    volume::Grid,
};

pub struct Groups(Vec<(FilePair, ZarrGroup)>);

impl Groups {
    /// Refuses a group whose output folder is, or would become, another group.
    pub fn new(entered: Vec<FilePair>, options: &Options) -> Result<Self> {
        let (mut groups, mut taken) = (Vec::<(FilePair, ZarrGroup)>::new(), HashMap::new());
        let gives_stores = options.format.is_none_or(|format| format == Format::Zarr);
        for pair in entered.into_iter().filter(|_| gives_stores) {
            let Some(group) = ZarrGroup::read(&pair.input, options.zarr_version)? else { continue };
            group.check(&pair.output)?;
            if let Some(other) = taken.insert(pair.output.clone(), groups.len())
                && groups[other].1 != group
            {
                return Err(pair.clash_with(&groups[other].0.input));
            }
            groups.push((pair, group));
        }
        Ok(Self(groups))
    }

    /// Writes the metadata of each group whose images are all there, and returns the notes.
    pub fn write(&self, files: &[Finished], request: &Request) -> Result<Vec<String>> {
        let (mut lacking, mut done, mut altered) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut unmerged = HashSet::new();
        for file in files {
            let above = || file.input.ancestors();
            if request.shard.is_some() && !Destination::is_written(file.output) {
                unmerged.extend(above());
            }
            match &file.result {
                Err(_) => lacking.extend(above()),
                Ok(Some(report)) if keeps_array(report, request) => done.extend(above()),
                Ok(Some(_)) => altered.extend(above()),
                Ok(None) => {}
            }
        }
        let (policy, mut notes, mut waiting) = (request.options.policy(), Vec::new(), None);
        // A plate opens only once its wells do.
        for (FilePair { input, output, .. }, group) in self.0.iter().rev() {
            let has_images = |set: &HashSet<&Path>| set.contains(&**input);
            if has_images(&lacking) {
                continue;
            }
            if has_images(&done) || has_images(&altered) {
                let note = ZarrGroup::carry_xml([input, output], !has_images(&altered), policy)?;
                notes.extend(note.map(|note| format!("{}: {note}", output.display())));
            }
            match has_images(&unmerged) {
                true => waiting = Some(output.display()),
                false => group.write(output, policy)?,
            }
        }
        notes.extend(waiting.map(|group| {
            format!(
                "{group}: its metadata waits for its images; merge each, then run this command \
                 with --skip-existing in place of --shard"
            )
        }));
        Ok(notes)
    }
}

/// Whether the output has the axes, sizes, spacing and type of its input.
fn keeps_array(report: &Report, Request { options, filter, .. }: &Request) -> bool {
    let selects = options.crop.is_some()
        || options.z_range.is_some()
        || options.channels.is_some()
        || options.time_range.is_some();
    !selects
        && options.axes.is_none()
        && matches!(filter.given_spacing(), Ok(None))
        && report.grid == Grid::of(report.extent)
        && (report.volumes(), report.output_type) == (report.found.volumes, report.found.sample)
}

/// Takes out the groups that hold an image which `--include` left out, since their metadata would
/// name it. Returns a note on the first of them.
pub fn take_partial(entered: &mut Vec<FilePair>, left_out: &[PathBuf]) -> Option<String> {
    let above: HashSet<_> = left_out.iter().flat_map(|image| image.ancestors()).collect();
    let partial: Vec<_> = entered.extract_if(.., |it| above.contains(&*it.input)).collect();
    let group = partial.first()?.input.display();
    Some(format!("{group}: --include takes only some of its images, so its metadata is left out"))
}
