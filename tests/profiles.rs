//! `profile` and `inspect`.

use crate::harness::*;

async fn site() -> Site {
    Site::new(&Upstream::start().await, "", "").await
}

#[tokio::test]
async fn the_same_input_gives_the_same_file_in_any_order() {
    let site = site().await;
    site.write("reversed.jsonl", lines(two_kinds().into_iter().rev()));
    site.profile("--outcomes log.jsonl --out a.profile").await;
    site.profile("--outcomes reversed.jsonl --out b.profile").await;
    assert!(site.bytes("a.profile") == site.bytes("b.profile"));
}

#[tokio::test]
async fn inspect_shows_each_clusters_winners_at_todays_prices() {
    let site = site().await;
    let winners = async |flags| {
        let shown = site.json(&format!("inspect --profile main.profile {flags}")).await;
        let products = shown["clusters"]
            .as_array()
            .unwrap()
            .iter()
            .find(|cluster| cluster["typical"].to_string().contains("times"))
            .unwrap();
        assert_eq!(products["size"], 40);
        products["winners"].as_array().unwrap().iter().map(|winner| winner["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(winners("").await, ["large", "small"]);
    site.write("pool.toml", site.read("pool.toml").replace("= 10", "= 0.5"));
    assert_eq!(winners("--pool pool.toml").await, ["large"]);
}

#[tokio::test]
async fn odd_logs_give_a_profile_that_serves() {
    let site = site().await;
    let row = |query: String| json!({"query": query, "outcomes": [outcome("large", true)]});
    let foreign =
        (0..30).flat_map(|n| [format!("中国的首都是哪里{n}"), format!("ما هي العاصمة {n}"), "🙂".repeat(n + 1)]);
    let logs = [lines([row(CAPITAL.into())]), lines(vec![row(CAPITAL.into()); 50]), lines(foreign.map(row))];
    for (log, flags) in logs.iter().flat_map(|log| [(log, ""), (log, "--clusters 500")]) {
        site.write("odd.jsonl", log);
        site.profile(&format!("--outcomes odd.jsonl --out odd.profile {flags}")).await;
        assert_eq!(site.json("route 🙂 --profile odd.profile --pool pool.toml").await["pair"]["model"], "large");
        site.run("eval --profile odd.profile --outcomes odd.jsonl --report odd.html").await;
    }
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_line_and_leaves_the_output_alone() {
    let site = site().await;
    let (before, good, pool) =
        (site.bytes("main.profile"), lines(two_kinds().into_iter().take(2)), site.read("pool.toml"));
    let profile = "profile --pool pool.toml --outcomes log.jsonl --encoder static:encoder --out";
    let cases = [
        ("log.jsonl", format!("{good}{{\"query\": \"cut"), "log.jsonl: line 3"),
        ("log.jsonl", good.replace("large", "huge"), "no huge"),
        ("log.jsonl", good.replace("true", "7"), "0 to 1"),
        ("log.jsonl", String::new(), "no outcomes"),
        ("pool.toml", pool.replacen("input_price", "input_prize", 1), "input_prize"),
    ];
    for (file, content, cause) in cases {
        site.write(file, content);
        assert_has(&site.fails(&format!("{profile} main.profile")).await, cause);
        assert!(site.bytes("main.profile") == before);
    }
    assert_has(&site.fails(&format!("{profile} ./log.jsonl")).await, "would replace an input");
}

#[tokio::test]
async fn a_cut_profile_or_another_encoder_is_refused_at_start() {
    let site = site().await;
    site.write("cut.profile", &site.bytes("main.profile")[..200]);
    assert_has(&site.fails("serve --listen 127.0.0.1:0 --profile cut.profile").await, "cut short");
    let mut weights = site.bytes("encoder/model.safetensors");
    *weights.last_mut().unwrap() ^= 1;
    site.write("encoder/model.safetensors", weights);
    assert_has(&site.fails("serve --listen 127.0.0.1:0 --profile main.profile").await, "encoder");
}
