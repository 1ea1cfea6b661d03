//! From feedback to a new profile in service.

use crate::harness::*;

/// Decides the log's queries over and over, and grades them as if `small` had gone bad.
async fn serve_and_grade(site: &Site, server: &Server, rounds: usize) {
    for row in two_kinds().iter().cycle().take(80 * rounds) {
        let decided = server.decide(query(row["query"].as_str().unwrap())).await.unwrap();
        let usage = Some(v1::Usage { input_tokens: 100, output_tokens: 10, ..Default::default() });
        let feedback = v1::FeedbackRequest { usage, ..grade(&decided.id, f64::from(model(&decided.pair) == "large")) };
        server.router().feedback(feedback).await.unwrap();
    }
    site.run(&server.at("export --out traffic.jsonl")).await;
}

async fn published(settings: &str) -> (Site, Server) {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let server = site.serve_with("--pool pool.toml").await;
    site.run(&server.at("publish --profile main.profile --outcomes log.jsonl")).await;
    site.run(&server.at(&format!("tenant set default --keep-queries 1 {settings}"))).await;
    (site, server)
}

#[tokio::test]
async fn a_model_that_gets_worse_loses_its_traffic() {
    let (site, server) = published("--exploration 0.8").await;
    serve_and_grade(&site, &server, 5).await;
    let evaluation = site.json("eval --profile main.profile --outcomes traffic.jsonl --mode fast").await;
    let accuracy = evaluation["points"][10]["accuracy"].as_f64().unwrap();
    assert!(evaluation["weighted"] == true && (0.3..0.7).contains(&accuracy), "half its answers are right: {accuracy}");

    site.profile("--outcomes traffic.jsonl --from main.profile --out next.profile").await;
    site.run(&server.at("publish --profile next.profile --outcomes traffic.jsonl")).await;
    site.run(&server.at("tenant set default --exploration 0")).await;
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "large");

    assert_has(&site.fails(&server.at("publish --profile main.profile --outcomes traffic.jsonl")).await, "worse");
    site.run(&server.at("publish --profile main.profile --outcomes traffic.jsonl --force")).await;
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "small");
}

#[tokio::test]
async fn traffic_without_exploration_gives_figures_only_for_the_alphas_that_route_as_it_was() {
    let (site, server) = published("").await;
    serve_and_grade(&site, &server, 1).await;
    let commands = [
        "profile --pool pool.toml --from main.profile --out next.profile",
        "train --profile main.profile --out next.profile",
        "tune --profile main.profile --budget 1",
        &server.at("publish --profile main.profile"),
    ];
    for command in commands {
        assert_has(&site.fails(&format!("{command} --outcomes traffic.jsonl")).await, "collect");
    }
    let evaluation = site.json("eval --profile main.profile --outcomes traffic.jsonl").await;
    assert!(evaluation["points"].as_array().unwrap().iter().all(|point| point["accuracy"] == 0.5));
    assert!(evaluation["score"].is_null() && evaluation["alphas_left_out"].as_array().unwrap().contains(&json!(1.0)));
}

#[tokio::test]
async fn a_changed_cost_scale_or_a_profile_that_cannot_be_served_is_not_published() {
    let (site, server) = published("").await;
    let pool = site.read("pool.toml");
    site.write("pool.toml", pool.replace("= 10", "= 20"));
    site.profile("--outcomes log.jsonl --out rescaled.profile").await;
    assert_has(&site.fails(&server.at("publish --profile rescaled.profile")).await, "cost scale");
    site.write("pool.toml", pool.replace("large", "renamed"));
    assert_has(&site.fails(&server.at("publish --profile main.profile")).await, "pool lacks large");
    eventually("it is logged", async || server.log().contains("will not be chosen: large")).await;
    site.write("pool.toml", "broken");
    assert_has(&site.fails(&server.at("publish --profile main.profile")).await, "pool.toml");
    let cut = v1::PublishProfileRequest { profile: site.bytes("main.profile")[..500].into(), force: true };
    assert_refused(server.admin().publish_profile(cut).await, Code::InvalidArgument, "cut short");
    assert_has(&site.fails(&server.at("rollback")).await, "no earlier version");
    assert_eq!(server.route(query(CAPITAL)).await.unwrap().profile_version, "1");
}

#[tokio::test]
async fn sighup_reloads_a_pinned_profile_and_the_pool_unless_they_are_broken() {
    let upstream = Upstream::start().await;
    let (site, server) = Server::start(&upstream, "", "").await;
    let first = server.route(query(CAPITAL)).await.unwrap().profile_version;
    assert_has(&site.fails(&server.at("publish --profile main.profile")).await, "pinned");
    site.write("main.profile", "broken");
    server.process.signal("HUP");
    eventually("it is refused", async || server.log().contains("nothing was reloaded")).await;
    assert_eq!(server.route(query(CAPITAL)).await.unwrap().profile_version, first);

    site.write_pool(&upstream, "upstream_name = 'newer'", "");
    site.profile("--outcomes log.jsonl --out main.profile --clusters 3").await;
    server.process.signal("HUP");
    eventually("it is loaded", async || server.route(query(CAPITAL)).await.unwrap().profile_version != first).await;
    assert_eq!(server.route(query(CAPITAL)).await.unwrap().answer, "Hello from newer.");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn the_charts_job_reprofiles_and_publishes() {
    let (site, server) = published("--exploration 0.8").await;
    serve_and_grade(&site, &server, 5).await;
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_atlas-router")).with_file_name("");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut job = tokio::process::Command::new("sh");
    job.arg(repository("deploy/chart/reprofile.sh")).current_dir(site.path(""));
    job.envs([("PATH", &*path), ("SERVER", &server.address), ("POOL", "pool.toml"), ("DAYS", "30")]);
    assert_has(&stdout_of(&mut job).await, "Published version 2");
}
