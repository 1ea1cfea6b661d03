//! Real coding agents, on their default settings, through a pool that `init` wrote.

use crate::harness::{provider::*, *};
use std::{fs, process::Stdio, time::Duration};
use tokio::process::Command;

/// Each is a turn: a file to read, and the word in it.
const FILES: [(&str, &str); 2] = [("one.txt", "marmalade"), ("two.txt", "quince")];
/// Set in the run of a test that has only loopback.
const ISOLATED: &str = "TEST_IS_ISOLATED";
/// A turn takes seconds. An agent that is refused may retry for many minutes.
const TURN_PATIENCE: Duration = Duration::from_secs(180);

/// An agent calls its maker too. So a test of one runs again in a network namespace, and is then true.
async fn is_isolated(test: &str) -> bool {
    if std::env::var_os(ISOLATED).is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
    again.args(["--ignored", "--exact", "--nocapture", &format!("dialects::agents::{test}")]).env(ISOLATED, "1");
    assert_has(&stdout_of(&mut again).await, "1 passed");
    false
}

/// The first block under `heading` on the manual's page on coding agents, for the router at `origin`.
fn from_manual(heading: &str, origin: &str) -> String {
    block_of_manual(heading, 0).replace("http://127.0.0.1:8080", origin)
}

fn block_of_manual(heading: &str, position: usize) -> String {
    let page = fs::read_to_string(repository("docs/agents.md")).unwrap();
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    let (_language, block) = section.split("```").nth(2 * position + 1).unwrap().split_once('\n').unwrap();
    block.into()
}

async fn serve(site: &mut Site, dialect: Dialect, origin: &str) -> Server {
    let model = dialect.pick(["openai/templated", "openai/responses/m", "anthropic/m"]);
    let params = json!({
        "model": model, "api_base": format!("{origin}/v1"), "api_key": "os.environ/PROVIDER_KEY",
        "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6,
    });
    site.write("config.yaml", json!({"model_list": [{"model_name": "house", "litellm_params": params}]}).to_string());
    site.env.push(("PROVIDER_KEY", KEY.into()));
    site.run("init --litellm config.yaml --out pool.toml").await;
    site.serve_with("--pool pool.toml --http 127.0.0.1:0").await
}

/// `set_up` gives the shell's lines that do so. Each of `turns` is a command to which a task is added. Each must end as
/// one recorded task with this `grade`.
async fn finishes_two_turns(set_up: impl Fn(&str) -> String, turns: [&str; 2], grade: Value) {
    for dialect in Dialect::ALL {
        let (provider, mut site, home) = (Provider::start().await, Site::empty(), tempfile::tempdir().unwrap());
        let server = serve(&mut site, dialect, &provider.origin).await;
        let path = format!("{}:{}", installed("TEST_NPM_BIN"), std::env::var("PATH").unwrap());
        for (turn, (file, word)) in turns.into_iter().zip(FILES) {
            fs::write(home.path().join(file), word).unwrap();
            let script =
                format!("{}\nexec {turn} 'Read the file {file} and tell me the word in it.'", set_up(&server.http));
            let mut shell = Command::new("sh");
            shell.args(["-ec", &script]).current_dir(home.path()).stdin(Stdio::null()).kill_on_drop(true);
            shell.env_clear().env("HOME", home.path()).env("PATH", &path);
            let output = tokio::time::timeout(TURN_PATIENCE, shell.output()).await;
            let refusals = Vec::from_iter(provider.refusals().iter().map(|refusal| format!("{refusal:.300}")));
            assert_eq!(refusals, [""; 0], "{turn} on {dialect:?}");
            let output = output.unwrap().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            let (_, report) = said.split_once("The file holds").unwrap_or_default();
            assert!(report.contains(word), "{turn} on {dialect:?}: {output:?}");
        }
        assert_has(&provider.last_request().to_string(), FILES[0].1);
        let mut lines = server.admin().export(v1::ExportRequest { tasks: true, ..Default::default() }).await.unwrap();
        let mut tasks = Vec::new();
        while let Some(v1::ExportResponse { line }) = lines.get_mut().message().await.unwrap() {
            let task: Value = serde_json::from_str(&line).unwrap();
            tasks.push((task["whole_task"]["steps"].as_u64() > Some(1), task["outcomes"][0]["correct"].clone()));
        }
        assert_eq!(tasks, [(true, grade.clone()), (true, grade.clone())], "{} on {dialect:?}", turns[0]);
    }
}

fn writing(file: &str, text: &str) -> String {
    format!("mkdir -p \"$(dirname {file})\"\ncat > {file} <<'END'\n{text}END\nexport ATLAS_API_KEY=none")
}

#[tokio::test]
#[ignore = "needs Codex, and root"]
async fn codex() {
    if is_isolated("codex").await {
        let set_up = |origin: &str| writing("~/.codex/config.toml", &from_manual("Codex", origin));
        let turns = ["codex exec --skip-git-repo-check", "codex exec --skip-git-repo-check resume --last"];
        finishes_two_turns(set_up, turns, Value::Null).await;
    }
}

#[tokio::test]
#[ignore = "needs Claude Code, and root"]
async fn claude_code() {
    if is_isolated("claude_code").await {
        let hook = [
            writing(".claude/settings.json", &block_of_manual("Grading their work", 0)),
            writing(".claude/grade.sh", &block_of_manual("Grading their work", 1)),
            writing("Makefile", "test:\n"),
        ];
        let set_up = |origin: &str| format!("{}\n{}", hook.join("\n"), from_manual("Claude Code", origin));
        finishes_two_turns(set_up, ["claude -p", "claude --continue -p"], json!(true)).await;
    }
}

#[tokio::test]
#[ignore = "needs opencode, and root"]
async fn opencode() {
    if is_isolated("opencode").await {
        // With no network, it would wait for a package of its own before every turn.
        let offline =
            "export OPENCODE_DISABLE_DEFAULT_PLUGINS=1 OPENCODE_DISABLE_MODELS_FETCH=1 npm_config_offline=true";
        let config = |origin: &str| writing("~/.config/opencode/opencode.json", &from_manual("opencode", origin));
        finishes_two_turns(
            |origin| format!("{offline}\n{}", config(origin)),
            ["opencode run", "opencode run --continue"],
            Value::Null,
        )
        .await;
    }
}
