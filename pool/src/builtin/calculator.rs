//! Exact arithmetic.

use crate::{
    limits::Turn,
    tool::{Context, Manual, Output, Run, Tool, run_with_programs, takes_no_settings},
};
use atlas_router_core::{Failure, FailureKind, Reply};
use futures::FutureExt;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// Far longer than any sum that a model writes.
const MAX_BYTES: usize = 1000;
/// The library parses by recursion, so depth is what overflows a stack.
const MAX_DEPTH: usize = 100;
/// Enough for the deepest expression that is let through. Only the part in use takes memory.
const STACK_BYTES: usize = 64 << 20;
/// A longer number would fill the prompt, and be of no use in it.
const MAX_RESULT_BYTES: usize = 10_000;
/// Ordinary arithmetic takes microseconds.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The library checks its deadline only now and then, so it is waited for longer than that.
const WAIT_LIMIT: Duration = TIME_LIMIT.saturating_mul(2);
/// All that an expression may hold beside ASCII letters and digits.
const SYMBOLS: &str = " .,+-*/^%!()×÷";
/// A comma before any other number of digits may be a decimal one, which would be misread.
const DIGITS_AFTER_COMMA: usize = 3;
/// The library also knows units, dice and lambdas, which would turn a model's slip into a wrong number.
const WORDS: [&str; 20] = [
    "abs", "acos", "asin", "atan", "cbrt", "ceil", "cos", "e", "exp", "floor", "ln", "log", "log10", "log2", "mod",
    "pi", "round", "sin", "sqrt", "tan",
];

const MANUAL: Manual = Manual {
    name: "calculator",
    description: "Evaluates one arithmetic expression exactly: + - * / ^ mod ! ( ), sqrt, ln, log, sin and the like.",
    parameter: "expression",
    instruction: "Reply with one arithmetic expression that gives the answer, and nothing else.",
    examples: &[
        ("What is 82 times 415?", "82 * 415"),
        ("Subtract 376 from 9120.", "9120 - 376"),
        ("Ana has 6 bags of 14 beads and loses 9. How many are left?", "6 * 14 - 9"),
        ("What is 1596 divided by 12?", "1596 / 12"),
    ],
};

struct Calculator;

pub(super) fn build(settings: toml::Table, _folder: &std::path::Path) -> Result<Arc<dyn Tool>, String> {
    takes_no_settings(&settings)?;
    Ok(Arc::new(Calculator))
}

#[async_trait::async_trait]
impl Tool for Calculator {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        let context = run.context;
        let in_turn = move |expression| async move {
            let turn = context.resources.processor.wait(context.caller).await;
            evaluate(expression, turn).await
        };
        run_with_programs(run, &MANUAL, &|expression| in_turn(expression).boxed()).await
    }

    async fn try_out(&self, context: Context<'_>) -> Result<String, Failure> {
        let turn = context.resources.processor.wait(context.caller).await;
        let result = evaluate("6 * 7".into(), turn).await?.map_err(|error| FailureKind::ToolDown.because(error))?;
        Ok(format!("6 * 7 = {result}"))
    }
}

async fn evaluate(expression: String, turn: Turn) -> Result<Output, Failure> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let work = move || {
        // The turn lasts as long as the work, even if nobody waits for that any more.
        let _turn = turn;
        let output = calculate(&expression);
        sender.send(output).ok();
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(work).map_err(|error| FailureKind::ToolDown.because(error))?;
    match tokio::time::timeout(WAIT_LIMIT, receiver).await {
        Ok(Ok(output)) => Ok(output),
        _ => Ok(Err("the expression is too large to work out".into())),
    }
}

struct Deadline(Instant);

impl fend_core::Interrupt for Deadline {
    fn should_interrupt(&self) -> bool {
        Instant::now() > self.0
    }
}

fn calculate(expression: &str) -> Output {
    check(expression)?;
    let deadline = Deadline(Instant::now() + TIME_LIMIT);
    let expression = expression.replace('%', " mod ");
    let result = fend_core::evaluate_with_interrupt(&expression, &mut fend_core::Context::new(), &deadline)?;
    let number = result.get_main_result().trim_start_matches("approx. ");
    if number.len() > MAX_RESULT_BYTES {
        return Err(format!("the result is over {MAX_RESULT_BYTES} digits long"));
    }
    if number.parse::<f64>().is_err() {
        return Err("the expression does not give a real number".into());
    }
    Ok(number.to_owned())
}

/// Refuses what the library could misread, or overflow its stack on.
fn check(expression: &str) -> Result<(), String> {
    check_size(expression)?;
    check_characters(expression)?;
    check_words(expression)?;
    check_commas(expression)?;
    check_percent_signs(expression)
}

fn check_size(expression: &str) -> Result<(), String> {
    if expression.len() > MAX_BYTES || expression.matches('(').count() > MAX_DEPTH {
        return Err(format!("an expression has at most {MAX_BYTES} bytes and {MAX_DEPTH} brackets"));
    }
    Ok(())
}

fn check_characters(expression: &str) -> Result<(), String> {
    for character in expression.chars() {
        if !character.is_ascii_alphanumeric() && !SYMBOLS.contains(character) {
            return Err(format!("{character:?} has no meaning in an expression"));
        }
    }
    Ok(())
}

fn check_words(expression: &str) -> Result<(), String> {
    for token in expression.split(|c: char| !c.is_ascii_alphanumeric()) {
        // A number may come straight before a word, as in "2pi" or "1e3".
        let word = token.trim_start_matches(|c: char| c.is_ascii_digit());
        if !word.is_empty() && !WORDS.contains(&word) && !is_exponent(word) {
            return Err(format!("`{word}` is not a function or constant"));
        }
    }
    Ok(())
}

fn is_exponent(word: &str) -> bool {
    let Some(digits) = word.strip_prefix('e') else { return false };
    digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn check_commas(expression: &str) -> Result<(), String> {
    for after_comma in expression.split(',').skip(1) {
        let digits = after_comma.bytes().take_while(u8::is_ascii_digit).count();
        if digits != DIGITS_AFTER_COMMA {
            return Err("a comma may only separate thousands".into());
        }
    }
    Ok(())
}

fn check_percent_signs(expression: &str) -> Result<(), String> {
    for after_sign in expression.split('%').skip(1) {
        let has_divisor = after_sign.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '(');
        if !has_divisor {
            return Err("% is the remainder: write 15 percent as 0.15".into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{SoleCaller, limits::FairQueue};
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    #[test]
    fn arithmetic_is_exact() {
        for (expression, expected) in [
            ("0.1 + 0.2", "0.3"),
            ("347 * 29", "10063"),
            ("2**70", "1180591620717411303424"),
            ("1,000 / 8", "125"),
            ("17 % 5", "2"),
            ("sqrt(144) - 1e3", "-988"),
            ("1/3", "0.3333333333"),
        ] {
            assert_eq!(calculate(expression).as_deref(), Ok(expected), "{expression}");
        }
    }

    #[tokio::test]
    async fn what_could_be_misread_or_never_end_is_an_error() {
        let queue = FairQueue::new(1);
        let deep = "-".repeat(999);
        for expression in ["", "1/0", "3 x 4", "1,5", "15% * 80", "Tokyo", "(x:x x)(x:x x)", "9^9^9", "sqrt(-1)", &deep]
        {
            assert!(
                evaluate(expression.into(), queue.wait(&SoleCaller::default()).await).await.unwrap().is_err(),
                "{expression}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_gives_a_number_or_an_error(text in "([0-9]{1,2}|[-+*/%(). ,]|sqrt|pi|\\PC){0,12}") {
            prop_assert!(calculate(&text).map_or(true, |number| number.parse::<f64>().is_ok()));
        }

        #[test]
        fn integers_agree_with_wide_arithmetic(a: i32, b: i32, c: i64) {
            let expected = i128::from(a) * i128::from(b) - i128::from(c);
            prop_assert_eq!(calculate(&format!("({a}) * ({b}) - ({c})")), Ok(expected.to_string()));
        }
    }
}
