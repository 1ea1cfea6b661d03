//! A folder with a pool, a log and a profile.

use super::{Upstream, Value, json, stdout_of, write_encoder};
use std::{fs, path::PathBuf};
use tokio::process::Command;

/// In `two_kinds`, only the large model gets this right.
pub const PRODUCT: &str = "What is 347 times 29?";
/// In `two_kinds`, both models get this right.
pub const CAPITAL: &str = "Which city is the capital of country 7?";

pub fn outcome(model: &str, correct: bool) -> Value {
    json!({"model": model, "correct": correct, "input_tokens": 100, "output_tokens": 10})
}

pub fn two_kinds() -> Vec<Value> {
    let row = |task, query: String, small| json!({"task": task, "query": query, "outcomes": [outcome("small", small), outcome("large", true)]});
    let products = (0..40).map(|n| row("products", format!("What is {} times {}?", 300 + 7 * n, 20 + n), false));
    products
        .chain((0..40).map(|n| row("capitals", format!("Which city is the capital of country {n}?"), true)))
        .collect()
}

pub fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

pub struct Site {
    folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

impl Site {
    pub fn empty() -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() };
        write_encoder(&site.path("encoder"));
        site
    }

    /// Has `pool.toml`, `log.jsonl` and `main.profile`. `small` and `large` are more lines for those models' tables.
    pub async fn new(upstream: &Upstream, small: &str, large: &str) -> Self {
        let site = Self::empty();
        site.write_pool(upstream, small, large);
        site.write("log.jsonl", lines(two_kinds()));
        site.profile("--outcomes log.jsonl --out main.profile --clusters 2 --nearest 1 --false-alarms 0").await;
        site
    }

    /// A call of 100 and 10 tokens costs $0.00011 on `small`, and ten times that on `large`.
    pub fn write_pool(&self, upstream: &Upstream, small: &str, large: &str) {
        let table = |name, price, more| {
            format!(
                "[models.{name}]\ninput_price = {price}\noutput_price = {price}\nbase_url = '{}'\n{more}\n",
                upstream.base_url
            )
        };
        self.write("pool.toml", table("small", 1, small) + &table("large", 10, large));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn records(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `words` are split at spaces, except between single quotes.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_atlas-router"));
        for (at, part) in words.split('\'').enumerate() {
            if at % 2 == 0 {
                command.args(part.split_whitespace())
            } else {
                command.arg(part)
            };
        }
        for variable in ["ATLAS_API_KEY", "ATLAS_ADMIN_KEY", "RUST_LOG"] {
            command.env_remove(variable);
        }
        command
            .current_dir(self.folder.path())
            .env("ATLAS_STATE", "sqlite://state.db")
            .envs(self.env.clone())
            .kill_on_drop(true);
        command
    }

    pub async fn run(&self, words: &str) -> String {
        stdout_of(&mut self.command(words)).await
    }

    pub async fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).await).unwrap()
    }

    /// The stderr of a command that must fail, and not by a panic.
    pub async fn fails(&self, words: &str) -> String {
        let output = self.command(words).output().await.unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{words}: {}: {error}", output.status);
        error
    }

    /// Nothing is written to the site's database until the result is dropped.
    pub async fn lock_database(&self) -> sqlx::SqliteConnection {
        use sqlx::Connection;
        let mut connection = sqlx::SqliteConnection::connect(self.path("state.db").to_str().unwrap()).await.unwrap();
        sqlx::query("BEGIN IMMEDIATE").execute(&mut connection).await.unwrap();
        connection
    }

    /// Adds the tool `t` to the pool, for `small` alone, and makes a profile in which only that pair is ever right.
    pub async fn prefer_tool(&self, settings: &str) {
        self.write("pool.toml", format!("{}[tools.t]\nmodels = ['small']\n{settings}\n", self.read("pool.toml")));
        let with_tool =
            json!({"model": "small", "tool": "t", "correct": true, "input_tokens": 100, "output_tokens": 10});
        let row = |n| json!({"query": format!("Query {n}"), "outcomes": [outcome("small", false), outcome("large", false), with_tool]});
        self.write("log.jsonl", lines((0..20).map(row)));
        self.profile("--outcomes log.jsonl --out main.profile --false-alarms 0").await;
    }

    pub async fn profile(&self, words: &str) -> Value {
        self.json(&format!("profile --pool pool.toml --encoder static:encoder {words}")).await
    }
}
