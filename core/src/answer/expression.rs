//! The value of a formula, in LaTeX or in plain text.

use std::f64::consts::PI;

/// Beyond this, floating point would make neighbouring whole numbers equal.
const LARGEST_EXACT: f64 = 9e15;
/// Where a sum is this small beside its terms, too few of its digits are left to compare.
const LEAST_SHARE_OF_TERMS: f64 = 1e-6;

pub(super) struct Evaluated {
    pub value: f64,
    /// Each letter stood for a number of its own, so equal formulas have equal values.
    pub has_variables: bool,
}

/// `text` is short, which bounds the depth of the parser.
pub(super) fn evaluate(text: &str) -> Option<Evaluated> {
    // "2020-21", "3/4/2021" and "555-1234" are no arithmetic, and neither is a word.
    let is_digits_and_dashes = text.chars().all(|c| c.is_ascii_digit() || " -+*/.".contains(c));
    let has_mathematics = text.contains(|c: char| c.is_ascii_digit() || "\\+^".contains(c)) || text == "pi";
    if is_digits_and_dashes || !has_mathematics {
        return None;
    }
    let mut parser = Parser { rest: text, has_variables: false };
    let value = parser.sum()?;
    let is_whole_text = parser.rest.trim().is_empty();
    (is_whole_text && value.abs() < LARGEST_EXACT).then_some(Evaluated { value, has_variables: parser.has_variables })
}

struct Parser<'a> {
    rest: &'a str,
    has_variables: bool,
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn next_is(&self, test: impl Fn(char) -> bool) -> bool {
        self.rest.trim_start().starts_with(test)
    }

    fn sum(&mut self) -> Option<f64> {
        let mut total = self.product()?;
        while self.next_is(|c| c == '+' || c == '-') {
            let term = self.product()?;
            let sizes = [total.abs(), term.abs(), (total + term).abs()];
            let largest = sizes.into_iter().fold(0.0, f64::max);
            let is_exact = total.fract() == 0.0 && term.fract() == 0.0 && largest < LARGEST_EXACT;
            if !is_exact && sizes.iter().any(|size| *size < LEAST_SHARE_OF_TERMS * largest) {
                return None;
            }
            total += term;
        }
        Some(total)
    }

    fn product(&mut self) -> Option<f64> {
        let mut value = self.signed()?;
        loop {
            if self.take("*") {
                value *= self.signed()?;
            } else if self.take("/") {
                value /= self.signed()?;
                // "1/2x" has two readings.
                if self.is_before_factor() {
                    return None;
                }
            } else if self.is_before_factor() {
                value *= self.power()?;
            } else {
                return Some(value);
            }
        }
    }

    /// "2x" is a product. "B2" is not, and nor is "0.5 (50%)".
    fn is_before_factor(&self) -> bool {
        self.rest.starts_with('(') || self.next_is(|c| c.is_ascii_alphabetic() || c == '\\')
    }

    fn signed(&mut self) -> Option<f64> {
        if self.take("-") {
            return Some(-self.power()?);
        }
        self.take("+");
        self.power()
    }

    fn power(&mut self) -> Option<f64> {
        let base = self.atom()?;
        if self.take("^") || self.take("**") {
            let exponent = if self.take("{") { self.until("}")? } else { self.signed()? };
            return Some(base.powf(exponent)).filter(|value| value.is_normal() || base == 0.0);
        }
        Some(if self.take("%") { base / 100.0 } else { base })
    }

    fn atom(&mut self) -> Option<f64> {
        if self.take("(") {
            return self.until(")");
        }
        if self.take("\\frac") {
            return self.fraction();
        }
        if self.take("\\sqrt") || self.take("sqrt") {
            let degree = if self.take("[") { self.until("]")? } else { 2.0 };
            return Some(self.group_or_atom()?.powf(degree.recip()));
        }
        if self.take("\\pi") || self.take("pi") {
            return Some(PI);
        }
        if self.next_is(|c| c.is_ascii_alphabetic()) { self.variable() } else { self.number() }
    }

    fn until(&mut self, close: &str) -> Option<f64> {
        let value = self.sum()?;
        self.take(close).then_some(value)
    }

    fn group_or_atom(&mut self) -> Option<f64> {
        if self.take("{") { self.until("}") } else { self.atom() }
    }

    fn fraction(&mut self) -> Option<f64> {
        Some(self.argument()? / self.argument()?)
    }

    /// Without braces an argument is one digit, as in "\frac12".
    fn argument(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start();
        let Some(digit) = rest.chars().next()?.to_digit(10) else { return self.group_or_atom() };
        self.rest = &rest[1..];
        Some(digit.into())
    }

    fn number(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start();
        let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        self.rest = after;
        let value: f64 = digits.parse().ok()?;
        // Before a proper fraction, a number is the whole part of a mixed one.
        if self.take("\\frac") {
            let had_variables = std::mem::take(&mut self.has_variables);
            let is_symbolic = self.rest.contains('\\');
            let fraction = self.fraction()?;
            let is_mixed = !is_symbolic && !self.has_variables && (0.0..1.0).contains(&fraction);
            self.has_variables |= had_variables;
            return is_mixed.then_some(value + fraction);
        }
        Some(value)
    }

    /// Two letters together are a word.
    fn variable(&mut self) -> Option<f64> {
        let mut letters = self.rest.trim_start().chars();
        let letter = f64::from(u32::from(letters.next()?));
        self.rest = letters.as_str();
        self.has_variables = true;
        // Between 1 and 2, and with no simple relation to any other letter's.
        (!self.rest.starts_with(|c: char| c.is_alphabetic())).then(|| 1.5 + (letter * letter).sin() / 2.0)
    }
}
