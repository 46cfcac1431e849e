//! The file that one shard leaves for `merge`: a first line, a label in JSON, and a body.
//!
//! The label says which job the part belongs to. The output's format writes and reads the body.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Shard, fingerprint::fingerprint, migration::migrate};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{
        Compression, Destination, Format, Header, NewPart, OpenInput, ShardedJob, WriteOptions,
        damaged_part, parent_of,
    },
    job::request::Request,
    message::{JobOption, Message, message},
    volume::{Sink, X, Y, Z},
};

/// The first line holds these words, the version, and a checksum of the label.
const FIRST_WORDS: &str = "volfilter part";
/// Any change of the label's fields needs a new version, and a step in [`migrate`].
const VERSION: u8 = 4;
const INFIX: &str = ".part-";
const MAX_LABEL_BYTES: u64 = 1 << 30;

/// What all the parts of one output have in common, and all that `merge` needs to write it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    version: String,
    pub is_little_endian: bool,
    spec: Value,
    /// The fingerprints of the main input, of the mask, and of each further volume by its name.
    pub input: String,
    mask: Option<String>,
    #[serde(default)]
    with: BTreeMap<String, String>,
    series: usize,
    pub header: Header,
    pub format: Format,
    pub compression: Compression,
    pub compression_level: Option<i32>,
    /// The options with which a single run would write the whole output.
    #[serde(flatten)]
    pub whole: WriteOptions,
}

impl Provenance {
    /// `inputs` holds the main input, then the filter's mask, and then its other volumes in the
    /// order of their names.
    fn new(request: &Request, inputs: &[OpenInput], to: &Destination) -> Result<Self> {
        // Inputs are known by their fingerprints, as their paths may differ from node to node.
        let (mut filter, mut further) = (request.filter.clone(), inputs[1..].iter());
        let mask = filter.mask.take().and_then(|_| further.next());
        let named = std::mem::take(&mut filter.with).into_keys().zip(further);
        let identify = |input: &OpenInput| match fingerprint(&input.files) {
            Err(error) if error.kind() == ErrorKind::Usage && !to.has_parts() => {
                Ok("a pipe".into())
            }
            result => result,
        };
        Ok(Self {
            version: env!("CARGO_PKG_VERSION").into(),
            is_little_endian: cfg!(target_endian = "little"),
            spec: filter.to_value(),
            input: identify(&inputs[0])?,
            mask: mask.map(identify).transpose()?,
            with: named.map(|(name, it)| Ok((name, identify(it)?))).collect::<Result<_>>()?,
            series: request.options.series.unwrap_or(0),
            header: inputs[0].header.clone(),
            format: to.format(),
            compression: to.packing.compression(),
            compression_level: request
                .options
                .compression_level
                .filter(|_| to.packing.has_levels()),
            // Shards of one job may differ in whether they replace or resume.
            whole: WriteOptions {
                policy: Default::default(),
                resumes: false,
                ..to.options.clone()
            },
        })
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&serde_json::to_vec(self).expect("the keys of all its maps are text"))
    }

    /// Names the first thing in which two parts disagree.
    pub fn difference(&self, other: &Self) -> Option<Message> {
        let is_same_input =
            (&self.input, self.series, &self.header) == (&other.input, other.series, &other.header);
        let (ours, theirs) = (&self.whole, &other.whole);
        let another = |option: JobOption| message!("another ", option);
        let checks = [
            (self.version == other.version, "another version of volfilter".into()),
            (
                is_same_input,
                "another input (or one that was changed, or copied without its time)".into(),
            ),
            (self.spec == other.spec, "another spec".into()),
            (self.mask == other.mask, "another mask".into()),
            (self.with == other.with, message!(another(JobOption::With), " volume")),
            (ours.region[Z] == theirs.region[Z], another(JobOption::ZRange)),
            (ours.region == theirs.region, another(JobOption::Crop)),
            (ours.subset.channels == theirs.subset.channels, another(JobOption::Channel)),
            (ours.subset.times == theirs.subset.times, another(JobOption::Time)),
            (self == other, "other output options".into()),
        ];
        checks.into_iter().find(|(agrees, _)| !agrees).map(|(_, what)| what)
    }

    /// Whether both apply the same spec to the same voxels, whatever their versions and layouts.
    fn is_same_job(&self, other: &Self) -> bool {
        (&self.spec, &self.input, self.series) == (&other.spec, &other.input, other.series)
            && (&self.mask, &self.with) == (&other.mask, &other.with)
            && (&self.whole.region, &self.whole.subset)
                == (&other.whole.region, &other.whole.subset)
    }

    /// Returns how many voxels of the output lie in this many planes, over all its volumes.
    pub fn voxels_in(&self, planes: usize) -> u64 {
        let WriteOptions { region, subset, .. } = &self.whole;
        let factors = [region[X].len(), region[Y].len(), planes, subset.count(&self.header)];
        factors.into_iter().map(|it| it as u64).product()
    }
}

/// Says which job and which shard a part belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub shard: Shard,
    #[serde(flatten)]
    pub provenance: Provenance,
}

impl Label {
    /// Narrows the output to this shard's share of the planes. Returns the label of the shard's
    /// part, or `None` if the last shard finishes the output without a merge.
    pub fn take_share(
        shard: Shard,
        request: &Request,
        inputs: &[OpenInput],
        to: &mut Destination,
    ) -> Result<Option<Self>> {
        if to.is_stream() {
            let cause = message!(JobOption::Shard, " needs a file or a folder as its output");
            return Err(Error::usage(cause));
        }
        let provenance = Provenance::new(request, inputs, to)?;
        let all_planes = to.options.region[Z].clone();
        to.options.region[Z] = shard.share_of(&all_planes, to.share_depth()?);
        to.options.share = Some(ShardedJob { all_planes, job: provenance.checksum() });
        Ok(to.has_parts().then_some(Self { shard, provenance }))
    }

    /// Returns how many planes the part holds, if its body is the voxels themselves.
    pub fn depth(&self) -> usize {
        self.shard.share_of(&self.provenance.whole.region[Z], 1).len()
    }

    /// Returns where the part goes. The place may change when a merge of the output ends.
    pub fn path(&self, to: &Destination) -> PathBuf {
        part_path(&to.part_stem(), self.shard)
    }

    /// Whether an earlier run of the very same shard finished.
    pub fn is_written(&self, to: &Destination) -> bool {
        Self::read(&self.path(to)).is_ok_and(|(label, _)| label == *self)
    }

    /// Starts the part, and returns the sink for the shard's voxels.
    pub fn create(&self, to: &Destination) -> Result<Box<dyn Sink>> {
        let mut label = serde_json::to_vec(self).expect("the keys of all its maps are text");
        label.push(b'\n');
        let preamble = [first_line(VERSION, &label).into_bytes(), label].concat();
        let (path, are_parts_own) = (&|| self.path(to), &|| self.are_all_parts_ours(to));
        to.create_part(&NewPart { path, preamble: &preamble, are_parts_own })
    }

    /// Whether all parts of this output, of any version, come from this job.
    fn are_all_parts_ours(&self, to: &Destination) -> bool {
        let path = self.path(to);
        let output = path.file_name().and_then(output_in_name);
        let entries = parent_of(&path).read_dir().into_iter().flatten().flatten();
        entries.filter(|it| output_in_name(&it.file_name()) == output).all(|it| {
            Self::read(&it.path()).is_ok_and(|(it, _)| it.provenance.is_same_job(&self.provenance))
        })
    }

    /// Returns the label of a part and where its body starts. Refuses a part of the wrong size.
    pub fn read(path: &Path) -> Result<(Self, u64)> {
        let (mut first, mut label) = (Vec::new(), Vec::new());
        let mut read = || -> io::Result<u64> {
            let mut file = BufReader::new(File::open(path)?);
            file.by_ref().take(64).read_until(b'\n', &mut first)?;
            file.by_ref().take(MAX_LABEL_BYTES).read_until(b'\n', &mut label)?;
            Ok(file.get_ref().metadata()?.len())
        };
        let size = read().map_err(|cause| Error::io(path, cause))?;
        let is_of =
            |version: &u8| first.starts_with(format!("{FIRST_WORDS} {version} ").as_bytes());
        let Some(version) = (1..=VERSION).find(is_of) else {
            return Err(damaged_part(
                path,
                "it is not a part that this version of volfilter reads",
            ));
        };
        let parse = || -> Option<Self> {
            match version {
                _ if first != first_line(version, &label).as_bytes() => None,
                VERSION => serde_json::from_slice(&label).ok(),
                _ => serde_json::from_value(migrate(serde_json::from_slice(&label).ok()?)?).ok(),
            }
        };
        let parsed = parse().ok_or_else(|| damaged_part(path, "its label is damaged"))?;
        let (start, provenance) = ((first.len() + label.len()) as u64, &parsed.provenance);
        let bytes = provenance.voxels_in(parsed.depth()) * provenance.whole.sample.bytes() as u64;
        match provenance.format.part_body_bytes(bytes).map(|body| start + body) {
            Some(expected) if expected != size => {
                Err(damaged_part(path, &format!("it has {size} bytes, not {expected}")))
            }
            _ => Ok((parsed, start)),
        }
    }
}

fn first_line(version: u8, label: &[u8]) -> String {
    format!("{FIRST_WORDS} {version} {:08x}\n", crc32fast::hash(label))
}

/// Returns the name of a shard's part, such as `out.tif.part-3-of-8` for the `stem` `out.tif`.
pub fn part_path(stem: &Path, Shard { index, count }: Shard) -> PathBuf {
    let mut path = stem.as_os_str().to_owned();
    path.push(format!("{INFIX}{index}-of-{count}"));
    path.into()
}

/// Returns the shard whose part has this `name`, if the name is that of a part with this `stem`.
pub fn shard_in_name(name: &OsStr, stem: &OsStr) -> Option<Shard> {
    let ending = name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes())?;
    let (index, count) = str::from_utf8(ending).ok()?.strip_prefix(INFIX)?.split_once("-of-")?;
    Shard::new(index.parse().ok()?, count.parse().ok()?)
}

/// Returns the name of the output that a file of this name is a part of.
pub fn output_in_name(name: &OsStr) -> Option<&str> {
    let (output, _) = name.to_str()?.rsplit_once(INFIX)?;
    shard_in_name(name, output.as_ref()).map(|_| output)
}
