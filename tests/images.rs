//! Images in routing, and the tools `ocr` and `look`.

use crate::harness::*;
use atlas_router_core::image;
use std::fs;
use v1::content_part::Part;

const QUESTION: &str = "What is the total?";

fn receipt() -> Vec<u8> {
    fs::read(repository("examples/tools/receipt.png")).unwrap()
}

fn with_image(text: &str, url: &str) -> v1::RouteRequest {
    let content =
        [Part::ImageUrl(url.into()), Part::Text(text.into())].map(|part| v1::ContentPart { part: Some(part) });
    v1::RouteRequest {
        messages: vec![v1::Message { role: "user".into(), content: content.into(), ..Default::default() }],
        ..Default::default()
    }
}

fn with_receipt(text: &str) -> v1::RouteRequest {
    with_image(text, &image::to_url(&receipt()).unwrap())
}

/// A model that is sent an image says what it sees, and one that is not repeats its message.
async fn upstream() -> Upstream {
    let script = |request: &Value| {
        Act::say(if request.to_string().contains("image_url") { "I see 17.45." } else { last_text(request) })
    };
    Upstream::scripted(script).await
}

#[tokio::test]
async fn the_same_words_with_an_image_are_another_query() {
    let sees_well = |request: &Value| {
        let is_wrong = request["model"] == "small" && request.to_string().contains("image_url");
        Act::say(if is_wrong { "0" } else { "1" })
    };
    let site = Site::empty();
    site.write_pool(&Upstream::scripted(sees_well).await, "vision = true", "vision = true");
    site.write("receipt.png", receipt());
    let rows: String = two_kinds().iter().map(|row| format!("{0},,1\n{0},receipt.png,1\n", row["query"])).collect();
    site.write("queries.csv", format!("query,image,reference\n{rows}"));
    let collect = "collect --pool pool.toml --queries queries.csv --out log.jsonl";
    site.run(collect).await;
    assert_eq!(site.profile("--outcomes log.jsonl --out main.profile --false-alarms 0").await["queries"], 160);
    let server = site.serve().await;
    assert_eq!(model(&server.decide(query(CAPITAL)).await.unwrap().pair), "small");
    assert_eq!(model(&server.decide(with_receipt(CAPITAL)).await.unwrap().pair), "large");

    let outside = repository("examples/tools/receipt.png");
    site.write("large.gif", b"GIF89a\x01\0\x01\0\0\0\0,\0\0\0\0\xff\x7f\xff\x7f\0\x02\0;");
    for (name, cause) in [
        ("none.png", "line 2: `image` none.png"),
        ("large.gif", "25 million pixels"),
        ("pool.toml", "must be a PNG"),
        (&outside, "query file's folder"),
    ] {
        site.write("queries.csv", format!("query,image,reference\nWhat?,{name},1"));
        assert_has(&site.fails(collect).await, cause);
    }
}

#[tokio::test]
async fn look_hands_a_vision_models_reading_to_one_that_cannot_see_and_bills_both() {
    let upstream = upstream().await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "vision = true");
    site.prefer_tool("builtin = 'look'\nmodel = 'large'\ntask = 'chart'").await;
    let server = site.serve().await;
    let response = server.route(with_receipt(QUESTION)).await.unwrap();
    assert_eq!(response.answer, format!("<data source=\"image 1\">\nI see 17.45.\n</data>\n{QUESTION}"));
    assert_has(&upstream.requests()[0].to_string(), "Read this chart");
    let spend = site.json(&server.at("spend --by model")).await;
    assert_near(spend[0]["cost_usd"].as_f64().unwrap(), 0.0011);
    assert_near(spend[1]["cost_usd"].as_f64().unwrap(), 0.00011);
    assert_eq!(server.route(query(QUESTION)).await.unwrap().pair.unwrap().tool, "");

    site.write("receipt.png", receipt());
    site.write("queries.jsonl", lines([json!({"query": QUESTION, "image": "receipt.png", "reference": 17.45})]));
    site.run("collect --pool pool.toml --queries queries.jsonl --out seen.jsonl").await;
    let shown = site.profile("--outcomes seen.jsonl --out seen.profile").await;
    assert_eq!(shown["pairs"][1]["name"], "small + t");
    assert_near(shown["pairs"][1]["cost"].as_f64().unwrap(), response.cost_usd);
}

#[tokio::test]
async fn each_image_has_its_price_in_what_is_expected() {
    let site = Site::empty();
    site.write_pool(&upstream().await, "", "vision = true");
    site.prefer_tool("builtin = 'look'\nmodel = 'large'\ntask = 'chart'\ncall_price = 1").await;
    let mut request = v1::RouteRequest { alpha: Some(0.0), ..with_receipt(QUESTION) };
    request.messages = vec![request.messages[0].clone(); 3];
    let decided = site.serve().await.decide(request).await.unwrap();
    assert_eq!(decided.candidates[0].expected_cost_usd.round(), 3.0);
}

#[tokio::test]
async fn without_tesseract_ocr_is_off_and_says_so() {
    let mut site = Site::empty();
    site.write_pool(&upstream().await, "", "vision = true");
    site.prefer_tool("builtin = 'ocr'").await;
    site.env.push(("PATH", site.path("").display().to_string()));
    let server = site.serve().await;
    assert_eq!(model(&server.route(with_receipt(QUESTION)).await.unwrap().pair), "large");
    eventually("it is logged", async || server.log().contains("Tesseract is not installed")).await;
}

#[tokio::test]
#[ignore = "needs Tesseract"]
async fn ocr_reads_an_inline_receipt_and_fetches_nothing() {
    let site = Site::empty();
    site.write_pool(&upstream().await, "", "vision = true");
    site.prefer_tool("builtin = 'ocr'\nlanguages = ['eng']").await;
    let server = site.serve().await;
    assert_has(&server.route(with_receipt(QUESTION)).await.unwrap().answer, "TOTAL 17.45");
    let photo = image::to_url(&fs::read(repository("tests/fixtures/receipt-on-its-side.jpg")).unwrap()).unwrap();
    assert_has(&server.route(with_image(QUESTION, &photo)).await.unwrap().answer, "TOTAL 17.45");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let response =
        server.route(with_image(QUESTION, &format!("http://{}/a.png", listener.local_addr().unwrap()))).await.unwrap();
    assert_has(&response.steps[0].error, "must be sent inline");
    assert!(model(&response.pair) == "large" && listener.accept().is_err());
}

#[tokio::test]
#[ignore = "needs llama-server and a vision model"]
async fn look_reads_a_picture_through_a_real_vision_model() {
    let port = free_port();
    let mut llama = std::process::Command::new(installed("TEST_CONDA_BIN") + "/llama-server");
    llama.args(["-m", &installed("TEST_VISION_GGUF"), "--mmproj", &installed("TEST_VISION_PROJECTOR")]);
    llama.args(format!("--port {port} --ctx-size 512 --parallel 1 --predict 40 --temp 0 -fa off").split(' '));
    let _llama = Process::spawn(llama.env("MTMD_BACKEND_DEVICE", "BLAS").stderr(std::process::Stdio::null()));
    let url = format!("http://127.0.0.1:{port}/v1");
    let is_up =
        async || http().get(format!("{url}/models")).send().await.is_ok_and(|response| response.status().is_success());
    eventually("it has loaded", is_up).await;

    let site = Site::empty();
    site.write_pool(&upstream().await, "", "");
    let eyes = format!(
        "[models.eyes]\ninput_price = 1\noutput_price = 1\nvision = true\nbase_url = '{url}'\nparams = {{ max_tokens = 40 }}\n"
    );
    site.write("pool.toml", site.read("pool.toml") + &eyes);
    site.prefer_tool("builtin = 'look'\nmodel = 'eyes'\ntask = 'text'").await;
    let response = site.serve().await.route(with_receipt("What is the shop called?")).await.unwrap();
    assert_has(&response.answer.to_lowercase(), "bakery");
}

#[tokio::test]
#[ignore = "needs Tesseract, pdftotext and the starter's models"]
async fn the_example_pool_answers_from_its_documents_and_reads_a_receipt_with_no_key() {
    let site = Site::empty();
    let example = |name: &str| format!("'{}'", repository(&format!("examples/tools/{name}")));
    let pool = example("pool.toml");
    site.run(&format!(
        "collect --pool {pool} --queries {} --out log.jsonl --max-output-tokens 40",
        example("queries.jsonl")
    ))
    .await;
    site.run(&format!("profile --pool {pool} --outcomes log.jsonl --encoder static --out my.profile")).await;
    let route = format!("route --pool {pool} --profile my.profile --max-output-tokens 40");
    let answered = site.json(&format!("{route} 'How long is the warranty on a frame?'")).await;
    assert_has(&answered["answer"].to_string(), "twelve");
    assert_eq!(answered["citations"][0]["url"], "warranty.pdf#page=1");
    assert_has(&site.run(&format!("{route} --image {} '{QUESTION}'", example("receipt.png"))).await, "17.45");
}
