//! Runs a reply's Python in the sandbox: on the examples that its query shows, or on a grader's tests.

use crate::{
    Caller,
    resources::Resources,
    sandbox::{Sandbox, TIME_LIMIT},
};
use atlas_router_core::{
    Check, Checks, Failure, Json,
    python::{self, Example},
};
use serde::de::DeserializeOwned;
use std::{sync::Arc, time::Duration};

/// Examples are small, and the caller is waiting.
const EXAMPLES_TIME_LIMIT: Duration = Duration::from_secs(3);
/// A longer query or reply is no exercise with examples, and is not checked.
const MAX_TEXT_BYTES: usize = 256 << 10;

pub struct Checker(Sandbox);

/// For a command that has no pool.
impl Default for Checker {
    fn default() -> Self {
        Self::new(Arc::new(Resources::new(None)))
    }
}

impl Checker {
    pub(crate) fn new(resources: Arc<Resources>) -> Self {
        Self(Sandbox::new(resources))
    }

    pub fn has_examples(question: &str) -> bool {
        question.len() <= MAX_TEXT_BYTES && !python::examples(question).is_empty()
    }

    /// Finds the sandbox.
    pub async fn prepare(&self) -> Result<(), Failure> {
        self.0.prepare().await
    }

    /// No check applies to a reply without Python.
    pub async fn run_examples(&self, question: &str, reply: &str, caller: &dyn Caller) -> Result<Checks, Failure> {
        if question.len().max(reply.len()) > MAX_TEXT_BYTES || python::programs(reply).is_empty() {
            return Ok(Checks::default());
        }
        let examples = python::examples(question);
        let program = program(question, reply, &examples, "");
        let checks: Option<Checks> = self.run(&program, EXAMPLES_TIME_LIMIT, caller).await?;
        // It ran too long, or took too much memory.
        let stopped = Checks::default().with(Check::Examples, (!examples.is_empty()).then_some(false));
        Ok(checks.unwrap_or(stopped))
    }

    /// `None` if the tests cannot run here, whatever the reply.
    pub async fn passes_tests(
        &self,
        question: &str,
        reply: &str,
        tests: &str,
        caller: &dyn Caller,
    ) -> Result<Option<bool>, Failure> {
        let verdict: Option<Option<Checks>> =
            self.run(&program(question, reply, &[], tests), TIME_LIMIT, caller).await?;
        Ok(verdict.map_or(Some(false), |checks| checks.map(Checks::passed_examples)))
    }

    /// `None` if the program did not get as far as its verdict.
    async fn run<T: DeserializeOwned>(
        &self,
        program: &str,
        limit: Duration,
        caller: &dyn Caller,
    ) -> Result<Option<T>, Failure> {
        let printed = self.0.evaluate_within(limit, program, caller).await?;
        Ok(printed.ok().and_then(|printed| serde_json::from_str(&printed).ok()))
    }
}

/// The texts reach it as one string of JSON, and so never as code of its own.
fn program(question: &str, reply: &str, examples: &[Example], tests: &str) -> String {
    let job = Json::object([
        ("query", Json::of(&python::programs(question))),
        ("reply", Json::of(&python::programs(reply))),
        ("examples", Json::of(examples)),
        ("tests", Json::of(tests)),
    ]);
    format!("{}\nmain({})", include_str!("run.py"), Json::of(job.as_str()))
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;
    use crate::SoleCaller;

    const QUERY: &str = "Complete it.\n```python\nfrom math import floor\ndef half(n):\n    \"\"\"Rounds down, 😀.\n    \
                         >>> half(5)\n    2\n    \"\"\"\n```\nAlso:\nassert half(-1) == -1";

    const WORKING: &str = "Make it faster.\n```python\ndef half(n):\n    assert n > 0\n    return n // 2\n```\n\
                           >>> half(5)\n2\nKeep it short.";

    fn fenced(code: &str) -> String {
        format!("Here:\n```python\n{code}\n```")
    }

    #[tokio::test]
    async fn a_reply_is_run_on_the_examples_of_its_query() {
        let checker = Checker::default();
        for (query, reply, syntax, examples) in [
            (QUERY, fenced("def half(n): return floor(n / 2)\nprint(half(int(input())))"), Some(true), Some(true)),
            (QUERY, fenced("def half(n): return int(n / 2)"), Some(true), Some(false)),
            (QUERY, fenced("def half(n): return n //"), Some(false), Some(false)),
            (QUERY, fenced("def half(n): exit(0)"), Some(true), Some(false)),
            (QUERY, fenced("def half(n):\n    while True: pass"), None, Some(false)),
            (QUERY, "Divide by two.".into(), None, None),
            (WORKING, fenced("pass"), Some(true), Some(false)),
            (WORKING, fenced("def half(n): return n >> 1"), Some(true), Some(true)),
            ("Show me a loop.", fenced("while True: pass"), Some(true), None),
        ] {
            let checks = checker.run_examples(query, &reply, &SoleCaller::default()).await.unwrap();
            assert_eq!((checks.result(Check::Syntax), checks.result(Check::Examples)), (syntax, examples), "{reply}");
        }
    }

    #[tokio::test]
    async fn tests_that_no_reply_could_pass_give_no_verdict() {
        let reply = fenced("def half(n): return n // 2");
        for tests in [
            "assert half(9) ==",
            "import no_such_module\nassert half(9) == 4",
            "from solution import half\nassert half(9) == 4",
            "def test_odd(tmp_path):\n    assert half(9) == 4",
        ] {
            let passed = Checker::default().passes_tests(QUERY, &reply, tests, &SoleCaller::default()).await;
            assert_eq!(passed.unwrap(), None, "{tests}");
        }
    }

    #[tokio::test]
    async fn tests_must_run_to_their_end() {
        let checker = Checker::default();
        for tests in [
            "assert half(9) == 4",
            "if __name__ == '__main__':\n    assert half(9) == 4",
            "def test_odd():\n    assert half(9) == 4",
            "def check(candidate):\n    assert candidate(9) == 4",
            "class TestHalf:\n    def test_odd(self): assert half(9) == 4",
            "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(half(9), 4)\nunittest.main()",
        ] {
            for (code, expected) in [
                ("def half(n): return n // 2", true),
                ("def half(n): return n / 2", false),
                ("def half(n): exit(0)", false),
            ] {
                let passed = checker.passes_tests(QUERY, &fenced(code), tests, &SoleCaller::default()).await;
                assert_eq!(passed.unwrap(), Some(expected), "{code}\n{tests}");
            }
        }
    }
}
