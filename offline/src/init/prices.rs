//! A model's prices: read from LiteLLM's keys, and merged into one table of a pool's.

use super::facts::number;
use atlas_router_core::CACHE_WRITE_MULTIPLE;
use serde_json::Value;
use std::collections::BTreeSet;
use toml::Table;

const INPUT: &str = "input_price";
const OUTPUT: &str = "output_price";
const LONG_CONTEXT: &str = "long_context";
const CACHE_WRITE: &str = "cache_write_price";
const ABOVE: &str = "above";
/// A pool's key for each price, and LiteLLM's, whose prices are for one token.
const KEYS: [(&str, &str); 4] = [
    (INPUT, "input_cost_per_token"),
    (OUTPUT, "output_cost_per_token"),
    ("cached_input_price", "cache_read_input_token_cost"),
    (CACHE_WRITE, "cache_creation_input_token_cost"),
];
/// A pool has one price for all output, so it gets this one where that is higher.
const REASONING_KEY: &str = "output_cost_per_reasoning_token";
/// Prices are rounded to this many parts of a dollar. Otherwise 1e-7 a token would be 0.09999999999999999 a million.
const PARTS_OF_A_DOLLAR: f64 = 1e9;
const TOKENS_PER_PRICE: f64 = 1e6;

pub(super) fn is_price_key(key: &str) -> bool {
    KEYS.iter().any(|(_, litellm_key)| key == *litellm_key) || tier_of(key).is_some() || key == REASONING_KEY
}

/// The prices of the first source that has both input and output, with those that earlier sources give in their place.
/// Later sources may be of another contract, and add nothing.
pub(super) fn first_prices(sources: &[&Value]) -> Table {
    let mut given = serde_json::Map::new();
    for source in sources {
        for (key, price) in source.as_object().into_iter().flatten() {
            if is_price_key(key) && number(price).is_some() && !given.contains_key(key) {
                given.insert(key.clone(), price.clone());
            }
        }
        if !prices_in(source).is_empty() {
            break;
        }
    }
    prices_in(&given.into())
}

/// By a pool's keys. It is empty unless both input and output have a price.
fn prices_in(source: &Value) -> Table {
    let mut usual = listed(source, "");
    if !usual.contains_key(INPUT) || !usual.contains_key(OUTPUT) {
        return Table::new();
    }
    let reasoning = number(&source[REASONING_KEY]).unwrap_or(0.0) * TOKENS_PER_PRICE;
    usual.insert(OUTPUT.into(), most([usual_price(&usual, OUTPUT), reasoning].into_iter()));
    let with_tier = |thousands: u32| {
        let mut tier = Table::from_iter([INPUT, OUTPUT].map(|key| (key.into(), usual[key].clone())));
        let own = listed(source, &format!("_above_{thousands}k_tokens"));
        let has_prices = !own.is_empty();
        tier.extend(own);
        tier.insert(ABOVE.into(), (1000 * i64::from(thousands)).into());
        let mut prices = usual.clone();
        prices.insert(LONG_CONTEXT.into(), tier.into());
        has_prices.then_some(prices)
    };
    let keys = source.as_object().into_iter().flatten().map(|(key, _)| key);
    let starts: BTreeSet<u32> = keys.filter_map(|key| tier_of(key)).collect();
    // A pool has one tier for long prompts, and LiteLLM may have several.
    let tiered: Vec<Table> = starts.into_iter().filter_map(with_tier).collect();
    if tiered.is_empty() { usual } else { highest(&tiered) }
}

/// Where a key's price starts to hold, in thousands of tokens. LiteLLM writes that into the key.
fn tier_of(key: &str) -> Option<u32> {
    let (price, start) = key.strip_suffix("k_tokens")?.split_once("_above_")?;
    start.parse().ok().filter(|_| KEYS.iter().any(|(_, litellm_key)| price == *litellm_key))
}

fn listed(source: &Value, suffix: &str) -> Table {
    let price = |litellm_key| Some(rounded(number(&source[format!("{litellm_key}{suffix}")])? * TOKENS_PER_PRICE));
    KEYS.into_iter().filter_map(|(key, litellm_key)| Some((key.into(), price(litellm_key)?.into()))).collect()
}

fn rounded(price: f64) -> f64 {
    (price * PARTS_OF_A_DOLLAR).round() / PARTS_OF_A_DOLLAR
}

/// Prices by which no call costs less than by any of `tables`. Those that are empty say nothing.
pub(super) fn highest<'a>(tables: impl IntoIterator<Item = &'a Table>) -> Table {
    let tables: Vec<&Table> = tables.into_iter().filter(|table| !table.is_empty()).collect();
    let Some(first) = tables.first() else { return Table::new() };
    if tables.iter().all(|table| table == first) {
        return (*first).clone();
    }
    let tiers = || tables.iter().filter_map(|table| long_context(table));
    let mut usual = Table::new();
    let mut long = Table::new();
    let start = tiers().filter_map(start_of).min();
    for (key, _) in KEYS {
        // Where none names a cache's price, it follows that of input for each, and so for the merged table too.
        let is_named = tables.iter().any(|table| table.contains_key(key));
        if is_named {
            usual.insert(key.into(), most(tables.iter().map(|table| usual_price(table, key))));
        }
        if is_named || tiers().any(|tier| tier.contains_key(key)) {
            // Past the earliest start, a table whose own tier starts later may still charge its usual price.
            let later = tables.iter().filter(|table| long_context(table).and_then(start_of) != start);
            let prices = tables.iter().map(|table| long_price(table, key));
            long.insert(key.into(), most(prices.chain(later.map(|table| usual_price(table, key)))));
        }
    }
    if let Some(start) = start {
        long.insert(ABOVE.into(), start.into());
        usual.insert(LONG_CONTEXT.into(), long.into());
    }
    usual
}

fn most(prices: impl Iterator<Item = f64>) -> toml::Value {
    rounded(prices.fold(0.0, f64::max)).into()
}

fn long_context(table: &Table) -> Option<&Table> {
    table.get(LONG_CONTEXT)?.as_table()
}

fn start_of(tier: &Table) -> Option<i64> {
    tier.get(ABOVE)?.as_integer()
}

/// As a pool reads it: a cache's price that is absent follows from that of input.
fn usual_price(table: &Table, key: &str) -> f64 {
    let price = |key: &str| table.get(key).and_then(toml::Value::as_float);
    let multiple = if key == CACHE_WRITE { CACHE_WRITE_MULTIPLE } else { 1.0 };
    price(key).unwrap_or(multiple * price(INPUT).unwrap_or(0.0))
}

/// As a pool reads it: a cache's price that is absent rises with that of input.
fn long_price(table: &Table, key: &str) -> f64 {
    let Some(tier) = long_context(table) else { return usual_price(table, key) };
    let usual_input = usual_price(table, INPUT);
    if tier.contains_key(key) || !table.contains_key(key) {
        return usual_price(tier, key);
    }
    if usual_input == 0.0 {
        return usual_price(tier, INPUT);
    }
    usual_price(table, key) * usual_price(tier, INPUT) / usual_input
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_pool::PoolSpec;
    use rand::{Rng, SeedableRng};
    use serde_json::json;

    /// What a pool with these prices charges for each kind of token in a prompt of this size.
    fn charged(prices: &Table, tokens: f64) -> [f64; 4] {
        let lines: String = prices.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let pool = PoolSpec::parse(&format!("[models.m]\n{lines}"), "pool.toml".as_ref()).unwrap();
        let tier = pool.models["m"].prices.for_prompt(tokens);
        [tier.input, tier.output, tier.cached_input, tier.of_writing()].map(rounded)
    }

    #[test]
    fn each_merged_price_is_the_highest_that_a_pool_would_charge() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let mut deployment = || {
            let mut source = json!({"input_cost_per_token": 0, "output_cost_per_token": 0});
            for suffix in ["", ["", "_above_100k_tokens", "_above_200k_tokens"][random.gen_range(0..3)]] {
                for (_, key) in KEYS {
                    if random.gen_bool(0.7) {
                        source[format!("{key}{suffix}")] = json!(f64::from(random.gen_range(1..20)) * 1e-6);
                    }
                }
            }
            prices_in(&source)
        };
        for _ in 0..100 {
            let tables = [deployment(), deployment(), deployment()];
            let merged = highest(tables.iter().chain([&Table::new()]));
            let start = long_context(&merged).and_then(start_of).map_or(f64::MAX, |start| start as f64);
            for tokens in [50_000.0, 150_000.0, 250_000.0] {
                let same_tier =
                    [50_000.0, 150_000.0, 250_000.0].into_iter().filter(|other| (*other > start) == (tokens > start));
                let all = same_tier.flat_map(|tokens| tables.iter().map(move |table| charged(table, tokens)));
                let expected = all.reduce(|a, b| std::array::from_fn(|at| a[at].max(b[at]))).unwrap();
                assert_eq!(charged(&merged, tokens), expected, "{tables:?} at {tokens}");
            }
        }
    }

    #[test]
    fn a_tier_that_names_one_price_and_a_second_tier_are_kept() {
        let prices = prices_in(&json!({"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6,
            "input_cost_per_token_above_128k_tokens": 3e-6, "output_cost_per_token_above_256k_tokens": 8e-6}));
        assert_eq!([1e3, 3e5].map(|tokens| charged(&prices, tokens)), [[1.0, 2.0, 1.0, 1.25], [3.0, 8.0, 3.0, 3.75]]);
    }

    #[test]
    fn a_lone_price_takes_the_place_of_the_listed_one_and_reasoning_is_never_billed_too_low() {
        let listed =
            json!({"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6, "cache_read_input_token_cost": 0});
        for (own, expected) in [
            (json!({"output_cost_per_token": 9e-5}), [1.0, 90.0, 0.0, 1.25]),
            (json!({"cache_creation_input_token_cost": 4e-6}), [1.0, 2.0, 0.0, 4.0]),
            (json!({"output_cost_per_reasoning_token": 3e-6}), [1.0, 3.0, 0.0, 1.25]),
            (json!({"input_cost_per_token": 4e-6, "output_cost_per_token": 4e-6}), [4.0, 4.0, 4.0, 5.0]),
        ] {
            assert_eq!(charged(&first_prices(&[&own, &listed]), 1e3), expected, "{own}");
        }
    }
}
