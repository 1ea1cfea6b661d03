//! The token counts of a reply. One in an odd form spoils only itself, and never the answer.

use atlas_router_core::{Json, ReportedUsage};

/// No count is written with more characters than this.
const MAX_COUNT_BYTES: usize = 32;

pub(crate) fn read_usage(usage: &Json) -> ReportedUsage {
    let [input, output, total, input_details, output_details] = usage.pick([
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "prompt_tokens_details",
        "completion_tokens_details",
    ]);
    let [cached, written] =
        input_details.map(|details| details.pick(["cached_tokens", "cache_write_tokens"])).unwrap_or_default();
    let reasoning = output_details.and_then(|details| details.field("reasoning_tokens"));
    let is_odd = |count: &Option<Json>| count.as_ref().is_some_and(|count| whole_number(count).is_none());
    let is_malformed = !usage.is_object() || [&input, &output, &cached, &written].into_iter().any(is_odd);

    let [input, output, total, cached, reasoning] = [input, output, total, cached, reasoning].map(|json| count(&json?));
    let mut output_tokens = output;
    // xAI counts reasoning beside the completion and not within it, which only the total shows.
    if let (Some(input), Some(output), Some(reasoning)) = (input, output, reasoning)
        && total == Some(input.saturating_add(output).saturating_add(reasoning))
    {
        output_tokens = Some(output.saturating_add(reasoning));
    }
    ReportedUsage {
        input_tokens: input,
        output_tokens,
        cached_tokens: cached.unwrap_or(0),
        cache_write_tokens: written.and_then(|written| count(&written)).unwrap_or(0),
        has_reasoning: reasoning.is_some_and(|tokens| tokens > 0),
        is_malformed,
    }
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
        read_usage(&Json::of(&usage))
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        for completion in [1000, 400] {
            let usage = read(json!({"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": 1010,
                "completion_tokens_details": {"reasoning_tokens": 600}}));
            assert_eq!(usage.output_tokens, Some(1000));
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
