//! The file that one shard writes: a first line, a label in JSON, its voxels and a checksum.
//!
//! A shard of a Zarr store puts its voxels into the store, and its part holds a receipt instead.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use crc32fast::Hasher;
use positioned_io::ReadAt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Shard, fingerprint::fingerprint, migration::migrate, receipt::ReceiptSink};
use crate::{
    error::{Error, Result},
    format::{
        AtomicFile, CommitPolicy, Compression, Destination, Format, Header, Layout, OpenInput,
        StoreWriter, Subset, WriteOptions, ZarrOptions, parent_of, parts_folder,
    },
    job::options::Options,
    spec::Filter,
    volume::{
        Effect, Extent, Grid, Region, SampleType, Scale, Sink, Spacing, Values, Z, extent_of,
        voxel_count,
    },
};

/// The version of the layout follows.
const FIRST_WORDS: &str = "volfilter part";
const VERSION: u8 = 4;
const INFIX: &str = ".part-";
const MAX_LABEL_BYTES: u64 = 1 << 30;
pub const CHECKSUM_BYTES: u64 = 4;

/// What all the parts of one output have in common, and all that `merge` needs to write it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub version: String,
    pub is_little_endian: bool,
    pub spec: Value,
    pub input: String,
    pub mask: Option<String>,
    /// The fingerprint of each further volume, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    with: BTreeMap<String, String>,
    pub series: usize,
    pub header: Header,
    /// In voxels of the grid.
    pub region: Region,
    grid: Grid,
    subset: Subset,
    effect: Effect,
    /// Those of the output. Without them, they are the input's.
    values: Option<Values>,
    mask_value: Option<f64>,
    pub sample: SampleType,
    pub scale: Option<Scale>,
    pub spacing: Option<Spacing>,
    pub format: Format,
    pub compression: Compression,
    pub compression_level: Option<i32>,
    zarr: ZarrOptions,
}

impl Provenance {
    /// `whole` describes the output of all shards together. The main input is followed by the
    /// filter's mask, and then by its other volumes in the order of their names.
    pub fn new(
        (filter, options): (&Filter, &Options),
        (inputs, destination): (&[OpenInput], &Destination),
        whole: &WriteOptions,
    ) -> Result<Self> {
        // Inputs are known by their fingerprints, as their paths may differ from node to node.
        let (mut filter, input, mut further) = (filter.clone(), &inputs[0], inputs[1..].iter());
        let mask = filter.mask.take().and_then(|_| further.next());
        let named = std::mem::take(&mut filter.with).into_keys().zip(further);
        let identify = |input: &OpenInput| match fingerprint(&input.files) {
            Err(Error::Usage(_)) if destination.is_folder() => Ok("a pipe".into()),
            result => result,
        };
        Ok(Self {
            region: whole.region.clone(),
            grid: whole.grid,
            effect: whole.effect,
            values: Some(whole.values),
            mask_value: whole.mask_value,
            subset: whole.subset.clone(),
            zarr: whole.zarr,
            version: env!("CARGO_PKG_VERSION").into(),
            is_little_endian: cfg!(target_endian = "little"),
            spec: filter.to_value(),
            input: identify(input)?,
            mask: mask.map(identify).transpose()?,
            with: named.map(|(name, it)| Ok((name, identify(it)?))).collect::<Result<_>>()?,
            series: options.series.unwrap_or(0),
            header: input.header.clone(),
            sample: whole.sample,
            scale: whole.scale,
            spacing: whole.spacing,
            format: destination.format(),
            compression: destination.packing.compression(),
            compression_level: options
                .compression_level
                .filter(|_| destination.packing.has_levels()),
        })
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&serde_json::to_vec(self).expect("it has no map with other keys than text"))
    }

    /// The first thing in which two parts disagree.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_same_input =
            (&self.input, self.series, &self.header) == (&other.input, other.series, &other.header);
        let checks = [
            (self.version == other.version, "another version of volfilter"),
            (is_same_input, "another input (or one that was changed, or copied without its time)"),
            (self.spec == other.spec, "another spec"),
            (self.mask == other.mask, "another mask"),
            (self.with == other.with, "another --with volume"),
            (self.region[Z] == other.region[Z], "another --z-range"),
            (self.region == other.region, "another --crop"),
            (self.subset.channels == other.subset.channels, "another --channel"),
            (self.subset.times == other.subset.times, "another --time"),
            (self == other, "other output options"),
        ];
        checks.into_iter().find(|(agrees, _)| !agrees).map(|(_, what)| what)
    }

    /// Those of a single run that writes the whole output.
    pub fn write_options(&self) -> WriteOptions {
        let Self { sample, scale, spacing, grid, effect, mask_value, zarr, .. } = *self;
        WriteOptions {
            sample,
            scale,
            spacing,
            effect,
            mask_value,
            values: self.values.unwrap_or(self.header.values),
            region: self.region.clone(),
            grid,
            subset: self.subset.clone(),
            zarr,
            ..WriteOptions::like(&self.header)
        }
    }

    /// How many volumes the output has.
    pub fn volumes(&self) -> usize {
        self.subset.count(&self.header)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub shard: Shard,
    #[serde(flatten)]
    pub provenance: Provenance,
}

impl Label {
    /// The size of what the part holds of each volume.
    pub fn extent(&self) -> Extent {
        let [width, height, _] = extent_of(&self.provenance.region);
        [width, height, self.shard.share_of(&self.provenance.region[Z]).len()]
    }

    pub fn share_bytes(&self) -> u64 {
        voxel_count(self.extent()) as u64 * self.provenance.sample.bytes() as u64
    }

    /// The label of a whole part, and where its voxels start.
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
            return Err(damaged(path, "it is not a part that this version of volfilter reads"));
        };
        let parse = || -> Option<Self> {
            match version {
                _ if first != first_line(version, &label).as_bytes() => None,
                VERSION => serde_json::from_slice(&label).ok(),
                _ => serde_json::from_value(migrate(serde_json::from_slice(&label).ok()?)?).ok(),
            }
        };
        let parsed = parse().ok_or_else(|| damaged(path, "its label is damaged"))?;
        let start = (first.len() + label.len()) as u64;
        let voxels = parsed.share_bytes() * parsed.provenance.volumes() as u64;
        match start + voxels + CHECKSUM_BYTES {
            // A receipt has no fixed size, and `merge` checks it.
            _ if parsed.provenance.format == Format::Zarr => Ok((parsed, start)),
            expected if expected == size => Ok((parsed, start)),
            expected => Err(damaged(path, &format!("it has {size} bytes, not {expected}"))),
        }
    }
}

fn first_line(version: u8, label: &[u8]) -> String {
    format!("{FIRST_WORDS} {version} {:08x}\n", crc32fast::hash(label))
}

pub fn damaged(path: &Path, fault: &str) -> Error {
    Error::file(path, format!("{fault}; run its shard again with --force"))
}

/// `out.tif.part-3-of-8`
pub fn part_path(output: &Path, Shard { index, count }: Shard) -> PathBuf {
    let mut path = output.as_os_str().to_owned();
    path.push(format!("{INFIX}{index}-of-{count}"));
    path.into()
}

/// What the parts of a Zarr store are named after. They lie in it, and so go when it is deleted.
pub fn named_in_store(store: &Path) -> PathBuf {
    parts_folder(store).join("store")
}

/// The shard whose part has this `name`, if it is a part of the output named `output`.
pub fn shard_in_name(name: &OsStr, output: &OsStr) -> Option<Shard> {
    let ending = name.as_encoded_bytes().strip_prefix(output.as_encoded_bytes())?;
    let (index, count) = str::from_utf8(ending).ok()?.strip_prefix(INFIX)?.split_once("-of-")?;
    Shard::new(index.parse().ok()?, count.parse().ok()?)
}

/// The name of the output that a file of this name is a part of.
pub fn output_in_name(name: &OsStr) -> Option<&str> {
    let (output, _) = name.to_str()?.rsplit_once(INFIX)?;
    shard_in_name(name, output.as_ref()).map(|_| output)
}

/// A part that is yet to be written.
pub struct Part {
    output: PathBuf,
    label: Label,
}

impl Part {
    pub fn new(output: &Path, shard: Shard, provenance: Provenance) -> Self {
        Self { output: output.to_owned(), label: Label { shard, provenance } }
    }

    /// That of a store's part changes when a merge ends.
    pub fn path(&self) -> PathBuf {
        match self.label.provenance.format {
            Format::Zarr => part_path(&named_in_store(&self.output), self.label.shard),
            _ => part_path(&self.output, self.label.shard),
        }
    }

    /// Whether an earlier run of the very same shard finished.
    pub fn is_written(&self) -> bool {
        Label::read(&self.path()).is_ok_and(|(label, _)| label == self.label)
    }

    /// Whether all parts of this output, of any version, come from this input, spec and selection.
    pub fn is_among_its_own(&self) -> bool {
        let (path, ours) = (self.path(), &self.label.provenance);
        let is_own = |other: &Provenance| {
            let Provenance { spec, input, mask, with, series, region, subset, .. } = other;
            (spec, input, mask, series) == (&ours.spec, &ours.input, &ours.mask, &ours.series)
                && (with, region, subset) == (&ours.with, &ours.region, &ours.subset)
        };
        let output = path.file_name().and_then(output_in_name);
        let entries = parent_of(&path).read_dir().into_iter().flatten().flatten();
        let mut parts = entries.filter(|it| output_in_name(&it.file_name()) == output);
        parts.all(|it| Label::read(&it.path()).is_ok_and(|(label, _)| is_own(&label.provenance)))
    }

    pub fn create(
        &self,
        policy: CommitPolicy,
        store: Option<StoreWriter>,
    ) -> Result<Box<dyn Sink>> {
        let path = self.path();
        let mut file = AtomicFile::create(&path, policy)?;
        file.take_rights_of(&self.output)?;
        let mut write_label = || {
            let mut label = serde_json::to_vec(&self.label)?;
            label.push(b'\n');
            let start = [first_line(VERSION, &label).into_bytes(), label].concat();
            file.write_all(&start).map(|()| start.len() as u64)
        };
        let start = write_label().map_err(|cause| Error::io(&path, cause))?;
        if let Some(store) = store {
            return Ok(Box::new(ReceiptSink { store, file }));
        }
        let (provenance, [width, height, depth]) = (&self.label.provenance, self.label.extent());
        let volumes = provenance.volumes();
        Ok(Box::new(PartSink {
            file,
            layout: Layout::streamed(
                vec![width, height, depth, volumes],
                provenance.sample.bytes(),
            ),
            start,
            length: self.label.share_bytes() * volumes as u64,
            checksum: Hasher::new(),
            summed: 0,
        }))
    }
}

struct PartSink {
    file: AtomicFile,
    layout: Layout,
    /// Where the voxels start, and how many bytes they take.
    start: u64,
    length: u64,
    /// That of the first `summed` bytes. Bands come out of order, and are read back at the end.
    checksum: Hasher,
    summed: u64,
}

impl PartSink {
    fn write_checksum(&mut self) -> io::Result<()> {
        let mut piece = Vec::new();
        while self.summed < self.length {
            piece.resize((self.length - self.summed).min(1 << 20) as usize, 0);
            self.file.file().read_exact_at(self.start + self.summed, &mut piece)?;
            self.checksum.update(&piece);
            self.summed += piece.len() as u64;
        }
        let checksum = self.checksum.clone().finalize().to_le_bytes();
        self.file.put_at(self.start + self.length, &checksum)
    }
}

impl Sink for PartSink {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        for (offset, run) in self.layout.runs_of(volume, region).split(voxels) {
            if offset == self.summed {
                self.checksum.update(run);
                self.summed += run.len() as u64;
            }
            let written = self.file.put_at(self.start + offset, run);
            written.map_err(|cause| Error::io(self.file.name(), cause))?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_checksum().map_err(|cause| Error::io(self.file.name(), cause))?;
        self.file.commit()
    }
}
