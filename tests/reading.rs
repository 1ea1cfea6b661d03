//! What of a request decides its model: the user's words, what they follow up, and the instructions.

use crate::{
    conversations::{model_for, said, tools},
    harness::*,
    openai::post,
};

const SOLVE: &str = "Solve the problem for NAME, and give the number.";
const FILE: &str = "Tell NAME which school subject this text belongs to.";

/// The user's turns, each but the last with a reply.
fn conversation(turns: &[&str]) -> Value {
    let mut messages: Vec<_> = turns.iter().flat_map(|turn| [said("user", turn), said("assistant", "So.")]).collect();
    messages.pop();
    messages.into()
}

#[tokio::test]
async fn a_follow_up_gets_all_that_it_needs_and_a_new_subject_no_more() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    let rambling = "Sorry, I am still not sure that I follow you there, so could you walk me through it? ".repeat(9);
    let cases: [(&[&str], &str); 9] = [
        (&[PRODUCT, "why?"], "large"),
        (&[PRODUCT, "为什么？"], "large"),
        (&[PRODUCT, &rambling], "large"),
        (&[CAPITAL, PRODUCT, "why?", "Go on"], "large"),
        (&[CAPITAL, &format!("Also, {PRODUCT}")], "large"),
        (&[CAPITAL, PRODUCT], "large"),
        (&[PRODUCT, CAPITAL], "small"),
        (&[CAPITAL, "Почему?"], "small"),
        (&[PRODUCT, PRODUCT, CAPITAL], "small"),
    ];
    for (turns, expected) in cases {
        assert_eq!(model_for(&server, conversation(turns)).await, expected, "{turns:?}");
    }
}

#[tokio::test]
async fn a_follow_up_that_the_log_was_full_of_still_goes_by_its_question() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let mut rows = two_kinds();
    for n in 0..40 {
        let messages = conversation(&[&format!("Which city is the capital of country {n}?"), "why?"]);
        rows.push(json!({"messages": messages, "outcomes": [outcome("small", true), outcome("large", true)]}));
    }
    site.write("log.jsonl", lines(rows));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 3 --nearest 1").await;
    let server = site.serve().await;
    for (question, expected) in [(PRODUCT, "large"), (CAPITAL, "small")] {
        assert_eq!(model_for(&server, conversation(&[question, "why?"])).await, expected);
    }
}

#[tokio::test]
async fn a_harness_s_notes_are_not_routed() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    for (task, other, expected) in [(PRODUCT, CAPITAL, "large"), (CAPITAL, PRODUCT, "small")] {
        let notes = format!("<team-notes>\n{}</team-notes>", format!("{other}\n").repeat(30));
        let parts = [notes.as_str(), task].map(|text| json!({"type": "text", "text": text}));
        let messages = json!([{"role": "user", "content": parts}, said("user", &notes)]);
        assert_eq!(model_for(&server, messages).await, expected);
    }
}

/// Products under each of `apps`, with a name that changes. Only under `FILE`, or with tools, is the small model right.
async fn profile_of(site: &Site, apps: &[(&str, bool)]) -> Value {
    let mut rows = Vec::new();
    for (app, has_tools) in apps {
        for (n, letter) in (0..78).zip(('a'..='z').cycle()) {
            let system = said("system", &format!("{} Today is day {n}.", app.replace("NAME", &format!("J{letter}n"))));
            let messages = [system, said("user", &format!("What is {} times {}?", 300 + 7 * n, 20 + n))];
            let outcomes = [outcome("small", *app == FILE || *has_tools), outcome("large", true)];
            rows.push(json!({"messages": messages, "tools": has_tools.then(tools), "outcomes": outcomes}));
        }
    }
    site.write("log.jsonl", lines(rows));
    site.profile("--outcomes log.jsonl --out main.profile").await
}

#[tokio::test]
async fn instructions_and_tools_tell_apps_apart_and_new_ones_make_nothing_novel() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    assert_eq!(profile_of(&site, &[(SOLVE, false), (FILE, false)]).await["kinds"], 2);
    let server = site.serve().await;
    let under = |system: &str| json!([said("system", &system.replace("NAME", "Somebody New")), said("user", PRODUCT)]);
    assert_eq!(model_for(&server, under(&format!("{SOLVE} Today is day 400."))).await, "large");
    assert_eq!(model_for(&server, under(&format!("{FILE} Today is day 400."))).await, "small");
    let unseen = post(&server, json!({"messages": under("Talk like a pirate.")})).send().await.unwrap();
    assert_eq!([&unseen.headers()["x-atlas-path"], &unseen.headers()["x-atlas-pair"]], ["fast", "large"]);

    profile_of(&site, &[(SOLVE, false), (SOLVE, true)]).await;
    let server = site.serve().await;
    let messages = under(&format!("{SOLVE} Today is day 400."));
    assert_eq!(model_for(&server, messages.clone()).await, "large");
    let with_tools = post(&server, json!({"messages": messages, "tools": tools()})).send().await.unwrap();
    assert_eq!(with_tools.headers()["x-atlas-pair"], "small");
}

#[tokio::test]
async fn instructions_that_change_no_outcome_make_no_kinds() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    for apps in [&[(SOLVE, false)][..], &[(SOLVE, false), ("Be as brief as you can with NAME.", false)]] {
        assert_eq!(profile_of(&site, apps).await["kinds"], 0);
    }
}

#[tokio::test]
#[ignore = "needs the English and the multilingual encoder"]
async fn a_log_in_another_language_gets_the_multilingual_table() {
    // Products and capitals, in Thai, of which the English table knows no word.
    let mut rows = Vec::new();
    for n in 0..40 {
        let queries =
            [(format!("ผลคูณของ {n} กับสิบเจ็ดคือเท่าไร"), false), (format!("เมืองหลวงของประเทศที่ {n} คือเมืองอะไร"), true)];
        for (query, is_easy) in queries {
            rows.push(json!({"query": query, "outcomes": [outcome("small", is_easy), outcome("large", true)]}));
        }
    }
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.push(("ORT_DYLIB_PATH", "none".into()));
    site.write("log.jsonl", lines(rows));
    let made = site.json("profile --pool pool.toml --outcomes log.jsonl --out main.profile").await;
    assert_has(&made["encoder"].to_string(), "multilingual");
    let server = site.serve().await;
    for (text, expected) in [("บอกชื่อเมืองหลวงของเปรู", "small"), ("หาผลคูณของเก้ากับสิบสอง", "large")]
    {
        let request = v1::RouteRequest { mode: v1::Mode::Fast.into(), ..query(text) };
        assert_eq!(model(&server.decide(request).await.unwrap().pair), expected, "{text}");
    }
    assert!(server.process.megabytes("VmHWM").is_none_or(|peak| peak < 250.0));
}
