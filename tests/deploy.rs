//! What can be checked of deploy/ and the examples without a container engine.

use crate::harness::*;
use std::fs;
use tokio::process::Command;

fn read(file: &str) -> String {
    fs::read_to_string(repository(file)).unwrap()
}

fn words<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(|c: char| !(c.is_ascii_alphanumeric() || "-_".contains(c))).filter(move |word| word.starts_with(prefix))
}

#[tokio::test]
async fn every_metric_and_flag_that_is_named_exists() {
    let site = Site::new(&Upstream::start().await, "upstream_name = 'quota'", "").await;
    site.profile("--outcomes log.jsonl --out main.profile").await;
    let server = site.serve().await;
    server.route(v1::RouteRequest { alpha: Some(1.0), ..query("translate a poem into french") }).await.unwrap();
    server.route(query("")).await.unwrap_err();
    let metrics = server.metrics().await;
    assert_has(&metrics, r#"atlas_spent_dollars{tenant="default",path="fallback",pair="large"} 0.0011"#);
    assert_has(&metrics, r#"pair="small",cause="billing"} 1"#);
    let named =
        ["deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/operations.md"].map(read).concat();
    for metric in words(&named, "atlas_") {
        assert!(words(&metrics, metric).any(|word| word == metric), "{metric}");
    }

    let help = site.run("serve --help").await;
    let started = ["deploy/Dockerfile", "deploy/compose.yaml", "deploy/chart/templates/server.yaml"].map(read).concat();
    for line in started.lines().filter(|line| line.contains("serve") || line.trim().starts_with("- --")) {
        for flag in words(line, "--") {
            assert!(words(&help, "--").any(|word| word == flag), "{flag}");
        }
    }
}

#[test]
fn the_example_pools_load() {
    for entry in fs::read_dir(repository("examples/pools")).unwrap() {
        assert_eq!(atlas_router_pool::PoolSpec::load(&entry.unwrap().path()).unwrap().pairs().len(), 4);
    }
}

#[tokio::test]
#[ignore = "needs helm, docker-compose and promtool"]
async fn the_chart_the_compose_file_and_the_rules_are_valid() {
    let run = async |program: &str, words: &str| {
        let mut command = Command::new(program);
        command
            .args(words.split(' '))
            .current_dir(repository("deploy"))
            .envs([("ATLAS_ADMIN_KEY", "a"), ("POSTGRES_PASSWORD", "b")]);
        stdout_of(&mut command).await
    };
    let (bin, chart) = (
        installed("TEST_CONDA_BIN"),
        "chart --set-file pool=../examples/pools/openai.toml --set reprofile.enabled=true,reprofile.maxCost=5 \
         --set reprofile.claim=logs,reprofile.logClaim=learned",
    );
    run(&format!("{bin}/helm"), &format!("lint --strict {chart}")).await;
    let rendered = run(&format!("{bin}/helm"), &format!("template {chart}")).await;
    ["api.openai.com", "HorizontalPodAutoscaler", "PodDisruptionBudget", "atlas-router learn", "claimName: learned"]
        .iter()
        .for_each(|part| assert_has(&rendered, part));
    assert_has(&run(&format!("{bin}/docker-compose"), "config").await, "postgres://");
    run("promtool", "check config monitoring/prometheus.yaml").await;

    // The alerts fire on the series of alerts.test.yaml, and those have the labels that each deployment gives.
    run("promtool", "test rules monitoring/alerts.test.yaml").await;
    let series = read("deploy/monitoring/alerts.test.yaml");
    assert_has(&read("deploy/monitoring/prometheus.yaml"), "job_name: atlas-router\n");
    let monitored = format!("template prod {chart} --set podMonitor.enabled=true --show-only");
    let server = run(&format!("{bin}/helm"), &format!("{monitored} templates/server.yaml")).await;
    let (_, pod) = server.split_once("template:").unwrap();
    let (labels, annotations) = pod.split_once("annotations:").unwrap();
    assert_has(annotations, r#"prometheus.io/scrape: "true""#);
    let labels: Vec<String> = labels
        .lines()
        .filter_map(|line| line.trim().split_once(": "))
        .map(|(name, value)| format!("{}={value:?}", name.replace(['.', '/'], "_")))
        .collect();
    assert_has(&series, &format!(r#"up{{job="kubernetes-pods",{}}}"#, labels.join(",")));
    let monitor = run(&format!("{bin}/helm"), &format!("{monitored} templates/monitor.yaml")).await;
    assert_has(&monitor, "jobLabel: app.kubernetes.io/name\n");

    let dashboard: Value =
        serde_json::from_str(&read("deploy/monitoring/dashboard.json").replace("$__rate_interval", "5m")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let rules: Value = panels
        .map(
            |panel| json!({"alert": "Panel", "expr": panel["targets"][0]["expr"], "labels": {"title": panel["title"]}}),
        )
        .collect();
    let site = Site::empty();
    site.write("rules.yaml", json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());
    run("promtool", &format!("check rules {}", site.path("rules.yaml").display())).await;
}
