//! Routing under a long system prompt, the policy's wait, and conversations over a simulated prompt cache.

use crate::{data, harness::*, records};
use atlas_router_core::{Alpha, Prompt, estimate_tokens};
use atlas_router_policy::{Engine, LoggedCalls, Mode, Query};
use atlas_router_pool::hub;
use atlas_router_profiler::{
    Profile,
    log::{Log, LogFile, Row},
};
use rand::{SeedableRng, seq::SliceRandom};
use v1::content_part::Part;

const WORDS: [usize; 4] = [0, 750, 3000, 15_000];
const TURNS: usize = 8;
/// Each query is in this many conversations.
const SHUFFLES: usize = 4;
/// Anthropic's prices for reading and writing its cache, as shares of the price of input.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 1.25;

fn system_prompt(words: usize) -> String {
    "Always check twice. ".repeat(words / 3)
}

pub async fn run() {
    let site = Site::empty();
    let files = format!("--outcomes '{}' --out main.profile", data("tools/train.jsonl"));
    site.run(&format!("profile --pool '{}' --encoder static {files}", data("tools/pool.toml"))).await;
    site.run(&format!("train --profile main.profile {files}")).await;
    let engine = Engine::load(Profile::load(&site.path("main.profile")).unwrap(), None, hub::fetch).unwrap();
    for words in WORDS {
        let rows = rows_under(&system_prompt(words), &site, &engine.profile);
        for mode in [Mode::Fast, Mode::Auto, Mode::Policy] {
            let [accuracy, calls, rounds] = replay(&engine, &rows, mode).await;
            let accuracy = 100.0 * accuracy;
            println!("{words} words, {}: accuracy {accuracy:.1}, {calls:.2} calls in {rounds:.2} rounds", mode.label());
        }
    }
    let rows = rows_under("", &site, &engine.profile);
    for words in WORDS {
        conversations(&site, &engine.profile, &rows, words).await;
    }
}

/// The test log as if each query had come under `system`, and its outcomes had been the same.
fn rows_under(system: &str, site: &Site, profile: &Profile) -> Vec<Row> {
    let mut log = records("tools/test.jsonl");
    for record in log.iter_mut().filter(|_| !system.is_empty()) {
        let query = record["query"].take();
        record["messages"] = json!([{"role": "system", "content": system}, {"role": "user", "content": query}]);
        for outcome in record["outcomes"].as_array_mut().unwrap() {
            outcome["input_tokens"] = (outcome["input_tokens"].as_u64().unwrap() + estimate_tokens(system)).into();
        }
    }
    site.write("test.jsonl", lines(log));
    let sources = [LogFile::from(site.path("test.jsonl").as_path())];
    Log { sources: &sources, pairs: &profile.pair_names(), skip_unknown: false, examples: None }.rows(100_000).unwrap()
}

/// Means of accuracy, calls and rounds of calls.
async fn replay(engine: &Engine, rows: &[Row], mode: Mode) -> [f64; 3] {
    let mut sums = [0.0; 3];
    for row in rows {
        let prompt = Prompt::from_query(row.view.text.as_str());
        let classification = engine.classify(&row.view).unwrap();
        let query = Query::new(&prompt, &classification, row.needs, Alpha::DEFAULT, mode);
        let decision = engine.decide(&query, |_| true).unwrap();
        let calls = LoggedCalls::new(row, &engine.profile.pairs);
        let (transcript, chosen) = engine.answer(&query, &decision, &calls).await.unwrap();
        sums[0] += chosen.map_or(0.0, |chosen| calls.correctness(transcript.exchanges[chosen.exchange].pair()));
        sums[1] += transcript.exchanges.len() as f64;
        sums[2] += transcript.rounds as f64;
    }
    sums.map(|sum| sum / rows.len() as f64)
}

async fn conversations(site: &Site, profile: &Profile, rows: &[Row], words: usize) {
    let mut pool: String = "[tools.code]\n".into();
    for offer in profile.pairs.iter().filter(|offer| offer.pair.tool.is_none()) {
        let (name, input, output) = (&offer.pair.model, offer.prices.input, offer.prices.output);
        pool += &format!("[models.'{name}']\ninput_price = {input}\noutput_price = {output}\n");
        pool += &format!("cached_input_price = {}\ncache_write_price = {}\n", CACHE_READ * input, CACHE_WRITE * input);
    }
    site.write("cached.toml", pool);
    let aware = site.serve_with("--profile main.profile --pool cached.toml").await;
    let unaware = site.serve_with("--profile main.profile").await;
    let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(0);
    let mut order: Vec<&Row> = rows.iter().collect();
    let mut sums = [0.0; 3];
    let mut turns = 0;
    for _ in 0..SHUFFLES {
        order.shuffle(&mut rng);
        for questions in order.chunks_exact(TURNS) {
            let conversation = Conversation { profile, questions, system: system_prompt(words), session: turns };
            let priced = conversation.choices(&aware).await;
            sums[0] += conversation.utility(&priced);
            sums[1] += conversation.utility(&[priced[0]; TURNS]);
            sums[2] += conversation.utility(&conversation.choices(&unaware).await);
            turns += TURNS;
        }
    }
    let [priced, fixed, ignored] = sums.map(|sum| sum / turns as f64);
    println!("{words} words: utility {priced:.4}; never switching {fixed:.4}; ignoring the cache {ignored:.4}");
}

struct Conversation<'a> {
    profile: &'a Profile,
    questions: &'a [&'a Row],
    system: String,
    session: usize,
}

impl Conversation<'_> {
    const REPLY: &'static str = "Here is the working, and then the answer. ";
    /// Makes a reply of about a hundred tokens.
    const REPEATS: usize = 10;

    /// For each turn, the position of the pair that `server` decides on.
    async fn choices(&self, server: &Server) -> Vec<usize> {
        let turn = |role: &str, text: &str| v1::Message {
            role: role.into(),
            content: vec![v1::ContentPart { part: Some(Part::Text(text.into())) }],
            ..Default::default()
        };
        let mut request = v1::RouteRequest { session: self.session.to_string(), ..Default::default() };
        request.messages.push(turn("system", &self.system));
        let mut choices = Vec::new();
        for question in self.questions {
            request.messages.push(turn("user", &question.view.text));
            let pair = server.decide(request.clone()).await.unwrap().pair.unwrap();
            let pair = atlas_router_core::Pair::new(&pair.model, Some(&*pair.tool).filter(|tool| !tool.is_empty()));
            choices.push(self.profile.pairs.iter().position(|offer| offer.pair == pair).unwrap());
            request.messages.push(turn("assistant", &Self::REPLY.repeat(Self::REPEATS)));
        }
        choices
    }

    /// Summed over the turns, from the logged outcomes and a cache of its own for each pair.
    fn utility(&self, choices: &[usize]) -> f64 {
        let mut context = estimate_tokens(&self.system) as f64;
        let mut cached = vec![0.0; self.profile.pairs.len()];
        let mut utility = 0.0;
        for (question, &pair) in self.questions.iter().zip(choices) {
            let (prices, outcome) = (self.profile.pairs[pair].prices, question.outcome(pair).unwrap());
            let prompt = context + question.needs.tokens as f64;
            let input =
                CACHE_READ * cached[pair] + CACHE_WRITE * (prompt - cached[pair]) - question.needs.tokens as f64;
            let cost = prices.cost(outcome.usage) + prices.cost_of(input, 0.0, 0.0);
            utility += Alpha::DEFAULT.utility(outcome.correct, cost / self.profile.scale().with_context(context));
            cached[pair] = prompt;
            context = prompt + (Self::REPEATS as u64 * estimate_tokens(Self::REPLY)) as f64;
        }
        utility
    }
}
