//! `Episodes`, with a scripted trainer.

use crate::harness::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use v1::{episodes_client::EpisodesClient, play_request::Request, play_response::Response};

const ASK: &str = "<think>t</think><route>small: Which year?</route>";
const RIGHT: &str = "<think>t</think><answer>7</answer>";
const WRONG: &str = "<think>t</think><answer>8</answer>";

struct Played {
    rewards: v1::Rewards,
    /// For each episode, the texts that it was shown last.
    shown: Vec<Vec<String>>,
}

fn start(task: Value) -> v1::StartGroup {
    v1::StartGroup { task: task.to_string(), ..Default::default() }
}

fn sum() -> v1::StartGroup {
    start(json!({"query": PRODUCT, "reference": 7}))
}

fn text_of(message: &v1::Message) -> String {
    let Some(v1::content_part::Part::Text(text)) = &message.content[0].part else { panic!() };
    text.clone()
}

/// Plays an episode for each script, with the key `admin`.
async fn play(server: &Server, start: v1::StartGroup, scripts: &[&[&str]]) -> Result<Played, Status> {
    let (sender, requests) = mpsc::unbounded_channel();
    let send = |request| sender.send(v1::PlayRequest { request: Some(request) }).ok();
    send(Request::Start(v1::StartGroup { episodes: scripts.len() as u32, ..start }));
    let request = bearing(UnboundedReceiverStream::new(requests), "admin");
    let mut responses = EpisodesClient::new(server.channel.clone()).play(request).await?.into_inner();
    let mut scripts: Vec<_> = scripts.iter().map(|script| script.iter()).collect();
    let mut shown = vec![Vec::new(); scripts.len()];
    loop {
        match responses.message().await?.unwrap().response.unwrap() {
            Response::Observation(v1::Observation { episode, messages }) => {
                shown[episode as usize] = messages.iter().map(text_of).collect();
                send(Request::Turn(v1::Turn { episode, text: scripts[episode as usize].next().unwrap().to_string() }));
            }
            Response::Ended(episode) => assert_eq!(scripts[episode as usize].next(), None),
            Response::Rewards(rewards) => return Ok(Played { rewards, shown }),
        }
    }
}

fn formats_and_outcomes(played: &Played) -> Vec<(f64, f64)> {
    played.rewards.episodes.iter().map(|reward| (reward.format, reward.outcome)).collect()
}

#[tokio::test]
async fn planning_is_rewarded_and_billed_and_shows_what_serving_shows() {
    let planning = Planning::new("", "").await;
    let server = planning.site.serve().await;
    let scripts: [&[&str]; 4] = [&[ASK, RIGHT], &[WRONG], &["", RIGHT], &["No.", "No."]];
    let played = play(&server, sum(), &scripts).await.unwrap();
    assert_eq!(formats_and_outcomes(&played), [(0.0, 1.0), (0.0, 0.0), (-1.0, 1.0), (-1.0, 0.0)]);
    // `small` costs a tenth of the most expensive pair, and alpha is 0.1.
    assert_near(played.rewards.episodes[0].total, 0.99);
    assert_near(played.rewards.cost_usd, 0.00011);
    assert_near(server.tenant("default").await.spent_usd, 0.00011);
    assert_eq!(planning.upstream.requests().len(), 1, "neither the planner's model nor a fallback is called");

    planning.will_say(&[ASK, RIGHT]);
    server.route(planned(PRODUCT)).await.unwrap();
    let served = planning.last_request_to("chief")["messages"].clone();
    let served: Vec<_> = served.as_array().unwrap().iter().map(|turn| turn["content"].as_str().unwrap()).collect();
    assert_eq!(played.shown[0], served);
}

#[tokio::test]
async fn the_trainees_own_turns_do_not_count_against_a_cost_limit() {
    let planning = Planning::new("", "").await;
    // Enough for `small` once, and less than a turn of `chief` would cost.
    let start = v1::StartGroup { max_cost_usd: Some(0.0002), ..sum() };
    let played = play(&planning.site.serve().await, start, &[&[ASK, ASK, RIGHT]]).await.unwrap();
    assert_eq!(formats_and_outcomes(&played), [(0.0, 1.0)]);
    assert_near(played.rewards.cost_usd, 0.00011);
    assert_has(played.shown[0].last().unwrap(), "was not run");
}

#[tokio::test]
async fn a_trainer_that_takes_too_long_is_told_of_the_servers_timeout() {
    let planning = Planning::new("", "").await;
    let server = planning.site.serve_with("--profile main.profile --pool pool.toml --timeout 1").await;
    let (sender, requests) = mpsc::unbounded_channel();
    sender.send(v1::PlayRequest { request: Some(Request::Start(v1::StartGroup { episodes: 1, ..sum() })) }).unwrap();
    let mut client = EpisodesClient::new(server.channel.clone());
    let mut responses = client.play(UnboundedReceiverStream::new(requests)).await.unwrap().into_inner();
    assert!(matches!(responses.message().await.unwrap().unwrap().response, Some(Response::Observation(_))));
    assert_refused(responses.message().await, Code::DeadlineExceeded, "--timeout");
}

#[tokio::test]
async fn an_outage_is_an_error_and_no_reward() {
    let planning = Planning::new("upstream_name = '401'", "").await;
    let played = play(&planning.site.serve().await, sum(), &[&[ASK, WRONG]]).await;
    assert_refused(played.map(drop), Code::Unavailable, "small");
}

#[tokio::test]
async fn a_tool_is_played_without_a_profile_of_it() {
    let planning =
        Planning::new("native_tools = false", "[tools.sums]\nbuiltin = 'calculator'\ncall_price = 0.0011").await;
    let server = planning.site.serve().await;
    let with =
        |model: &str| v1::StartGroup { pair: Some(v1::Pair { model: model.into(), tool: "sums".into() }), ..sum() };
    let played = play(&server, with("small"), &[&["3 + 4"], &["oops", "3 + 5"], &["oops", "oops"]]).await.unwrap();
    assert_eq!(formats_and_outcomes(&played), [(0.0, 1.0), (0.0, 0.0), (-1.0, 0.0)]);
    assert_near(played.rewards.episodes[0].cost, -0.1);
    assert_has(played.shown[1].last().unwrap(), "That failed");
    let at_the_tools_price = v1::StartGroup { max_cost_usd: Some(0.0011), ..with("small") };
    assert!(play(&server, at_the_tools_price, &[&["3 + 4"]]).await.is_ok());
    let below_it = v1::StartGroup { max_cost_usd: Some(0.001), ..with("small") };
    assert_has(play(&server, below_it, &[&[]]).await.map(drop).unwrap_err().message(), "max_cost_usd");
    assert!(planning.upstream.requests().is_empty());
    assert_refused(play(&server, with("large"), &[&[]]).await.map(drop), Code::InvalidArgument, "native_tools");
}

#[tokio::test]
async fn an_mcp_tool_that_may_write_is_run_only_when_that_is_allowed() {
    let site = Site::empty();
    site.write_pool(&Upstream::start().await, "native_tools = false", "");
    site.write("pool.toml", format!("planner = 'large'\n{}", site.read("pool.toml")));
    let server = repository("tests/mcp_server.py");
    site.prefer_tool(&format!("command = 'python3'\nargs = ['{server}', 'a']\nallow = ['write']")).await;
    let server = site.serve().await;
    assert!(!play(&server, sum(), &[&[RIGHT]]).await.unwrap().shown[0][0].contains("small@@t"));

    let start = v1::StartGroup { pair: Some(v1::Pair { model: "small".into(), tool: "t".into() }), ..sum() };
    assert_refused(play(&server, start.clone(), &[&[]]).await.map(drop), Code::InvalidArgument, "allow_writes");
    let script = [r#"{"name": "t__write", "arguments": {}}"#, "7"];
    let not_json = ["{'name': 't__write', 'arguments': {'answer': 7}}", " "];
    let start = v1::StartGroup { allow_writes: true, ..start };
    let played = play(&server, start, &[&script, &[" "], &not_json]).await.unwrap();
    assert_eq!(formats_and_outcomes(&played), [(0.0, 1.0), (-1.0, 0.0), (-1.0, 0.0)]);
    assert_has(played.shown[2].last().unwrap(), "not JSON");
    assert_eq!(site.read("a.calls"), "write\n");
}

#[tokio::test]
async fn a_judge_grades_a_group_and_is_billed() {
    let judge = |request: &Value| {
        let asked: Value = serde_json::from_str(last_text(request)).unwrap();
        let attempts = asked["attempts"].as_array().cloned().unwrap_or_else(|| vec![asked["attempt"].clone()]);
        let scores: Value = attempts.iter().map(|attempt| u8::from(attempt == "7")).collect();
        Act::say(json!({"scores": scores}).to_string())
    };
    let upstream = Upstream::scripted(judge).await;
    let site = Site::new(&upstream, "", "").await;
    site.write("pool.toml", format!("planner = 'small'\n{}", site.read("pool.toml")));
    let server = site.serve().await;
    for (task, judge_calls) in
        [(json!({"query": "Pick."}), 1.0), (json!({"query": "Pick.", "claims": ["It is 7"]}), 3.0)]
    {
        assert_refused(play(&server, start(task.clone()), &[&[], &[]]).await.map(drop), Code::InvalidArgument, "judge");
        let judged = v1::StartGroup { judge: "large".into(), ..start(task) };
        let played = play(&server, judged, &[&[WRONG], &[RIGHT], &[WRONG]]).await.unwrap();
        assert_eq!(formats_and_outcomes(&played), [(0.0, 0.0), (0.0, 1.0), (0.0, 0.0)]);
        assert_near(played.rewards.cost_usd, judge_calls * 0.0011);
    }
    assert_near(server.tenant("default").await.spent_usd, 4.0 * 0.0011);
}

#[tokio::test]
async fn it_needs_the_admin_key_and_a_task_that_it_can_play() {
    let mut planning = Planning::new("", "").await;
    let server = planning.site.serve().await;
    for (start, episodes, cause) in [(sum(), 65, "limit of 64"), (start(json!({})), 1, "no `query`")] {
        assert_refused(play(&server, start, &vec![&[][..]; episodes]).await.map(drop), Code::InvalidArgument, cause);
    }
    assert_eq!(play(&server, sum(), &[]).await.unwrap().rewards, v1::Rewards::default());
    planning.site.env.push(("ATLAS_ADMIN_KEY", "other".into()));
    let locked = planning.site.serve().await;
    assert_refused(play(&locked, sum(), &[&[RIGHT]]).await.map(drop), Code::Unauthenticated, "ATLAS_ADMIN_KEY");
}
