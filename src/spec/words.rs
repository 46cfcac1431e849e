//! A chain in the words of the commands: `outliers --threshold 500 | gaussian --sigma 1`.

use super::{
    draft::StageDraft,
    filter::in_stage,
    located,
    op::{Op, OpTable, Syntax},
    setting::Setting,
};
use crate::{
    error::Result,
    message::{parameter, usage},
};

/// A chain in words has the same syntax in every front end, so messages quote it as plain text.
const EXAMPLE: &str = "median --size 3 | gaussian --sigma 1";

pub(super) fn parse(ops: OpTable, text: &str) -> Result<Vec<StageDraft>> {
    split(text)?.iter().enumerate().map(|(index, words)| draft(ops, index, words)).collect()
}

/// Reads one entry of a JSON list of stages.
pub(super) fn parse_stage(ops: OpTable, index: usize, text: &str) -> Result<StageDraft> {
    let number = index + 1;
    match &split(text)?[..] {
        [words] => draft(ops, index, words),
        _ => Err(usage!("stage {number}: give each stage its own entry, without |")),
    }
}

/// Splits a chain into the words of each stage. Unlike a shell, this keeps the backslashes of
/// Windows paths.
fn split(text: &str) -> Result<Vec<Vec<String>>> {
    let text = text.replace("\\\r\n", " ").replace("\\\n", " ");
    let (mut stages, mut words) = (Vec::new(), Vec::new());
    let mut word: Option<String> = None;
    let mut quote = None;
    for character in text.chars().chain(['|']) {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '"') => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            (None, '|') => {
                words.extend(word.take());
                stages.push(std::mem::take(&mut words));
            }
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    let number = stages.len() + 1;
    quote.map_or(Ok(stages), |open| Err(usage!("stage {number}: a {open} is never closed")))
}

fn draft(ops: OpTable, index: usize, words: &[String]) -> Result<StageDraft> {
    let number = index + 1;
    let Some((name, options)) = words.split_first() else {
        return Err(usage!("stage {number} is empty; write a chain like '{EXAMPLE}'"));
    };
    let op = ops.named(name).map_err(|error| located(format!("stage {number}"), error))?;
    let settings = settings(ops, op, options).map_err(|error| in_stage(index, op, error))?;
    Ok(StageDraft { op, settings })
}

fn settings(ops: OpTable, op: &Op, words: &[String]) -> Result<Vec<Setting>> {
    let mut words = words.iter().map(String::as_str).peekable();
    let mut settings = Vec::new();
    let expression = op.all_parameters().find(|it| it.syntax == Syntax::Expression);
    while let Some(word) = words.next() {
        let Some(option) = word.strip_prefix("--") else {
            if let Some(parameter) = expression {
                let rest = std::iter::from_fn(|| words.next_if(|it| !it.starts_with("--")));
                let text = Vec::from_iter([word].into_iter().chain(rest)).join(" ");
                settings.push(Setting::typed(parameter, text));
                continue;
            }
            let bare = word.trim_start_matches('-').split('=').next().unwrap_or(word);
            let advice = if ops.named(word).is_ok() {
                "put a | between stages".to_owned()
            } else if op.parameter(bare).is_some() {
                format!("did you mean '--{bare}'?")
            } else {
                "a value follows its option, as in --size 7,7,3, and files follow the chain".into()
            };
            return Err(usage!("unexpected word '{word}'; {advice}"));
        };
        let (name, attached) = option.split_once('=').map_or((option, None), |(n, v)| (n, Some(v)));
        let option = ops.parameter(op, name, "--")?;
        let value = match (attached, option.syntax) {
            (Some(value), _) => value,
            (None, Syntax::Switch) => "true",
            (None, _) => (words.next_if(|value| !value.starts_with("--")))
                .ok_or_else(|| usage!(parameter(option.name), " needs a value"))?,
        };
        settings.push(Setting::typed(option, value));
    }
    Ok(settings)
}
