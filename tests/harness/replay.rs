//! A log with whole replies, served live.

use super::{Act, Server, Value, last_text, query, v1};
use std::collections::HashMap;

pub fn outcome_of<'a>(record: &'a Value, model: &Value) -> &'a Value {
    record["outcomes"].as_array().unwrap().iter().find(|outcome| outcome["model"] == *model).unwrap()
}

/// A script that gives each model's logged reply, and bills its logged tokens.
pub fn replaying(log: &[Value]) -> impl Fn(&Value) -> Act + use<> {
    let by_query = |record: &Value| (record["query"].as_str().unwrap().to_owned(), record.clone());
    let records: HashMap<String, Value> = log.iter().map(by_query).collect();
    move |request| {
        let Some(record) = records.get(last_text(request)) else { return Act::say("Hello.") };
        let outcome = outcome_of(record, &request["model"]);
        let [input, output] = ["input_tokens", "output_tokens"].map(|key| outcome[key].as_u64().unwrap());
        Act::billed(outcome["reply"].as_str().unwrap(), input, output)
    }
}

impl Server {
    /// The mean accuracy, by the log's grades, and the mean cost.
    pub async fn route_log(&self, log: &[Value], alpha: f64, mode: v1::Mode) -> (f64, f64) {
        let (mut right, mut cost) = (0.0, 0.0);
        for record in log {
            let text = record["query"].as_str().unwrap();
            let request = v1::RouteRequest { alpha: Some(alpha), mode: mode.into(), ..query(text) };
            let response = self.route(request).await.unwrap();
            right += f64::from(outcome_of(record, &response.pair.unwrap().model.into())["correct"] == true);
            cost += response.cost_usd;
        }
        (right / log.len() as f64, cost / log.len() as f64)
    }
}
