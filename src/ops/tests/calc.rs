//! Tests of the parser of expressions.

use super::*;
use crate::{
    graph::expression::{Bits, Term},
    spec::arithmetic::parse,
};

/// Every name is an f64 voxel.
fn read(text: &str) -> Result<Expression> {
    parse(text, &mut |_| Ok(Term::Voxel(0, SampleType::F64, Bits::All).into()))
}

/// At x, y, z = 1, 2, 4, where `v` is 3.
fn value(expression: &Expression) -> f64 {
    expression.evaluate::<f64>(0, [1, 2, 4], |_, _| 3_f64.to_bits()).0
}

#[test]
fn precedence_is_that_of_python() {
    for (text, wanted) in [
        ("1 + 2 * v - 4 / y", 5.0),
        ("10 - v - 2", 5.0),
        ("24 / v / 2", 4.0),
        ("-v^2", -9.0),
        ("y ** -1", 0.5),
        ("2^v^2", 512.0),
        ("v^8 + v^9 + v^0", 26245.0),
        ("x < v <= 3 != z", 1.0),
        ("z > v > z", 0.0),
        ("not v == 2", 1.0),
        ("1 or v and 0", 1.0),
        ("not 0 and 0", 0.0),
        ("v / 0", 0.0),
        ("1e1-v+.5e+1", 12.0),
        ("min(z, v, y) + max(v, 7) + clamp(v, z, inf)", 13.0),
        ("where(isnan(nan), sqrt(z), 0) + abs(-v) + log(exp(0))", 5.0),
    ] {
        assert_eq!(value(&read(text).unwrap()), wanted, "{text}");
    }
}

#[test]
fn a_mistake_has_a_caret_under_it() {
    for (text, cause, column) in [
        ("v + * 2", "must come here", 4),
        ("(v + 1", "never closed", 0),
        ("v + 1)", "never opened", 5),
        ("v = 1", "==", 2),
        ("2v", "not a number", 0),
        ("1 + sqr(v)", "mean 'sqrt'", 4),
        ("where(v, 1)", "3 arguments, not 2", 0),
        ("é 1", "an operator", 2),
        ("", "must come here", 0),
    ] {
        let message = read(text).unwrap_err().to_string();
        let end = format!("\n  {text}\n  {}^", " ".repeat(column));
        assert!(message.contains(cause) && message.ends_with(&end), "{message}");
    }
}

#[test]
fn length_and_depth_are_limited() {
    let nested = |depth| format!("{}v{}", "(".repeat(depth), ")".repeat(depth));
    assert!(read(&nested(50)).is_ok());
    for deep in
        [nested(51), "-".repeat(1999) + "v", "not ".repeat(400) + "v", "v^".repeat(900) + "v"]
    {
        assert!(read(&deep).unwrap_err().to_string().contains("50 levels"));
    }
    let long = "v+".repeat(999) + "10";
    assert_eq!(value(&read(&long).unwrap()), 3007.0);
    assert!(read(&(long + "0")).unwrap_err().to_string().contains("limit is 2000"));
}

/// An expression with every bracket written, and its value.
fn bracketed() -> impl Strategy<Value = (String, f64)> {
    let leaves = [("v", 3.0), ("z", 4.0), ("0", 0.0), ("2.5", 2.5)];
    let leaf = prop::sample::select(Vec::from(leaves.map(|it| (it.0.to_owned(), it.1))));
    leaf.prop_recursive(5, 32, 2, |inner| {
        (inner.clone(), 0..7, inner).prop_map(|((left, a), operator, (right, b))| {
            let (sign, value) = match operator {
                0 => ("+", a + b),
                1 => ("-", a - b),
                2 => ("*", a * b),
                3 => ("/", if b == 0.0 { 0.0 } else { a / b }),
                4 => (">=", f64::from(a >= b)),
                5 => ("!=", f64::from(a != b)),
                _ => ("and", f64::from(a != 0.0 && b != 0.0)),
            };
            (format!("({left} {sign} {right})"), value)
        })
    })
}

fn soup() -> impl Strategy<Value = String> {
    let tokens =
        "v|x|1|2.5|1e|e|.|nan|+|-|*|**|^|/|<|==|=|(|)|,| and |not |min(|where(| |\n|\u{1b}|é";
    let token = prop::sample::select(Vec::from_iter(tokens.split('|')));
    prop::collection::vec(token, 0..10).prop_map(|tokens| tokens.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_expression_has_the_value_of_its_tree((text, wanted) in bracketed()) {
        prop_assert_eq!(value(&read(&text).unwrap()), wanted);
    }

    #[test]
    fn any_text_is_read_or_refused_in_three_safe_lines(text in soup()) {
        match read(&text) {
            Ok(expression) => prop_assert_eq!(
                value(&expression).to_bits(),
                value(&read(&format!("({text})")).unwrap()).to_bits()
            ),
            Err(error) => {
                let message = error.to_string();
                let lines: Vec<_> = message.lines().collect();
                prop_assert!(lines.len() == 3 && lines[2].trim() == "^", "{message}");
                prop_assert!(!lines.concat().contains(char::is_control), "{message}");
            }
        }
    }
}
