//! The parser of the expressions that `calc` takes. Precedence is Python's.

use super::{names::is_letter, op::unknown};
use crate::{
    error::{Error, Result},
    graph::{
        expression::{Expression, Term},
        operation::Operation::{self, *},
    },
    message::{Message, parameter, usage},
    text::{counted, printable},
    volume::Number,
};

/// The limits on an expression: its characters, and how deeply brackets, signs and powers nest.
const MOST_CHARACTERS: usize = 2000;
const MOST_DEPTH: usize = 50;
/// Whole powers up to this one are computed as products, which are fast, and exact for small
/// integers.
const MOST_FACTORS: f64 = 8.0;

const INDICES: [&str; 3] = ["x", "y", "z"];
/// The functions, each with its number of arguments. `min` and `max` also take more.
const FUNCTIONS: [(&str, Operation, usize); 9] = [
    ("abs", Abs, 1),
    ("sqrt", Sqrt, 1),
    ("exp", Exp, 1),
    ("log", Log, 1),
    ("isnan", IsNan, 1),
    ("min", Min, 2),
    ("max", Max, 2),
    ("clamp", Max, 3),
    ("where", Where, 3),
];
/// The comparisons. The flag says that the two sides are swapped, as `a > b` is `b < a`.
const COMPARISONS: [(&str, (Operation, bool)); 6] = [
    ("<", (Less, false)),
    ("<=", (LessOrEqual, false)),
    (">", (Less, true)),
    (">=", (LessOrEqual, true)),
    ("==", (Equal, false)),
    ("!=", (NotEqual, false)),
];

/// Whether the word has a meaning of its own in an expression.
pub fn is_keyword(word: &str) -> bool {
    ["and", "or", "not", "nan", "inf"].contains(&word)
        || INDICES.contains(&word)
        || FUNCTIONS.iter().any(|it| it.0 == word)
}

/// Reads an expression. `voxel_of` says what a name stands for. The message for a mistake ends with
/// the expression and a caret under the place.
pub fn parse(
    text: &str,
    voxel_of: &mut dyn FnMut(&str) -> Result<Expression>,
) -> Result<Expression> {
    let length = text.chars().count();
    if length > MOST_CHARACTERS {
        return Err(usage!(
            "the expression is {length} characters long, but the limit is {MOST_CHARACTERS}; \
             split it into stages, and name their results with ",
            parameter("as")
        ));
    }
    let mut parser = Parser { text, rest: text.trim_start(), depth: 0, voxel_of };
    let expression = parser.either()?;
    match parser.token() {
        "" => Ok(expression),
        ")" => Err(parser.mistake(parser.rest, "this bracket was never opened")),
        _ => Err(parser.expected("an operator")),
    }
}

struct Parser<'a> {
    text: &'a str,
    /// The text from the next token on.
    rest: &'a str,
    depth: usize,
    voxel_of: &'a mut dyn FnMut(&str) -> Result<Expression>,
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Expression>;

impl<'a> Parser<'a> {
    /// The next word, number or sign. It is empty at the end.
    fn token(&self) -> &'a str {
        let rest = self.rest;
        let is_number = rest.starts_with(|it: char| it.is_ascii_digit() || it == '.');
        let mut before = ' ';
        let is_past_token = |it: char| {
            let is_exponent =
                matches!((std::mem::replace(&mut before, it), it), ('e' | 'E', '+' | '-'));
            !(is_letter(it) || is_number && (it == '.' || is_exponent))
        };
        match rest.find(is_past_token).unwrap_or(rest.len()) {
            0 if ["**", "<=", ">=", "==", "!="].iter().any(|it| rest.starts_with(it)) => &rest[..2],
            0 => &rest[..rest.chars().next().map_or(0, char::len_utf8)],
            length => &rest[..length],
        }
    }

    /// Takes the next token if it is this one.
    fn take(&mut self, token: &str) -> bool {
        let is_next = self.token() == token;
        if is_next {
            self.rest = self.rest[token.len()..].trim_start();
        }
        is_next
    }

    fn take_one_of<T: Copy>(&mut self, tokens: &[(&str, T)]) -> Option<T> {
        tokens.iter().find(|it| self.take(it.0)).map(|it| it.1)
    }

    /// Builds the error for a mistake. `place` is the rest of the text, starting at the mistake.
    fn mistake(&self, place: &str, cause: impl Into<Message>) -> Error {
        const SHOWN: usize = 40;
        let shown = |part: &str| printable(&part.replace(char::is_whitespace, " "));
        let before = &self.text[..self.text.len() - place.len()];
        let before = match before.char_indices().nth_back(SHOWN) {
            Some((start, _)) => format!("...{}", shown(&before[start..])),
            None => shown(before),
        };
        let after = match place.char_indices().nth(SHOWN) {
            Some((end, _)) => format!("{}...", shown(&place[..end])),
            None => shown(place),
        };
        let indent = " ".repeat(before.chars().count());
        usage!(cause, "\n  {before}{after}\n  {indent}^")
    }

    fn expected(&self, what: &str) -> Error {
        let advice = match self.token() {
            "=" => "; compare with ==",
            "&" | "|" | "!" | "~" => "; the logical operators are and, or and not",
            "if" => "; choose with where(condition, a, b)",
            "," => "; a number takes a decimal point",
            _ => "",
        };
        self.mistake(self.rest, format!("{what} must come here{advice}"))
    }

    fn nested(&mut self, rule: Rule<'a>) -> Result<Expression> {
        if self.depth == MOST_DEPTH {
            let cause =
                format!("the expression is nested too deeply; the limit is {MOST_DEPTH} levels");
            return Err(self.mistake(self.rest, cause));
        }
        self.depth += 1;
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    /// Reads operands with operators between them, which apply from left to right.
    fn series(&mut self, operators: &[(&str, Operation)], operand: Rule<'a>) -> Result<Expression> {
        let mut result = operand(self)?;
        while let Some(operation) = self.take_one_of(operators) {
            result = result.apply(operation, [operand(self)?]);
        }
        Ok(result)
    }

    fn either(&mut self) -> Result<Expression> {
        self.series(&[("or", Or)], |parser| parser.series(&[("and", And)], Self::negation))
    }

    fn negation(&mut self) -> Result<Expression> {
        if self.take("not") { Ok(self.nested(Self::negation)?.map(Not)) } else { self.comparison() }
    }

    /// `a < b < c` means `a < b and b < c`.
    fn comparison(&mut self) -> Result<Expression> {
        let (mut left, mut tests) = (self.sum()?, Vec::new());
        while let Some((operation, swaps)) = self.take_one_of(&COMPARISONS) {
            let right = self.sum()?;
            let (first, second) = if swaps { (&right, &left) } else { (&left, &right) };
            tests.push(first.compare(operation, second));
            left = right;
        }
        Ok(tests.into_iter().reduce(|all, test| all & test).unwrap_or(left))
    }

    fn sum(&mut self) -> Result<Expression> {
        let product: Rule = |parser| parser.series(&[("*", Multiply), ("/", Divide)], Self::signed);
        self.series(&[("+", Add), ("-", Subtract)], product)
    }

    fn signed(&mut self) -> Result<Expression> {
        if self.take("-") {
            return Ok(self.nested(Self::signed)?.map(Negate));
        }
        if self.take("+") {
            return self.nested(Self::signed);
        }
        let base = self.operand()?;
        if !(self.take("^") || self.take("**")) {
            return Ok(base);
        }
        let exponent = self.nested(Self::signed)?;
        Ok(match exponent.number() {
            Some(count @ 2.0..=MOST_FACTORS) if count.fract() == 0.0 => {
                (1..count as usize).fold(base.clone(), |product, _| product * &base)
            }
            _ => base.apply(Power, [exponent]),
        })
    }

    fn operand(&mut self) -> Result<Expression> {
        let (place, token) = (self.rest, self.token());
        if self.take("(") {
            let inner = self.nested(Self::either)?;
            return self.close(place).map(|()| inner);
        }
        let is_number = token.starts_with(|it: char| it.is_ascii_digit() || it == '.');
        if !(is_number || token.starts_with(is_letter)) || ["and", "or", "not"].contains(&token) {
            return Err(self.expected("a number, a name or a bracket"));
        }
        self.take(token);
        if let Ok(whole) = token.parse::<u64>() {
            Ok(Term::Number(Number::Integer(whole.into())).into())
        } else if is_number || ["nan", "inf"].contains(&token) {
            let number = token.parse::<f64>().map(Expression::from);
            number.map_err(|_| self.mistake(place, format!("'{token}' is not a number")))
        } else if let Some(axis) = INDICES.iter().position(|it| *it == token) {
            Ok(Term::Index(axis).into())
        } else if self.token() == "(" || is_keyword(token) {
            self.call(token, place)
        } else {
            (self.voxel_of)(token).map_err(|error| self.mistake(place, error.cause()))
        }
    }

    fn close(&mut self, opening: &str) -> Result<()> {
        match self.take(")") {
            true => Ok(()),
            false if self.rest.is_empty() => {
                Err(self.mistake(opening, "this bracket is never closed"))
            }
            false => Err(self.expected("an operator or a closing bracket")),
        }
    }

    fn call(&mut self, name: &str, place: &str) -> Result<Expression> {
        let Some(&(_, operation, count)) = FUNCTIONS.iter().find(|it| it.0 == name) else {
            let refusal = unknown("function", name, "", FUNCTIONS.map(|it| it.0));
            return Err(self.mistake(place, refusal.cause()));
        };
        let opening = self.rest;
        if !self.take("(") {
            return Err(self.expected(&format!("the bracket of {name}")));
        }
        let (first, mut others) = (self.nested(Self::either)?, Vec::new());
        while self.take(",") {
            others.push(self.nested(Self::either)?);
        }
        self.close(opening)?;
        match (name, &others[..]) {
            ("clamp", [least, greatest]) => Ok(first.clamp(least, greatest)),
            ("min" | "max", [_, ..]) => {
                Ok(others.into_iter().fold(first, |all, next| all.apply(operation, [next])))
            }
            _ if others.len() + 1 == count => Ok(first.apply(operation, others)),
            _ => {
                let (wanted, given) = (counted(count as u64, "argument"), others.len() + 1);
                Err(self.mistake(place, format!("{name} takes {wanted}, not {given}")))
            }
        }
    }
}
