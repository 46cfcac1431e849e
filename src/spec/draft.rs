//! The stages and options that the user named, from any source, and their assembly into a filter.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use super::{
    filter::{Filter, in_stage},
    json,
    lengths::Lengths,
    located, names,
    number_block::VolumeReader,
    op::{Op, OpTable, Parameter, SHARED, Scope, StageInput, Syntax, unknown},
    setting::{Argument, Setting},
    stage_spec::StageSpec,
    words,
};
use crate::{
    error::{Error, Result},
    graph::compile::{INPUT, PREVIOUS},
    message::{JobOption, parameter, usage},
};

/// The version of the JSON that this program writes, and the newest that it reads.
pub(super) const VERSION: u64 = 1;

const TWO_VALUES: &str = "has two values, but holds for the whole chain; drop one";

/// A chain whose names are known, and whose values are not yet read.
#[derive(Clone, Debug, Default)]
pub struct ChainDraft {
    stages: Vec<StageDraft>,
    /// The settings of [`Scope::Chain`]. `whole` has those inside the chain. `after` has those that
    /// follow it on the command line, which win.
    whole: Vec<Setting>,
    after: Vec<Setting>,
    /// The names of the inputs that the caller gives, if those are known.
    inputs: Option<Vec<String>>,
    /// Whether an error names its stage. A plain filter command has only one, and does not.
    numbered: bool,
}

#[derive(Clone, Debug)]
pub(super) struct StageDraft {
    pub op: &'static Op,
    pub settings: Vec<Setting>,
}

impl ChainDraft {
    /// Drafts a filter command with its options. Without an `op`, it is a conversion.
    pub fn command(op: Option<&'static Op>, settings: Vec<Setting>) -> Self {
        let of_chain = |it: &&Setting| it.parameter.scope == Scope::Chain && !is_mask(it);
        let after = settings.iter().filter(|it| op.is_none() || of_chain(it)).cloned().collect();
        let stages = op.map(|op| StageDraft { op, settings }).into_iter().collect();
        Self { stages, after, ..Self::default() }
    }

    /// Reads a chain in words or in JSON. The files that it names are looked for in `folder`.
    pub fn from_text(ops: OpTable, text: &str, folder: &Path) -> Result<Self> {
        if json::is_json(text) {
            return Self::from_json(ops, text, folder);
        }
        Self::chain(words::parse(ops, text)?, Vec::new(), folder)
    }

    /// Reads a spec or a report from a file. The path `-` is standard input.
    pub fn from_file(ops: OpTable, path: &Path) -> Result<Self> {
        let reader: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path).map_err(|cause| Error::io(path, cause))?),
        };
        let folder = path.parent().filter(|_| path.is_file()).unwrap_or(Path::new(""));
        let read = if json::is_named_json(path) { Self::from_json } else { Self::from_text };
        json::read_bytes(reader, path)
            .and_then(|bytes| read(ops, &json::decode(&bytes)?, folder))
            .map_err(|error| located(path.display().to_string(), error))
    }

    pub fn from_json(ops: OpTable, text: &str, folder: &Path) -> Result<Self> {
        let mut spec = json::parse(text)?;
        if let Some(inside_report) = spec.get_mut("spec") {
            spec = inside_report.take();
        }
        let (stages, whole) = match spec {
            Value::Object(fields) if !fields.contains_key("filter") => split_spec(fields)?,
            Value::Array(stages) if !stages.is_empty() => (stages, Vec::new()),
            stage => (vec![stage], Vec::new()),
        };
        let drafts = stages.into_iter().enumerate().map(|(index, stage)| draft(ops, index, stage));
        Self::chain(drafts.collect::<Result<_>>()?, whole, folder)
    }

    /// Collects from the stages the options that govern the whole chain.
    fn chain(mut stages: Vec<StageDraft>, mut whole: Vec<Setting>, folder: &Path) -> Result<Self> {
        for setting in stages.iter_mut().flat_map(|it| &mut it.settings).chain(&mut whole) {
            setting.folder = folder.into();
        }
        for (index, stage) in stages.iter().enumerate() {
            for (position, setting) in stage.settings.iter().enumerate() {
                let Parameter { name, syntax, scope, .. } = *setting.parameter;
                let refuse =
                    |why| Err(in_stage(index, stage.op, usage!(parameter(name), " {why}")));
                let is_rival =
                    |it: &Setting| it.parameter.name == name && syntax != Syntax::Binding;
                if stage.settings[..position].iter().any(is_rival) {
                    return refuse("is given twice; drop one");
                }
                if name == "type" && index + 1 < stages.len() {
                    return refuse(
                        "is applied last, as values pass between stages unrounded; move it to the end",
                    );
                }
                // Masks wait for `place_masks`, when it is known which of them are names.
                if scope == Scope::Chain && !is_mask(setting) {
                    if whole.iter().any(|it| is_rival(it) && it != setting) {
                        return refuse(TWO_VALUES);
                    }
                    whole.push(setting.clone());
                }
            }
        }
        Ok(Self { stages, whole, numbered: true, ..Self::default() })
    }

    /// Adds the options that follow a chain. A mask, input, type or voxel size replaces the chain's
    /// own; a border, fill or NaN rule goes to the stages that name none.
    pub fn amended(mut self, settings: Vec<Setting>) -> Result<Self> {
        for setting in settings {
            if setting.parameter.scope == Scope::Chain {
                self.after.push(setting);
                continue;
            }
            let name = setting.parameter.name;
            // If no stage takes the option, all get it, so that the first explains why not.
            let has_taker = self.stages.iter().any(|it| !it.op.edges.refuses(name));
            let mut takers = Vec::from_iter(self.stages.iter_mut());
            takers.retain(|it| !(has_taker && it.op.edges.refuses(name)));
            takers.retain(|it| it.settings.iter().all(|own| own.parameter != setting.parameter));
            if takers.is_empty() {
                let option = parameter(name);
                return Err(usage!("every stage has its own ", option, "; change it there"));
            }
            takers.into_iter().for_each(|stage| stage.settings.push(setting.clone()));
        }
        Ok(self)
    }

    /// States the names of all the inputs that the caller will give, so that others are refused.
    pub fn knowing(self, inputs: Vec<String>) -> Self {
        Self { inputs: Some(inputs), ..self }
    }

    /// The files that give stages their footprints, kernels and grids.
    pub fn files(&self) -> Vec<PathBuf> {
        let settings = self.stages.iter().flat_map(|stage| &stage.settings);
        let names_file =
            |it: &Setting| matches!(it.parameter.syntax, Syntax::NumberBlock | Syntax::Path);
        let files = settings.filter(|setting| names_file(setting) && !is_mask(setting));
        files.filter_map(|setting| setting.path().ok()).collect()
    }

    pub(crate) fn build_with(&self, read_volume: VolumeReader) -> Result<Filter> {
        let spec = |(index, stage): (usize, &StageDraft)| {
            StageSpec::from_settings(stage.op, &stage.settings, read_volume).map_err(|error| {
                if self.numbered { in_stage(index, stage.op, error) } else { error }
            })
        };
        let whole = |name| self.chain_setting(name).map(Setting::read).transpose();
        let mut filter = Filter {
            specs: self.stages.iter().enumerate().map(spec).collect::<Result<_>>()?,
            output_type: whole("type")?.map(Argument::variant),
            voxel_size: whole("voxel-size")?.map(Into::into),
            with: self.further_inputs()?,
            ..Filter::default()
        };
        // A bare 1 is more likely a length that lacks its unit than a wish for voxels.
        if self
            .chain_setting("voxel-size")
            .is_some_and(|it| !it.text().ends_with(char::is_alphabetic))
        {
            return Err(Lengths::no_spacing(filter.voxel_size.expect("it was given")));
        }
        self.place_masks(&mut filter)?;
        let named = self.inputs.iter().flatten().map(|name| (name.clone(), Default::default()));
        let input = StageInput { named: named.collect(), ..StageInput::default() };
        filter.resolve(&input, self.numbered, self.inputs.is_some())?;
        Ok(filter)
    }

    /// Finds an option for the whole chain. One that follows the chain wins over the chain's own.
    fn chain_setting(&self, name: &str) -> Option<&Setting> {
        self.after.iter().chain(&self.whole).find(|it| it.parameter.name == name)
    }

    fn further_inputs(&self) -> Result<BTreeMap<String, PathBuf>> {
        let mut all = BTreeMap::new();
        for settings in [&self.whole, &self.after] {
            let mut named = BTreeMap::new();
            for setting in settings.iter().filter(|it| it.parameter.syntax == Syntax::Binding) {
                for (name, path) in setting.bindings()? {
                    if named.insert(name.clone(), setting.folder.join(path)).is_some() {
                        return Err(names::doubled(&name));
                    }
                }
            }
            all.extend(named);
        }
        Ok(all)
    }

    /// A mask that is a name stays with its stage. A file becomes the mask of the whole chain.
    fn place_masks(&self, filter: &mut Filter) -> Result<()> {
        let results =
            Vec::from_iter(filter.specs.iter().filter_map(|it| it.optional::<String>("as")));
        let is_file = |mask: &Setting| mask.folder.join(mask.text()).exists();
        // The user did not choose these two names, so a file of that name wins.
        let is_built_in = |word: &str| [INPUT, PREVIOUS].contains(&word);
        let file_of = |mask: &Setting| mask.path().map_err(|it| located(JobOption::Mask, it));
        let mut files = Vec::new();
        for (index, (stage, spec)) in self.stages.iter().zip(&mut filter.specs).enumerate() {
            let is_name = |mask: &&Setting| {
                let (word, inputs) = (mask.text(), self.inputs.iter().flatten());
                // In a chain, a word that names no file stands for an input that is given later.
                let may_be_name = is_built_in(&word) || self.numbered && names::is_word(&word);
                filter.with.keys().chain(inputs).chain(&results).any(|name| *name == word)
                    || may_be_name && !is_file(mask)
            };
            let mask = stage.settings.iter().find(|it| is_mask(it));
            match mask.filter(is_name) {
                Some(name) => drop(spec.arguments.insert("mask", name.text().into())),
                None => files.push((index, mask.map(file_of).transpose()?)),
            }
        }
        let own = self.whole.iter().find(|it| is_mask(it)).map(file_of).transpose()?;
        if let Some((index, file)) = files.iter().find(|it| it.1.is_some()) {
            let refuse = |error| Err(in_stage(*index, self.stages[*index].op, error));
            if files.iter().any(|other| other.1 != *file) {
                return refuse(usage!(
                    JobOption::Mask,
                    " with a file holds for every stage; give it once, after the chain, or name \
                     it with ",
                    JobOption::With.set_to("m=FILE"),
                    " and give this stage ",
                    JobOption::Mask.set_to("m")
                ));
            } else if own.is_some() && own != *file {
                return refuse(usage!(JobOption::Mask, " {TWO_VALUES}"));
            }
            filter.mask = file.clone();
        }
        let Some(mask) = self.chain_setting("mask") else { return Ok(()) };
        let (word, input) = (mask.text(), filter.with.get(&mask.text()));
        if input.is_none() && (results.contains(&word) || is_built_in(&word)) && !is_file(mask) {
            return Err(usage!(
                JobOption::Mask.set_to(&word),
                " is a name, which belongs on a stage; put it inside the chain, on each stage \
                 that it holds for"
            ));
        }
        filter.mask = Some(input.cloned().map_or_else(|| file_of(mask), Ok)?);
        Ok(())
    }
}

fn is_mask(setting: &Setting) -> bool {
    setting.parameter.name == "mask"
}

/// Spells a JSON field as an option. JSON that is written from Python tends to have underscores.
fn dashed(field: &str) -> String {
    field.trim().replace('_', "-").to_lowercase()
}

/// Splits a spec into its stages and its settings for the whole chain.
fn split_spec(mut fields: Map<String, Value>) -> Result<(Vec<Value>, Vec<Setting>)> {
    let version = fields.shift_remove("version");
    if let Some(version) = version.filter(|it| json::as_number(it) != Some(VERSION as f64)) {
        return Err(usage!(
            "the spec has version {version}, but this volfilter reads version {VERSION}"
        ));
    }
    let stages = fields.shift_remove("stages");
    let of_chain = || SHARED.iter().filter(|it| it.scope == Scope::Chain);
    let mut whole = Vec::new();
    for (field, value) in fields {
        let parameter = of_chain().find(|it| it.name == dashed(&field)).ok_or_else(|| {
            let names = of_chain().map(|it| it.name);
            unknown("field", &field, "", ["version", "stages"].into_iter().chain(names))
        })?;
        whole.extend(json_setting(parameter, value));
    }
    match stages {
        Some(Value::Array(stages)) => Ok((stages, whole)),
        _ => Err(Error::usage(
            r#"a spec needs a list of stages, as in {"stages": [{"filter": "min"}]}"#,
        )),
    }
}

fn draft(ops: OpTable, index: usize, stage: Value) -> Result<StageDraft> {
    let here = |error| located(format!("stage {}", index + 1), error);
    let nameless = || here(Error::usage(r#"a stage needs a filter, as in {"filter": "median"}"#));
    let mut fields = match stage {
        Value::Object(fields) => fields,
        Value::String(text) => return words::parse_stage(ops, index, &text),
        _ => return Err(nameless()),
    };
    let name = fields.shift_remove("filter");
    let op = ops.named(name.as_ref().and_then(Value::as_str).ok_or_else(nameless)?.trim());
    let op = op.map_err(here)?;
    let mut settings = Vec::new();
    for (field, value) in fields {
        let parameter =
            ops.parameter(op, &dashed(&field), "").map_err(|it| in_stage(index, op, it))?;
        settings.extend(json_setting(parameter, value));
    }
    Ok(StageDraft { op, settings })
}

/// A null stands for an option that is not given.
fn json_setting(parameter: &'static Parameter, value: Value) -> Option<Setting> {
    (!value.is_null()).then(|| Setting::json(parameter, value))
}
