//! The token counts of a reply. One in an odd form spoils only itself, and never the answer.

use crate::{
    cache::CacheCounts,
    fields::{items, type_of},
    setting::is_true,
};
use atlas_router_core::{Json, ReportedUsage};

/// No count is written with more characters than this.
const MAX_COUNT_BYTES: usize = 32;
/// xAI's unit of cost.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// The names of the input, the output and the details of each, in OpenAI's two dialects.
pub(crate) const CHAT_NAMES: [&str; 4] =
    ["prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details"];
pub(crate) const RESPONSES_NAMES: [&str; 4] =
    ["input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details"];

pub(crate) fn read_usage(usage: &Json, names: [&str; 4]) -> ReportedUsage {
    let [input, output, input_details, output_details] = usage.pick(names);
    // The second is where SGLang puts its count.
    let [total, outer_reasoning] = usage.pick(["total_tokens", "reasoning_tokens"]);
    let [cached, written] =
        input_details.map(|details| details.pick(["cached_tokens", "cache_write_tokens"])).unwrap_or_default();
    let reasoning = output_details.and_then(|details| details.field("reasoning_tokens")).or(outer_reasoning);
    let is_malformed = !usage.is_object() || [&input, &output, &cached, &written].into_iter().any(is_odd);

    let [input, output, total, reasoning] = [input, output, total, reasoning].map(|json| count(&json?));
    let cache = CacheCounts::of(usage, count);
    // xAI and Gemini count reasoning beside the output and not within it, which only the total shows.
    let listed = input.zip(output).map(|(input, output)| input.saturating_add(output));
    let unlisted = total.zip(listed).map_or(0, |(total, listed)| total.saturating_sub(listed));
    // Some gateways do that with the tokens of the cache.
    let is_cache = [cache.read.saturating_add(cache.written), cache.written].contains(&unlisted);
    let (unlisted_input, unlisted_output) =
        if is_cache && reasoning != Some(unlisted) { (unlisted, 0) } else { (0, unlisted) };
    ReportedUsage {
        input_tokens: input.map(|input| with_cache(input + unlisted_input, cache)),
        output_tokens: output.map(|output| output + unlisted_output),
        cached_tokens: cache.read,
        cache_write_tokens: cache.written,
        hour_cache_write_tokens: cache.written_for_an_hour,
        reasoning_tokens: reasoning.unwrap_or(0).max(unlisted_output),
        cost_usd: read_cost(usage),
        is_malformed,
    }
}

/// An input that is smaller than its cached part has left that out, as older LiteLLM does with what was written.
fn with_cache(input: u64, CacheCounts { read, written, .. }: CacheCounts) -> u64 {
    if input < read {
        input.saturating_add(read).saturating_add(written)
    } else if input - read < written {
        input.saturating_add(written)
    } else {
        input
    }
}

/// Anthropic's counts leave out the calls by which it has summarised the conversation.
pub(crate) fn read_anthropic_usage(usage: &Json) -> ReportedUsage {
    let mut total = read_anthropic_counts(usage);
    for compaction in items(usage.field("iterations")).filter(|iteration| type_of(iteration) == "compaction") {
        let more = read_anthropic_counts(&compaction);
        total.input_tokens = total.input_tokens.map(|tokens| tokens.saturating_add(more.input_tokens.unwrap_or(0)));
        total.output_tokens = total.output_tokens.map(|tokens| tokens.saturating_add(more.output_tokens.unwrap_or(0)));
        total.cached_tokens = total.cached_tokens.saturating_add(more.cached_tokens);
        total.cache_write_tokens = total.cache_write_tokens.saturating_add(more.cache_write_tokens);
        if let Some(tokens) = more.hour_cache_write_tokens {
            total.hour_cache_write_tokens = Some(tokens.saturating_add(total.hour_cache_write_tokens.unwrap_or(0)));
        }
        // Like reasoning, a summary is outside the caller's limit on output.
        total.reasoning_tokens = total.reasoning_tokens.saturating_add(more.output_tokens.unwrap_or(0));
    }
    total
}

/// Its input leaves out what was read from its cache or written to it.
fn read_anthropic_counts(usage: &Json) -> ReportedUsage {
    let counts =
        usage.pick(["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]);
    let is_malformed = !usage.is_object() || counts.iter().any(is_odd);
    let [uncached, output_tokens, ..] = counts.map(|json| count(&json?));
    let cache = CacheCounts::of(usage, count);
    let detail = |group, name| usage.field(group).and_then(|details| count(&details.field(name)?)).unwrap_or(0);
    ReportedUsage {
        input_tokens: uncached.map(|tokens| tokens.saturating_add(cache.read).saturating_add(cache.written)),
        output_tokens,
        cached_tokens: cache.read,
        cache_write_tokens: cache.written,
        hour_cache_write_tokens: cache.written_for_an_hour,
        reasoning_tokens: detail("output_tokens_details", "thinking_tokens"),
        cost_usd: read_cost(usage),
        is_malformed,
    }
}

/// As OpenRouter, Perplexity or xAI give it. Gateways that do not know a price say 0.
fn read_cost(usage: &Json) -> Option<f64> {
    let [cost, ticks, is_byok, details] = usage.pick(["cost", "cost_in_usd_ticks", "is_byok", "cost_details"]);
    let in_dollars = cost.and_then(|cost| cost.field("total_cost").unwrap_or(cost).scalar());
    let mut dollars = in_dollars.or_else(|| Some(ticks?.scalar::<f64>()? / TICKS_PER_DOLLAR))?;
    // With the user's own key, OpenRouter's figure is only its fee.
    if is_true(is_byok) {
        dollars += details?.field("upstream_inference_cost")?.scalar::<f64>()?;
    }
    (dollars > 0.0).then_some(dollars)
}

fn is_odd(count: &Option<Json>) -> bool {
    count.as_ref().is_some_and(|count| whole_number(count).is_none())
}

/// Even a count in quotes is a better guess than one from the length of the text.
fn count(json: &Json) -> Option<u64> {
    whole_number(json).or_else(|| json.text()?.to_str().trim().parse().ok())
}

/// 12 or 12.0.
fn whole_number(json: &Json) -> Option<u64> {
    if json.as_str().len() > MAX_COUNT_BYTES {
        return None;
    }
    let number: f64 = json.scalar()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(usage: Value) -> ReportedUsage {
        read_usage(&Json::of(&usage), CHAT_NAMES)
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        for completion in [1000, 400] {
            let usage = read(json!({"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": 1010,
                "completion_tokens_details": {"reasoning_tokens": 600}}));
            assert_eq!(usage.output_tokens, Some(1000));
        }
        let only_in_total = read(json!({"prompt_tokens": 10, "completion_tokens": 400, "total_tokens": 1010}));
        assert_eq!((only_in_total.output_tokens, only_in_total.reasoning_tokens), (Some(1000), 600));
    }

    #[test]
    fn anthropics_cache_and_compaction_are_added_to_its_counts() {
        let step = |kind| json!({"type": kind, "input_tokens": 5000, "output_tokens": 300});
        let usage = read_anthropic_usage(&Json::of(&json!({"input_tokens": 10, "cache_read_input_tokens": 90,
            "output_tokens": 7, "iterations": [step("compaction"), step("message")]})));
        assert_eq!((usage.input_tokens, usage.cached_tokens, usage.output_tokens), (Some(5100), 90, Some(307)));
    }

    #[test]
    fn a_write_to_the_cache_is_counted_once_in_every_gateways_form() {
        let lifetimes = json!({"ephemeral_5m_input_tokens": 3000, "ephemeral_1h_input_tokens": 4000});
        let details = |details: Value| json!({"prompt_tokens_details": details});
        for (mut usage, for_an_hour) in [
            (details(json!({"cached_tokens": 2000, "cache_write_tokens": 7000})), None),
            (details(json!({"cached_tokens": 2000, "cache_creation_tokens": 7000})), None),
            (details(json!({"cached_tokens": 2000, "cached_creation_tokens": 7000})), None),
            (details(json!({"cached_read_tokens": 2000, "cached_write_tokens": 7000})), None),
            (details(json!({"cached_tokens": 2000, "cache_creation_token_details": lifetimes})), Some(4000)),
            (json!({"cacheReadInputTokens": 2000, "cacheWriteInputTokens": 7000}), None),
            (json!({"prompt_cache_hit_tokens": 2000, "prompt_cache_miss_tokens": 8000, "caching_tokens": 7000}), None),
            (
                json!({"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 7000, "cache_creation": lifetimes}),
                Some(4000),
            ),
        ] {
            // The prompt's count may leave out the writes or the reads too, and so may the total.
            for (input, total) in [(10_000, 10_100), (3000, 3100), (3000, 10_100), (1000, 1100), (1000, 10_100)] {
                usage["prompt_tokens"] = input.into();
                usage["completion_tokens"] = 100.into();
                usage["total_tokens"] = total.into();
                let read = read(usage.clone());
                assert_eq!((read.input_tokens, read.output_tokens), (Some(10_000), Some(100)), "{usage}");
                let cache = (read.cached_tokens, read.cache_write_tokens, read.hour_cache_write_tokens);
                assert_eq!(cache, (2000, 7000, for_an_hour), "{usage}");
            }
        }
    }

    #[test]
    fn dollars_are_read_in_each_providers_form() {
        for (usage, dollars) in [
            (json!({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}), Some(0.5)),
            (json!({"cost": 0.5, "is_byok": true, "cost_details": {"upstream_inference_cost": 10}}), Some(10.5)),
            (json!({"cost": {"total_cost": 2}}), Some(2.0)),
            (json!({"cost_in_usd_ticks": 25_000_000_000_u64}), Some(2.5)),
            (json!({"cost": 0}), None),
            (json!({"cost": -1}), None),
            (json!({"cost": "free"}), None),
        ] {
            assert_eq!(read(usage).cost_usd, dollars);
        }
    }

    #[test]
    fn an_odd_count_is_marked_and_leaves_the_other_alone() {
        for (written, count, is_malformed) in [
            (json!(12.0), Some(12), false),
            (json!("12"), Some(12), true),
            (json!(-1), None, true),
            (json!(1.5), None, true),
            (json!({"text": 12}), None, true),
            (json!(null), None, false),
        ] {
            let usage = read(json!({"prompt_tokens": 9, "completion_tokens": written}));
            assert_eq!((usage.input_tokens, usage.output_tokens, usage.is_malformed), (Some(9), count, is_malformed));
        }
    }
}
