//! Numbers in a text table, as ImageJ, `numpy.savetxt` and spreadsheets write one.
//!
//! Nothing in such a file says what separates its cells, or whether its first row is data. Where
//! two readings are likely, the file is refused with a way to make it plain.

use super::number_block::NumberBlock;
use crate::{
    error::{Error, Result},
    graph::footprint::check_size,
    message::usage,
    volume::Extent,
};

struct Row {
    /// The number of its line in the file, from 1.
    line: usize,
    after: Gap,
    /// The cells, without the empty ones at the end of the row.
    cells: Vec<String>,
}

/// What lies between a row and the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Gap {
    None,
    Comment,
    EmptyLine,
}

/// Reads a table. `what` is "kernel" or "footprint".
pub fn parse(text: &str, what: &str) -> Result<NumberBlock> {
    // Python's csv module ends its lines with two carriage returns on Windows.
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    let (stated, lines) = data_lines(&text)?;
    if lines.is_empty() {
        return Err(usage!("it holds no numbers"));
    }
    let separator = stated.unwrap_or_else(|| separator_of(&lines));
    let mut rows = split(&lines, separator)?;
    // A table need not start in a sheet's first column.
    let indent = |row: &Row| row.cells.iter().take_while(|cell| cell.is_empty()).count();
    let indent = rows.iter().map(indent).min().unwrap_or(0);
    rows.iter_mut().for_each(|row| drop(row.cells.drain(..indent)));

    let values = numbers(&rows, indent)?;
    if stated.is_none() && separator == b',' && lines.iter().all(|line| !line.2.contains(", ")) {
        check_cut_decimals(&rows)?;
    }
    check_decimal_marks(&rows, separator)?;
    let size = size_of(&rows)?;
    check_labels(&rows, size)?;
    check_size(size, what)?;
    Ok(NumberBlock { size, values: values.into(), spacing: None })
}

/// A row that is not yet split: its line's number, the gap before it, and its text.
type Line<'a> = (usize, Gap, &'a str);

/// Finds the lines that hold data, and the separator if a `sep=` line states one, as Excel's do.
fn data_lines(text: &str) -> Result<(Option<u8>, Vec<Line<'_>>)> {
    let (mut stated, mut gap, mut lines) = (None, Gap::None, Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        // Each of several files that were joined may bring its byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        let (data, comment) = without_comment(line).map_or((line, false), |data| (data, true));
        let is_filler = |it: char| {
            it.is_whitespace() || ",;\"".contains(it) || stated.map(char::from) == Some(it)
        };
        match data.trim_start_matches('"').to_ascii_lowercase().strip_prefix("sep=") {
            Some(rest) if lines.is_empty() => {
                let separator = rest.bytes().next().filter(|it| b",;\t |:".contains(it));
                stated = Some(separator.ok_or_else(|| {
                    usage!("its sep= names no separator; give sep=, or sep=; or delete that line")
                })?);
            }
            _ if !data.chars().all(is_filler) => {
                lines.push((number, std::mem::replace(&mut gap, Gap::None), data));
            }
            _ if comment && gap == Gap::None => gap = Gap::Comment,
            _ if comment => {}
            _ => gap = Gap::EmptyLine,
        }
    }
    Ok((stated, lines))
}

/// Returns the text before a comment, if the line has one. A spreadsheet's `#DIV/0!` or `#N/A` is
/// not a comment.
fn without_comment(line: &str) -> Option<&str> {
    let (data, comment) = line.split_once('#')?;
    let word = comment.split([',', ';', '\t', ' ', '"']).next().unwrap_or_default();
    let is_error = word.ends_with(['!', '?']) && word.starts_with(char::is_uppercase);
    (!is_error && word != "N/A" && word != "NV").then_some(data)
}

/// Guesses the separator. A space stands for any whitespace. Commas separate only where nothing
/// else does.
fn separator_of(lines: &[Line]) -> u8 {
    let any = |test: &dyn Fn(&str) -> bool| lines.iter().any(|line| test(line.2));
    let has_gap = |cell: &str| cell.trim().contains(char::is_whitespace);
    if any(&|line| line.contains(';')) {
        b';'
    } else if any(&|line| line.contains(',')) && !any(&|line| line.split(',').any(has_gap)) {
        b','
    } else if any(&|line| line.contains('\t')) && !any(&|line| line.split('\t').any(has_gap)) {
        b'\t'
    } else {
        b' '
    }
}

fn split(lines: &[Line], separator: u8) -> Result<Vec<Row>> {
    let row = |&(line, after, _): &Line, cells: &mut dyn Iterator<Item = &str>| {
        let bare =
            |cell: &str| cell.trim().trim_matches(['"', '\'']).trim().replace('\u{2212}', "-");
        let mut cells: Vec<_> = cells.map(bare).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(1, |last| last + 1));
        Row { line, after, cells }
    };
    if separator == b' ' {
        return Ok(lines.iter().map(|line| row(line, &mut line.2.split_whitespace())).collect());
    }
    if let Some((number, ..)) = lines.iter().find(|line| line.2.matches('"').count() % 2 == 1) {
        return Err(usage!("line {number} opens a quote and does not close it"));
    }
    let text = lines.iter().map(|line| line.2).collect::<Vec<_>>().join("\n");
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(separator).has_headers(false).flexible(true);
    let records = format.from_reader(text.as_bytes()).into_records();
    let rows = lines.iter().zip(records).map(|(line, record)| match record {
        Ok(record) => Ok(row(line, &mut record.iter())),
        Err(cause) => Err(Error::usage(format!("line {}: {cause}", line.0))),
    });
    rows.collect()
}

fn number(cell: &str) -> Option<f64> {
    match cell {
        _ if cell.eq_ignore_ascii_case("true") => Some(1.0),
        _ if cell.eq_ignore_ascii_case("false") => Some(0.0),
        _ => cell.replacen(',', ".", 1).parse().ok(),
    }
}

const DELETE_LABELS: &str = "delete any header row and index column, or start the header with #";

/// Reads the cells as numbers. `indent` is the number of empty columns that were removed before
/// them.
fn numbers(rows: &[Row], indent: usize) -> Result<Vec<f64>> {
    let mut values = Vec::new();
    for (y, Row { line, cells, .. }) in rows.iter().enumerate() {
        for (x, cell) in cells.iter().enumerate() {
            values.push(number(cell).filter(|it| it.is_finite()).ok_or_else(|| {
                let shown: String = cell.chars().take(40).collect();
                let is_word = cell.starts_with(char::is_alphabetic);
                let fault = match cell.is_empty() {
                    true if x + y == 0 => format!("is empty; write 0 there, or {DELETE_LABELS}"),
                    true => "is empty; write 0 there".into(),
                    _ if number(cell).is_some() => format!("holds '{shown}', which is not finite"),
                    _ if is_word || cell.ends_with(':') => {
                        format!("holds '{shown}', which is not a number; {DELETE_LABELS}")
                    }
                    _ => format!(
                        "holds '{shown}', which is not a number; write numbers such as -0.25, \
                         with one kind of separator between them"
                    ),
                };
                Error::usage(format!("line {line}, column {} {fault}", indent + x + 1))
            })?);
        }
    }
    Ok(values)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Refuses rows that were split at commas, where those look like decimal commas: `0,25,0,5`.
fn check_cut_decimals(rows: &[Row]) -> Result<()> {
    let pairs = || rows.iter().flat_map(|row| row.cells.chunks_exact(2));
    let wholes = || pairs().map(|pair| pair[0].trim_start_matches('-'));
    let fractions = || pairs().map(|pair| pair[1].split(['e', 'E']).next().unwrap_or_default());
    let is_padded = |digits: &str| digits.len() > 1 && digits.starts_with('0');
    let has_exponents = pairs().all(|pair| pair[1].contains(['e', 'E']));
    let is_long = |fraction: &str| fraction.len() > 1;
    let are_small = match rows[0].cells.len() {
        2 if wholes().zip(fractions()).any(|(whole, rest)| whole == "0" && is_long(rest)) => {
            wholes().all(|whole| whole.len() == 1)
        }
        width => wholes().all(|whole| whole == "0") && (width == 2 || fractions().any(is_long)),
    };
    let are_likely = are_small && fractions().all(|fraction| fraction != "0")
        || has_exponents
        || fractions().any(is_padded)
        || pairs().any(|pair| pair[0] == "-0");
    let could_be = rows.iter().all(|row| row.cells.len() % 2 == 0)
        && wholes().chain(fractions()).all(is_digits)
        && !wholes().any(is_padded);
    if could_be && are_likely {
        return Err(Error::usage(format!(
            "'{}' in line {} may be two numbers, or one with a decimal comma; use decimal points, \
             or semicolons between the numbers, or make the first line sep=, for two",
            rows[0].cells[..2].join(","),
            rows[0].line
        )));
    }
    Ok(())
}

/// Refuses commas and points that may as well group thousands.
fn check_decimal_marks(rows: &[Row], separator: u8) -> Result<()> {
    let with =
        |mark: char| rows.iter().flat_map(|row| &row.cells).filter(move |it| it.contains(mark));
    let Some(comma) = with(',').next() else { return Ok(()) };
    if let Some(point) = with('.').next() {
        return Err(usage!(
            "it has both a decimal comma, in '{comma}', and a point, in '{point}'; \
             use one of them, and no separator of thousands"
        ));
    }
    let groups_thousands = |cell: &String| {
        let (whole, fraction) = cell.trim_start_matches('-').split_once(',').unwrap_or_default();
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3
    };
    // Spreadsheets write semicolons just where the comma is the decimal mark.
    if separator != b';' && with(',').all(groups_thousands) {
        return Err(usage!(
            "'{comma}' may have a decimal comma, or a separator of thousands; \
             use a decimal point, or no separator"
        ));
    }
    Ok(())
}

fn size_of(rows: &[Row]) -> Result<Extent> {
    let first = &rows[0];
    let width = first.cells.len();
    if let Some(row) = rows.iter().find(|row| row.cells.len() != width) {
        return Err(Error::usage(format!(
            "it is ragged: line {} has {} numbers, and line {} has {width}; write 0 in empty cells, \
             use decimal points where commas separate, and delete any header row",
            row.line,
            row.cells.len(),
            first.line
        )));
    }
    let parted_by = |gap| rows.chunk_by(|_, row| row.after < gap).collect::<Vec<_>>();
    let slices = parted_by(Gap::EmptyLine);
    let height = slices[0].len();
    if let Some(slice) = slices.iter().find(|slice| slice.len() != height) {
        return Err(Error::usage(format!(
            "it is ragged: the slice from line {} has {} rows, and the first has {height}; \
             an empty line starts a slice, so write 0 in empty rows",
            slice[0].line,
            slice.len()
        )));
    }
    // People often put a comment between the slices that they write with `numpy.savetxt`, but
    // `loadtxt` ignores it. So it may or may not start a slice.
    if let ([_], parts @ [one, other, ..]) = (&slices[..], &parted_by(Gap::Comment)[..])
        && one.len() > 1
        && parts.iter().all(|part| part.len() == one.len())
    {
        return Err(Error::usage(format!(
            "the comment before line {} may start a slice, or not; \
             put an empty line between slices, or move the comment to the top",
            other[0].line
        )));
    }
    Ok([width, height, slices.len()])
}

/// Refuses a first row or column that numbers the others, as pandas and ImageJ's results do.
fn check_labels(rows: &[Row], [width, height, _]: Extent) -> Result<()> {
    let in_rows = |along: usize, across: usize| rows[across].cells[along].as_str();
    let in_columns = |along: usize, across: usize| rows[along].cells[across].as_str();
    let found = match () {
        _ if counts_the_rest([width, height], in_rows) => "row",
        _ if counts_the_rest([height, width], in_columns) => "column",
        _ => return Ok(()),
    };
    Err(usage!(
        "its first {found} counts up like a header or an index; {DELETE_LABELS}; \
         if it is data, write its numbers with decimals, as in 1.0"
    ))
}

/// Whether the first of `count` lines counts up, and the others are unlike it: they form a square
/// without it, or all have decimals. A line is a row or a column of `length` cells.
fn counts_the_rest<'a>(
    [length, count]: [usize; 2],
    cell: impl Fn(usize, usize) -> &'a str,
) -> bool {
    let is_at = |along, across, value: usize| cell(along, across).parse() == Ok(value);
    let counts_from = |start: usize| {
        (0..length).all(|along| is_at(along, 0, start + along)) && !is_at(0, 1, start + length)
    };
    let has_decimals = |across| (0..length).all(|along| cell(along, across).contains(['.', ',']));
    length > 2
        && count > 1
        && (counts_from(0) || counts_from(1))
        && (count == length + 1 || (1..count).all(has_decimals))
}
