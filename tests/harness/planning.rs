//! A pool with a planner that says what a script says.

use super::{Act, Site, Upstream, Value, last_text, lines, query, two_kinds, v1};
use std::sync::{Arc, Mutex};

pub struct Planning {
    pub site: Site,
    pub upstream: Upstream,
    script: Arc<Mutex<Vec<Act>>>,
}

impl Planning {
    /// `small` and `large` repeat what they are asked. The planner, `chief`, costs twice as much as `small`.
    pub async fn new(small: &str, large: &str) -> Self {
        let script: Arc<Mutex<Vec<Act>>> = Arc::default();
        let turns = script.clone();
        let upstream = Upstream::scripted(move |request| match request["model"].as_str().unwrap() {
            "chief" => turns.lock().unwrap().remove(0),
            model @ ("small" | "large") => Act::say(format!("{model} heard {}", last_text(request))),
            fault => Act::named(fault),
        })
        .await;
        let site = Site::empty();
        site.write_pool(&upstream, small, large);
        site.write("log.jsonl", lines(two_kinds()));
        site.profile("--outcomes log.jsonl --out main.profile --clusters 2 --nearest 1").await;
        let chief = format!("[models.chief]\ninput_price = 2\noutput_price = 2\nbase_url = '{}'\n", upstream.base_url);
        site.write("pool.toml", format!("planner = 'chief'\n{chief}{}", site.read("pool.toml")));
        Self { site, upstream, script }
    }

    pub fn will_say(&self, turns: &[&str]) {
        self.will_do(turns.iter().map(|turn| Act::say(*turn)).collect());
    }

    pub fn will_do(&self, acts: Vec<Act>) {
        *self.script.lock().unwrap() = acts;
    }

    pub fn last_request_to(&self, model: &str) -> Value {
        self.upstream.requests().into_iter().rfind(|request| request["model"] == model).unwrap()
    }
}

pub fn planned(text: &str) -> v1::RouteRequest {
    v1::RouteRequest { mode: v1::Mode::Planner.into(), ..query(text) }
}
