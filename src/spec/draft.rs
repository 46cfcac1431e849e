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
    json, located, names,
    op::{Op, OpTable, Parameter, SHARED, Scope, StageInput, Syntax, unknown},
    setting::{Argument, Given, Setting},
    stage_spec::StageSpec,
    usage, words,
};
use crate::{
    error::{Error, Result},
    graph::compile::{INPUT, PREVIOUS},
};

/// The version of the JSON that this program writes, and the newest that it reads.
pub(super) const VERSION: u64 = 1;

const TWO_VALUES: &str = "has two values, but holds for the whole chain; drop one";

/// A chain whose names are known, and whose values are not yet read.
#[derive(Clone, Debug, Default)]
pub struct ChainDraft {
    stages: Vec<StageDraft>,
    /// The settings of [`Scope::Chain`]: the chain's own, and those that follow it and take over.
    whole: Vec<Setting>,
    after: Vec<Setting>,
    /// Where the files of the chain's own settings are looked for.
    folder: PathBuf,
    /// The names of the inputs that the caller gives, if those are known.
    inputs: Option<Vec<String>>,
    /// Mistakes name their stage, which would be noise for a plain command.
    numbered: bool,
}

#[derive(Clone, Debug)]
pub(super) struct StageDraft {
    pub op: &'static Op,
    pub settings: Vec<Setting>,
}

impl ChainDraft {
    /// A filter command with its options; with no `op`, a conversion.
    pub fn command(op: Option<&'static Op>, settings: Vec<Setting>) -> Self {
        let of_chain = |it: &&Setting| it.parameter.scope == Scope::Chain && !is_mask(it);
        let after = settings.iter().filter(|it| op.is_none() || of_chain(it)).cloned().collect();
        let stages = op.map(|op| StageDraft { op, settings }).into_iter().collect();
        Self { stages, after, ..Self::default() }
    }

    /// A chain in words or in JSON. The files that it names are looked for in `folder`.
    pub fn from_text(ops: OpTable, text: &str, folder: &Path) -> Result<Self> {
        if json::is_json(text) {
            return Self::from_json(ops, text, folder);
        }
        Self::chain(words::parse(ops, text)?, Vec::new(), folder)
    }

    /// A spec or a report; `-` is standard input.
    pub fn from_file(ops: OpTable, path: &Path) -> Result<Self> {
        let reader: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path).map_err(|cause| Error::io(path, cause))?),
        };
        let folder = path.parent().filter(|_| path.is_file()).unwrap_or(Path::new(""));
        let read = if json::is_named_json(path) { Self::from_json } else { Self::from_text };
        json::read_text(reader, path)
            .and_then(|text| read(ops, &text, folder))
            .map_err(|error| located(path.display(), error))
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

    /// Lifts out of the stages the options that govern all of them.
    fn chain(mut stages: Vec<StageDraft>, mut whole: Vec<Setting>, folder: &Path) -> Result<Self> {
        for (index, stage) in stages.iter().enumerate() {
            for (position, setting) in stage.settings.iter().enumerate() {
                let name = setting.parameter.name;
                let mistake = if setting.parameter.syntax == Syntax::Binding {
                    whole.push(setting.clone());
                    continue;
                } else if stage.settings[..position].iter().any(|it| it.parameter.name == name) {
                    "is given twice; drop one"
                } else if name == "type" && index + 1 < stages.len() {
                    "is applied last, as values pass between stages unrounded; move it to the end"
                } else if is_mask(setting) {
                    // Whether it is a name or a file is known only when all options are in.
                    continue;
                } else if whole.iter().any(|it| it.parameter.name == name && it != setting) {
                    TWO_VALUES
                } else {
                    whole
                        .extend((setting.parameter.scope == Scope::Chain).then(|| setting.clone()));
                    continue;
                };
                return Err(in_stage(index, stage.op, usage(format!("--{name} {mistake}"))));
            }
        }
        let settings = stages.iter_mut().flat_map(|stage| &mut stage.settings);
        for setting in settings.filter(|setting| names_file(setting)) {
            let name = match &setting.given {
                Given::Json(Value::String(name)) => name.into(),
                Given::Typed(name) => name.clone(),
                Given::Json(_) => continue,
            };
            let is_inline =
                name.to_str().is_some_and(|it| it.starts_with('[') && it.ends_with(']'));
            setting.given = Given::Typed(if is_inline { name } else { folder.join(name).into() });
        }
        Ok(Self { stages, whole, folder: folder.into(), numbered: true, ..Self::default() })
    }

    /// Adds the options that follow a chain. A mask, input, type or voxel size replaces the chain's
    /// own; a border, fill or NaN rule goes to the stages that name none.
    pub fn amended(mut self, settings: Vec<Setting>) -> Result<Self> {
        for setting in settings {
            if setting.parameter.scope == Scope::Chain {
                self.after.push(setting);
                continue;
            }
            let (name, mut used) = (setting.parameter.name, false);
            // If no stage takes it, they all get it, so that the first says why.
            let has_taker = self.stages.iter().any(|it| !it.op.edges.refuses(name));
            for stage in
                self.stages.iter_mut().filter(|it| !(has_taker && it.op.edges.refuses(name)))
            {
                if stage.settings.iter().all(|own| own.parameter != setting.parameter) {
                    stage.settings.push(setting.clone());
                    used = true;
                }
            }
            if !used {
                return Err(usage(format!("every stage has its own --{name}; change it there")));
            }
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
        let files = settings.filter(|setting| names_file(setting));
        files.filter_map(|setting| setting.path().ok()).collect()
    }

    /// Reads the values and the files that they name, and refuses all that no volume could take.
    pub fn build(&self) -> Result<Filter> {
        let spec = |(index, stage): (usize, &StageDraft)| {
            StageSpec::from_settings(stage.op, &stage.settings).map_err(|error| {
                if self.numbered { in_stage(index, stage.op, error) } else { error }
            })
        };
        let whole = |name| self.settings(name).next().map(|it| it.0.read()).transpose();
        let mut filter = Filter {
            specs: self.stages.iter().enumerate().map(spec).collect::<Result<_>>()?,
            output_type: whole("type")?.map(Argument::variant),
            voxel_size: whole("voxel-size")?.map(Into::into),
            with: self.further_inputs()?,
            ..Filter::default()
        };
        self.place_masks(&mut filter)?;
        let named = self.inputs.iter().flatten().map(|name| (name.clone(), Default::default()));
        let input = StageInput { named: named.collect(), ..StageInput::default() };
        filter.resolve(&input, self.numbered, self.inputs.is_some())?;
        Ok(filter)
    }

    /// The settings of an option for the whole chain, each with its folder. The first takes over.
    fn settings(&self, name: &str) -> impl Iterator<Item = (&Setting, &Path)> {
        let after = self.after.iter().map(|it| (it, Path::new("")));
        let own = self.whole.iter().map(|it| (it, &*self.folder));
        after.chain(own).filter(move |it| it.0.parameter.name == name)
    }

    fn further_inputs(&self) -> Result<BTreeMap<String, PathBuf>> {
        let mut all = BTreeMap::new();
        for (settings, folder) in [(&self.whole, &*self.folder), (&self.after, Path::new(""))] {
            let mut named = BTreeMap::new();
            for setting in settings.iter().filter(|it| it.parameter.syntax == Syntax::Binding) {
                for (name, path) in setting.bindings()? {
                    if named.insert(name.clone(), folder.join(path)).is_some() {
                        return Err(names::doubled(&name));
                    }
                }
            }
            all.extend(named);
        }
        Ok(all)
    }

    /// A stage's `--mask` is its own if it is a name. A file is the mask of the whole chain.
    fn place_masks(&self, filter: &mut Filter) -> Result<()> {
        // The user did not choose these two names, so a file of that name wins.
        let usual = [INPUT, PREVIOUS].into_iter().filter(|it| !self.folder.join(it).exists());
        let mut results: Vec<_> = usual.map(String::from).collect();
        results.extend(filter.specs.iter().filter_map(|spec| spec.optional("as")));
        let inputs = filter.with.keys().chain(self.inputs.iter().flatten());
        let known: Vec<_> = inputs.chain(&results).cloned().collect();
        let mut files = Vec::new();
        for (index, (stage, spec)) in self.stages.iter().zip(&mut filter.specs).enumerate() {
            let mask = stage.settings.iter().find(|it| is_mask(it));
            // In a chain, a word that names no file stands for an input that is given later.
            let is_name = |word: &String| {
                known.contains(word)
                    || self.numbered && names::is_word(word) && !self.folder.join(word).exists()
            };
            match mask.map(Setting::text).filter(is_name) {
                Some(name) => drop(spec.arguments.insert("mask", name.into())),
                None => {
                    files.push((index, mask.map(|it| mask_file(it, &self.folder)).transpose()?))
                }
            }
        }
        let own = self.whole.iter().find(|it| is_mask(it));
        let own = own.map(|it| mask_file(it, &self.folder)).transpose()?;
        let first = files.iter().find_map(|(index, file)| Some((*index, file.clone()?)));
        if let Some((index, file)) = &first {
            let op = self.stages[*index].op;
            let refuse = |why| Err(in_stage(*index, op, usage(format!("--mask {why}"))));
            if files.iter().any(|other| other.1.as_ref() != Some(file)) {
                return refuse(
                    "with a file holds for every stage; give it once, after the chain, or name it \
                     with --with m=FILE and give this stage --mask m",
                );
            } else if own.as_ref().is_some_and(|own| own != file) {
                return refuse(TWO_VALUES);
            }
        }
        filter.mask = match self.settings("mask").next() {
            Some((mask, _)) if filter.with.contains_key(&mask.text()) => {
                filter.with.get(&mask.text()).cloned()
            }
            Some((mask, folder))
                if results.contains(&mask.text()) && !folder.join(mask.text()).exists() =>
            {
                return Err(usage(format!(
                    "--mask {} is a name, which belongs on a stage; put it inside the chain, on \
                     each stage that it holds for",
                    mask.text()
                )));
            }
            Some((mask, folder)) => Some(mask_file(mask, folder)?),
            None => first.map(|it| it.1),
        };
        Ok(())
    }
}

fn is_mask(setting: &Setting) -> bool {
    setting.parameter.name == "mask"
}

fn mask_file(mask: &Setting, folder: &Path) -> Result<PathBuf> {
    match &mask.given {
        Given::Json(Value::String(name)) if !name.is_empty() => Ok(folder.join(name)),
        _ => Ok(folder.join(mask.path().map_err(|error| located("--mask", error))?)),
    }
}

fn names_file(setting: &Setting) -> bool {
    matches!(setting.parameter.syntax, Syntax::Grid | Syntax::Path) && !is_mask(setting)
}

/// JSON written from Python tends to have underscores.
fn dashed(field: &str) -> String {
    field.trim().replace('_', "-").to_lowercase()
}

/// The stages of a spec, and its settings for the whole chain.
fn split_spec(mut fields: Map<String, Value>) -> Result<(Vec<Value>, Vec<Setting>)> {
    match fields.shift_remove("version") {
        Some(version) if json::as_number(&version) != Some(VERSION as f64) => {
            return Err(usage(format!(
                "the spec has version {version}, but this volfilter reads version {VERSION}"
            )));
        }
        _ => {}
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
        _ => Err(usage(r#"a spec needs a list of stages, as in {"stages": [{"filter": "min"}]}"#)),
    }
}

fn draft(ops: OpTable, index: usize, stage: Value) -> Result<StageDraft> {
    let here = |error| located(format_args!("stage {}", index + 1), error);
    let nameless = || here(usage(r#"a stage needs a filter, as in {"filter": "median"}"#));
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
    (!value.is_null()).then_some(Setting { parameter, given: Given::Json(value) })
}
