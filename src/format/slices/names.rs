//! The words and numbers in a slice's name.

use std::{
    cmp::Ordering,
    ffi::{OsStr, OsString},
    ops::Range,
    path::Path,
};

/// Numbers are held in billionths, so that decimal positions compare exactly.
pub const ONE: i128 = 1_000_000_000;

#[derive(Clone)]
pub struct Name {
    pub whole: OsString,
    /// The text around the numbers, in lower case. All names of one sequence have the same words.
    pub words: Vec<Vec<u8>>,
    pub numbers: Vec<Number>,
}

#[derive(Clone)]
pub struct Number {
    pub value: i128,
    /// Where its digits are in the name.
    pub span: Range<usize>,
    /// The index of the word before the number.
    word: usize,
}

impl Name {
    /// Takes hyphens as separators and dots as decimal points. `settle` corrects that later, from
    /// the other names of the sequence.
    pub fn new(whole: &OsStr) -> Self {
        let stem =
            without_guid(Path::new(whole).file_stem().unwrap_or_default().as_encoded_bytes());
        let digits_end = |at: usize| at + stem[at..].iter().take_while(is_digit).count();
        let (mut words, mut numbers, mut done) = (Vec::new(), Vec::new(), 0);
        while let Some(start) = (done..stem.len()).find(|&at| stem[at].is_ascii_digit()) {
            let ([word @ .., b'-' | b'+'] | word) = &stem[done..start];
            let word = word.to_ascii_lowercase();
            let mut end = digits_end(start);
            if stem.get(end) == Some(&b'.') && digits_end(end + 1) > end + 1 {
                end = digits_end(end + 1);
            }
            let value = decimal(&stem[start..end]);
            numbers.push(Number { value, span: start..end, word: words.len() });
            done = end + if word.ends_with(b"_w") { wavelength_name(&stem[end..]) } else { 0 };
            words.push(word);
        }
        words.push(stem[done..].to_ascii_lowercase());
        Self { whole: whole.to_owned(), words, numbers }
    }

    pub fn bytes(&self) -> &[u8] {
        self.whole.as_encoded_bytes()
    }

    /// Returns the part of the name before this number.
    pub fn before(&self, number: usize) -> &[u8] {
        &self.bytes()[..self.numbers[number].span.start]
    }

    pub fn span_with_sign(&self, number: usize) -> Range<usize> {
        let Number { ref span, value, .. } = self.numbers[number];
        span.start - usize::from(value < 0)..span.end
    }

    pub fn natural_order(&self, other: &Self) -> Ordering {
        self.parts().cmp(other.parts()).then_with(|| self.whole.cmp(&other.whole))
    }

    fn parts(&self) -> impl Iterator<Item = (Option<&Vec<u8>>, Option<i128>)> {
        let numbered = self.numbers.iter().map(|it| (self.words.get(it.word), Some(it.value)));
        numbered.chain([(self.words.last(), None)])
    }

    /// Splits this number at its dot, if it has one.
    fn halves(&self, number: usize) -> Option<[Number; 2]> {
        let Number { ref span, word, .. } = self.numbers[number];
        let dot = span.clone().find(|&at| self.bytes()[at] == b'.')?;
        let half =
            |span: Range<_>| Number { value: decimal(&self.bytes()[span.clone()]), span, word };
        Some([half(span.start..dot), half(dot + 1..span.end)])
    }
}

fn is_digit(byte: &&u8) -> bool {
    byte.is_ascii_digit()
}

fn decimal(text: &[u8]) -> i128 {
    let mut parts = text.split(|&byte| byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let fraction = fraction.iter().chain(std::iter::repeat(&b'0')).take(ONE.ilog10() as usize);
    let append = |n: i128, digit: &u8| n.saturating_mul(10).saturating_add((digit - b'0').into());
    whole.iter().chain(fraction).fold(0, append)
}

/// MetaXpress ends each name with a GUID, right after the number of its channel.
fn without_guid(stem: &[u8]) -> &[u8] {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    match stem.split_last_chunk::<36>() {
        Some((rest, guid)) if guid.iter().enumerate().all(fits) => rest,
        _ => stem,
    }
}

/// The length of the name that MetaMorph puts after a channel's number, as in `_w2Cy5_t1`.
fn wavelength_name(rest: &[u8]) -> usize {
    let name = rest.split(|&byte| byte == b'_').next().unwrap_or_default();
    let is_word = name.first_chunk::<2>().is_some_and(|it| it.iter().all(u8::is_ascii_alphabetic));
    let may_count_slices = name.len() == rest.len() && name.iter().filter(is_digit).count() > 1;
    if is_word && !may_count_slices { name.len() } else { 0 }
}

/// Decides, from all names of one sequence, which hyphens are signs and which dots only separate.
pub fn settle(sequence: &mut [Name]) {
    for number in (0..sequence[0].numbers.len()).rev() {
        let has_hyphen = |name: &Name| name.before(number).ends_with(b"-");
        let is_signed = match sequence[0].before(number) {
            _ if !sequence.iter().all(has_hyphen) => sequence.iter().any(has_hyphen),
            [.., b'z' | b'Z', b'_' | b'-' | b' ' | b'=', _] => true,
            [.., b'_' | b'-' | b' ' | b'=', _] | [_] => sequence[0].halves(number).is_some(),
            _ => false,
        };
        if is_signed {
            for name in sequence.iter_mut().filter(|name| has_hyphen(name)) {
                name.numbers[number].value *= -1;
            }
        } else if let Some(halves) = separated(sequence, number) {
            for (name, halves) in sequence.iter_mut().zip(halves) {
                name.numbers.splice(number..=number, halves);
            }
        }
    }
}

/// Splits the number of each name, if a counter follows its dot, as in `ch2.007` or `scan2.10`.
fn separated(sequence: &[Name], number: usize) -> Option<Vec<[Number; 2]>> {
    let halves: Vec<_> = sequence.iter().map(|name| name.halves(number)).collect::<Option<_>>()?;
    let counters = distinct(halves.iter().map(|[_, counter]| counter.value));
    let decimals = distinct(sequence.iter().map(|name| name.numbers[number].value));
    let is_position =
        gap(&counters).is_some() && gap(&decimals).is_none() && decimals.len() == counters.len();
    let has_one_whole = halves.iter().all(|[whole, _]| whole.value == halves[0][0].value);
    let is_channel = super::labels::names_channel(sequence[0].before(number));
    (is_channel || has_one_whole && !is_position).then_some(halves)
}

/// Returns each value once, in ascending order.
pub fn distinct(values: impl Iterator<Item = i128>) -> Vec<i128> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// Returns the index after which ascending values skip a step. Decimals may have been rounded.
pub fn gap(values: &[i128]) -> Option<usize> {
    let steps = || values.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
    let least = steps().min()?;
    let greatest = match values.iter().all(|value| value % ONE == 0) {
        true if values.len() == 2 => ONE,
        true => least,
        false => least.saturating_add(least / 2),
    };
    steps().position(|step| step > greatest)
}
