//! The collections of volumes that a search enters, such as a plate and its wells. Their metadata
//! is mirrored in the output folder, so that a plate stays a plate.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{Finished, listing::FilePair};
use crate::{
    error::Result,
    format::{Collection, Destination},
    job::{Options, report::Report, request::Request},
    message::{JobOption, Message, message},
    volume::Grid,
};

pub struct Groups(Vec<(FilePair, Collection)>);

impl Groups {
    /// Refuses a group whose output folder is, or would become, another group.
    pub fn new(entered: Vec<FilePair>, options: &Options) -> Result<Self> {
        let (mut groups, mut taken) = (Vec::<(FilePair, Collection)>::new(), HashMap::new());
        for pair in entered {
            let group = Collection::read(&pair.input, options.format, options.zarr_version)?;
            let Some(group) = group else { continue };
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
    pub fn write(&self, files: &[Finished], request: &Request) -> Result<Vec<Message>> {
        // Each set holds the folders above the inputs that failed, kept their array, changed it, or
        // await a merge.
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
        // The innermost groups come first, so that a plate can be opened only once its wells can.
        for (FilePair { input, output, .. }, group) in self.0.iter().rev() {
            let has_images = |set: &HashSet<&Path>| set.contains(&**input);
            if has_images(&lacking) {
                continue;
            }
            if has_images(&done) || has_images(&altered) {
                let note =
                    Collection::carry_description(input, output, !has_images(&altered), policy)?;
                notes.extend(note.map(|note| note.about(output.display())));
            }
            match has_images(&unmerged) {
                true => waiting = Some(output.display()),
                false => group.write(output, policy)?,
            }
        }
        notes.extend(waiting.map(|group| {
            let change = message!(JobOption::SkipExisting, " in place of ", JobOption::Shard);
            let advice = message!("merge each, then run this command with ", change);
            message!("{group}: its metadata waits for its images; ", advice)
        }));
        Ok(notes)
    }
}

/// Whether the output has the axes, sizes, spacing and type of its input.
fn keeps_array(report: &Report, Request { options, filter, .. }: &Request) -> bool {
    let selects =
        options.crop.is_some() || options.channels.is_some() || options.time_range.is_some();
    !selects
        && options.axes.is_none()
        && matches!(filter.given_spacing(), Ok(None))
        && report.grid == Grid::of(report.extent)
        && (report.volumes(), report.output_type) == (report.found.volumes, report.found.sample)
}

/// Takes out the groups that hold an image which no pattern matched, since their metadata would
/// name it. Returns a note on the first of them.
pub fn take_partial(entered: &mut Vec<FilePair>, left_out: &[PathBuf]) -> Option<Message> {
    let above: HashSet<_> = left_out.iter().flat_map(|image| image.ancestors()).collect();
    let partial: Vec<_> = entered.extract_if(.., |it| above.contains(&*it.input)).collect();
    let group = partial.first()?.input.display();
    let effect = " takes only some of its images, so its metadata is left out";
    Some(message!(JobOption::Include, effect).about(group))
}
