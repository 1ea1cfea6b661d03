//! Exact arithmetic.

use crate::{
    limits::Turn,
    tool::{Manual, Output, Run, Tool, run_with_programs, takes_no_settings},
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

pub(super) fn build(settings: toml::Table) -> Result<Arc<dyn Tool>, String> {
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
}

async fn evaluate(expression: String, turn: Turn) -> Result<Output, Failure> {
    let (result, done) = tokio::sync::oneshot::channel();
    let work = move || {
        let _turn = turn;
        result.send(calculate(&expression)).ok();
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(work).map_err(|error| FailureKind::ToolDown.because(error))?;
    // The library checks its deadline only now and then.
    match tokio::time::timeout(2 * TIME_LIMIT, done).await {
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
    let result = fend_core::evaluate_with_interrupt(
        &expression.replace('%', " mod "),
        &mut fend_core::Context::new(),
        &deadline,
    )?;
    match result.get_main_result().trim_start_matches("approx. ") {
        number if number.len() > MAX_RESULT_BYTES => Err(format!("the result is over {MAX_RESULT_BYTES} digits long")),
        number if number.parse::<f64>().is_ok() => Ok(number.to_owned()),
        _ => Err("the expression does not give a real number".into()),
    }
}

fn check(expression: &str) -> Result<(), String> {
    if expression.len() > MAX_BYTES || expression.matches('(').count() > MAX_DEPTH {
        return Err(format!("an expression has at most {MAX_BYTES} bytes and {MAX_DEPTH} brackets"));
    }
    if let Some(odd) = expression.chars().find(|c| !c.is_ascii_alphanumeric() && !" .,+-*/^%!()×÷".contains(*c)) {
        return Err(format!("{odd:?} has no meaning in an expression"));
    }
    let words = expression.split(|c: char| !c.is_ascii_alphanumeric());
    let mut words = words.map(|word| word.trim_start_matches(|c: char| c.is_ascii_digit()));
    let exponent = |word: &str| word.strip_prefix('e').is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_digit()));
    if let Some(word) = words.find(|word| !word.is_empty() && !WORDS.contains(word) && !exponent(word)) {
        return Err(format!("`{word}` is not a function or constant"));
    }
    if expression.split(',').skip(1).any(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() != 3) {
        return Err("a comma may only separate thousands".into());
    }
    if expression
        .split('%')
        .skip(1)
        .any(|rest| !rest.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '('))
    {
        return Err("% is the remainder: write 15 percent as 0.15".into());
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
