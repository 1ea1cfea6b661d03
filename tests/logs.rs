//! Logs as people bring them.

use crate::harness::*;

fn table(header: &str, row: impl Fn(&str, &Value) -> String) -> String {
    let rows =
        two_kinds().into_iter().map(|record| row(record["query"].as_str().unwrap(), &record["outcomes"][0]["correct"]));
    [header.to_owned()].into_iter().chain(rows).map(|line| line + "\n").collect()
}

async fn profile_of(site: &Site, content: impl AsRef<[u8]>) -> Vec<u8> {
    site.write("log.txt", content);
    site.profile("--outcomes log.txt --out log.profile --clusters 2 --nearest 1 --false-alarms 0").await;
    site.bytes("log.profile")
}

#[tokio::test]
async fn every_shape_and_spelling_gives_the_same_profile() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let long = table("query,model,correct,input_tokens,output_tokens", |query, small| {
        format!("{query},small,{small},100,10\n{query},large,true,100,10")
    });
    let counts = "small_input_tokens,small_output_tokens,large|input_tokens,large|output_tokens";
    let wide =
        table(&format!("prompt,small,large,{counts}"), |query, small| format!("\"{query}\",{small},1.0,100,10,100,10"));
    let variants = [
        format!("\u{feff}{}", site.read("log.jsonl").replace('\n', "\r\n\r\n")),
        format!("\u{feff}{}", long.replace('\n', "\r\n")),
        long.replace(',', ";").replace('\n', "\n;;;;\n"),
        long.replace(',', "\t").replace("true", "TRUE").replace("false", "no"),
        long.replace("query,model,correct,input_tokens", "Query, MODEL ,Correct,Input Tokens").replace("true", "yes"),
        wide,
        serde_json::to_string_pretty(&two_kinds()).unwrap(),
        site.read("log.jsonl").replace(":100,", r#":"100","cached_tokens":NaN,"latency_ms":"nan","#),
    ];
    let utf16: Vec<u8> = format!("\u{feff}{long}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        assert!(
            profile_of(&site, &variant).await == site.bytes("main.profile"),
            "{:.200}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[tokio::test]
async fn what_is_ambiguous_gets_a_message_and_missing_counts_a_warning() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let profile = "profile --pool pool.toml --encoder static:encoder --outcomes log.csv --out out.profile";
    let cases = [
        ("query,model,correct\nHello, you,small,1", "line 2: the row has 4 cells"),
        ("query,model,correct\nHello,small,maybe", "maybe"),
        ("query,model,correct\n\"Hello,small,1\nBye,small,1", "never closes"),
        ("query,model,correct,Correct\nHello,small,1,0", "two columns"),
        ("text,model,correct\nHello,small,1", "column named query"),
        ("query,model,correct,input_tokens\nHello,small,1,many", "`input_tokens`: a token count"),
        (
            "query,model,correct,input_tokens\nHello,small,1,96.000",
            "line 2: `input_tokens`: 96.000 may mean 96 or 96000",
        ),
        ("query;model;correct;latency_ms\nHello;small;1;1.500", "line 2: `latency_ms`: 1.500 may mean 1.5 or 1500"),
        (r#"{"query": "Hi", "outcomes": [{"model": "small", "cache_write_tokens": "96,000"}]}"#, "96,000 may mean"),
        ("query,model,correct,latency_ms\nHello,small,1,slow", "line 2: `latency_ms`: a latency is a number"),
        (r#"{"query": "Hi", "outcomes": [{"model": "small", "latency_ms": -1}]}"#, "a latency is from 0"),
        (r#"{"query": "Hi", "outcomes": [{"model": "small", "helper_cost_usd": -1}]}"#, "a cost is 0 or more"),
        (r#"{"query": "Hi", "outcomes": [{"model": "small", "tool_uses": "two"}]}"#, "`outcomes[0].tool_uses`"),
        (r#"{"query": "Hi", "tools": ["search"]}"#, "each of `tools` must be an object"),
        (r#"{"query": "Hi", "tests": 3}"#, "`tests`: tests are a program"),
        (r#"{"query": "Hi", "outcomes": [{"model": 7}]}"#, "`outcomes[0].model`: invalid type"),
        ("[\n{\"query\": \"} \\\" ]\"},\n3]", "line 3: each item of the list must be an object"),
        (r#"[{"query": "Hi"}"#, "cut short"),
    ];
    for (content, cause) in cases {
        site.write("log.csv", content);
        assert_has(&site.fails(profile).await, cause);
    }
    site.write("log.csv", "query,small,large\nHello,0,1");
    let output = site.command(profile).output().await.unwrap();
    assert!(output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), "token counts of 2 outcomes are estimated");
}

#[tokio::test]
async fn samples_of_lm_evaluation_harness_are_read() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let samples =
        |model, task| format!("'{model}={}'", repository(&format!("tests/fixtures/samples_{task}_2026.jsonl")));
    let logs = [samples("small", "sums"), samples("large", "sums"), samples("small", "choices")].join(" ");
    let shown = site.profile(&format!("--outcomes {logs} --out out.profile")).await;
    assert_eq!(shown["queries"], 8);
    let evaluation = site
        .json(&format!(
            "eval --profile out.profile --outcomes {} {}",
            samples("small", "sums"),
            samples("large", "sums")
        ))
        .await;
    assert_eq!((&evaluation["queries"], &evaluation["baselines"]["pairs"][0]["accuracy"]), (&json!(4), &json!(0.25)));
    // A sample's query is its question, so a line with that question adds no query.
    site.write("own.jsonl", lines([json!({"query": "What is 2 plus 3?", "outcomes": [outcome("large", true)]})]));
    assert_eq!(site.profile(&format!("--outcomes {logs} own.jsonl --out out.profile")).await["queries"], 8);
}

#[tokio::test]
async fn of_several_filters_the_one_that_finds_the_answers_is_used_and_named() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let sample = |(filter, score): (&str, u8)| {
        json!({"doc_id": 0, "doc": {"question": "Why?"}, "arguments": [["Why?"]], "resps": [["So."]],
            "filtered_resps": ["So."], "filter": filter, "exact_match": score})
    };
    site.write("samples.jsonl", lines([("strict-match", 0), ("flexible-extract", 1)].map(sample)));
    let eval = "eval --profile main.profile --outcomes small=samples.jsonl large=samples.jsonl --json";
    let output = site.command(eval).output().await.unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["points"][0]["accuracy"], 1.0);
    assert_has(&String::from_utf8_lossy(&output.stderr), "strict-match 0%), flexible-extract is used");
}

#[tokio::test]
async fn requests_are_read_from_batch_files_and_other_programs_logs() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    let asking = |text: &str| json!([{"role": "user", "content": text}]);
    let tools = json!([{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]);
    let requests = [
        json!({"custom_id": "a", "url": "/v1/chat/completions", "body": {"model": "m", "messages": asking("NaN")}}),
        json!({"custom_id": "b", "url": "/v1/embeddings", "body": {"model": "m", "input": "Not a query"}}),
        json!({"custom_id": "c", "url": "/v1/responses", "body": {"model": "m", "input": "Responses"}}),
        json!({"params": {"model": "m", "max_tokens": 9, "system": "Be brief.", "messages": asking("Messages")}}),
        json!({"call_type": "acompletion", "messages": asking("Payload"), "model_parameters": {"tools": tools}}),
        json!({"messages": "{}", "proxy_server_request": json!({"messages": asking("Spend log")}).to_string()}),
    ];
    let with_reference = requests.map(|mut request| {
        request["reference"] = json!("Hello");
        request
    });
    site.write("requests.json", json!(with_reference).to_string());
    site.run("collect --pool pool.toml --queries requests.json --out out.jsonl --concurrency 1").await;
    let sent: Vec<Value> = upstream.requests().into_iter().filter(|request| request["model"] == "small").collect();
    assert_eq!(
        sent.iter().map(last_text).collect::<Vec<_>>(),
        ["NaN", "Responses", "Messages", "Payload", "Spend log"]
    );
    assert_eq!((&sent[2]["messages"][0]["content"], &sent[3]["tools"]), (&json!("Be brief."), &tools));
}

#[tokio::test]
async fn an_export_gives_its_conversations_however_it_was_saved() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    let row = json!({"traceId": "t", "type": "GENERATION", "input": [{"role": "user", "content": "Hi"}]});
    let table = "traceId,type,name,input\nt,SPAN,query,\nt,GENERATION,g,\"[{\"\"role\"\":\"\"user\"\",\"\"content\"\":\"\"Hi\"\"}]\"\n";
    let forms = [format!("{row}\n{{\"traceId\": \"cut\n"), format!("{:#}", json!({"data": [row]})), table.into()];
    for (at, form) in forms.iter().enumerate() {
        site.write("export", form);
        site.run(&format!("collect --pool pool.toml --queries export --out {at}.jsonl --grader consensus")).await;
    }
    assert_eq!(Vec::from_iter(upstream.requests().iter().map(last_text)), ["Hi"; 6]);
}
