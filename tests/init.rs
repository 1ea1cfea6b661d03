//! `init`.

use crate::harness::*;
use atlas_router_pool::{Backend, PoolSpec};

const CONFIG: &str = r#"
shared: &azure
  model: azure/my-large
  api_version: "2025-01-01"
credential_list:
  - credential_name: west
    credential_values: { api_base: "https://west.example.com/", api_key: os.environ/WEST_KEY }
model_list:
  - model_name: large
    litellm_params: { <<: *azure, api_base: "https://east.example.com", api_key: sk-secret, rpm: 200 }
    model_info: { base_model: azure/big }
  - model_name: large
    litellm_params: { <<: *azure, litellm_credential_name: west, rpm: 100 }
  - model_name: "small \"one\"\n[tools.x]"
    litellm_params:
      model: openai/org/tiny
      api_base: http://me:sk-secret@localhost:8000/v1
      extra_headers: { x-team: sk-secret }
      input_cost_per_token: 1e-7
      output_cost_per_token: 0.0000003
  - model_name: "unpriced\nmodel"
    litellm_params: { model: groq/big }
  - model_name: vectors
    litellm_params: { model: openai/text-embedding-3-small }
  - model_name: elsewhere
    litellm_params: { model: bedrock/some-model, aws_secret_access_key: sk-secret }
general_settings: { master_key: sk-secret }
"#;

fn places(pool: &PoolSpec, model: &str) -> Vec<(String, f64, Value)> {
    let place = |backend: &Backend| match backend {
        Backend::Remote(remote) => (backend.to_string(), remote.weight, json!(remote.place.headers)),
        Backend::Local(_) => panic!("{backend} is local"),
    };
    pool.models[model].backends.iter().map(place).collect()
}

#[tokio::test]
async fn a_litellm_config_becomes_a_pool_without_its_secrets_or_an_invented_price() {
    let site = Site::empty();
    site.write("config.yaml", format!("\u{feff}{}", CONFIG.replace('\n', "\r\n")));
    let big = json!({"litellm_provider": "azure", "mode": "chat", "max_input_tokens": 400_000,
        "input_cost_per_token": 2.5e-6, "output_cost_per_token": 1e-5,
        "input_cost_per_token_above_200k_tokens": 5e-6, "output_cost_per_token_above_200k_tokens": 2e-5});
    site.write("prices.json", json!({"azure/big": big, "big": big}).to_string());
    let init = "init --litellm config.yaml --prices prices.json --out pool.toml";
    let said = site.run(init).await;
    assert!(!said.contains("sk-secret") && !site.read("pool.toml").contains("sk-secret"));
    for part in
        ["LARGE_1_API_KEY", "api_version", "vectors: left out", "bedrock", "master_key", "commented out: unpriced"]
    {
        assert_has(&said, part);
    }

    let pool = PoolSpec::load(&site.path("pool.toml")).unwrap();
    assert_eq!((pool.default_model.as_deref(), pool.pairs().len()), (Some("large"), 2));
    assert_eq!(
        places(&pool, "large"),
        [
            ("my-large at https://east.example.com/openai/v1".into(), 200.0, json!({"api-key": "${LARGE_1_API_KEY}"})),
            ("my-large at https://west.example.com/openai/v1".into(), 100.0, json!({"api-key": "${WEST_KEY}"})),
        ]
    );
    let large = &pool.models["large"];
    assert_eq!((large.prices.input, large.prices.output, large.abilities.context_window), (2.5, 10.0, Some(400_000)));
    assert_eq!(large.prices.long_context.map(|tier| (tier.above, tier.input)), Some((200_000, 5.0)));
    let small = "small \"one\"\n[tools.x]";
    assert_eq!(
        (pool.models[small].prices.input, &*places(&pool, small)[0].0),
        (0.1, "org/tiny at http://localhost:8000/v1")
    );

    assert_has(&site.fails(init).await, "--force");
    site.write("config.yaml", "model_list:\n  - api_key: 'sk-secret\n");
    let error = site.fails(&format!("{init} --force")).await;
    assert!(error.contains("line 2") && !error.contains("sk-secret"), "{error}");
}

#[tokio::test]
async fn a_gateway_in_a_variable_is_kept_and_a_deployment_that_is_off_or_unpriced_is_not() {
    let site = Site::empty();
    let entry = |more: &str| format!("  - {{model_name: m, litellm_params: {{model: openai/{more}}}}}\n");
    let price = "input_cost_per_token: 1e-6, output_cost_per_token: 1e-6";
    let entries =
        [entry(&format!("a, {price}")), entry("expensive"), entry(&format!("off, weight: 0, {price}"))].concat();
    let variables = "environment_variables: {OPENAI_BASE_URL: 'https://gateway.example.com/v1'}";
    site.write("config.yaml", format!("{variables}\nmodel_list:\n{entries}"));
    let said = site.run("init --litellm config.yaml --out pool.toml").await;
    assert_has(&said, "m #2: left out, since it has no price");
    assert_has(&said, "m #3: left out, since its weight is 0");
    let pool = PoolSpec::load(&site.path("pool.toml")).unwrap();
    assert_eq!(places(&pool, "m"), [("a at https://gateway.example.com/v1".into(), 1.0, json!({}))]);
}

#[tokio::test]
async fn a_servers_list_becomes_a_pool() {
    let list = async |headers: axum::http::HeaderMap| {
        let priced =
            json!({"id": "a/priced", "context_length": 8000, "pricing": {"prompt": "0.000002", "completion": "0"}});
        let varying = json!({"id": "a/varying", "pricing": {"prompt": "-1", "completion": "-1"}});
        let has_key = headers.get("authorization").is_some_and(|key| key == "Bearer sk-secret");
        has_key.then(|| axum::Json(json!({"data": [priced, varying]}))).ok_or(axum::http::StatusCode::UNAUTHORIZED)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let init = format!("init --base-url http://{} --out pool.toml", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/models", axum::routing::get(list))).into_future(),
    );
    let mut site = Site::empty();
    site.env.push(("MY_KEY", "sk-secret".into()));

    assert_has(&site.fails(&init).await, "--api-key-env");
    assert_eq!(site.json(&format!("{init} --api-key-env MY_KEY")).await["without_price"], json!(["a/varying"]));
    let model = &PoolSpec::load(&site.path("pool.toml")).unwrap().models["a/priced"];
    assert_eq!((model.prices.input, model.prices.output, model.abilities.context_window), (2.0, 0.0, Some(8000)));
    assert!(site.read("pool.toml").contains("MY_KEY") && !site.read("pool.toml").contains("sk-secret"));
}

#[tokio::test]
async fn merged_deployments_have_the_highest_of_each_price() {
    let site = Site::empty();
    let entry = |host: &str, prices: &str| {
        format!(
            "  - {{model_name: m, litellm_params: {{model: openai/m, api_base: 'https://{host}.example.com/v1', {prices}}}}}\n"
        )
    };
    let entries = [
        entry("a", "input_cost_per_token: 5e-6, output_cost_per_token: 5e-6, cache_read_input_token_cost: 1e-6"),
        entry(
            "b",
            "input_cost_per_token: 2e-6, output_cost_per_token: 9e-6, input_cost_per_token_above_200k_tokens: 7e-6",
        ),
        entry("b", "input_cost_per_token: 1e-6, output_cost_per_token: 10e-6"),
    ];
    site.write("config.yaml", format!("model_list:\n{}", entries.concat()));
    site.run("init --litellm config.yaml --out pool.toml").await;
    let prices = PoolSpec::load(&site.path("pool.toml")).unwrap().models["m"].prices;
    let tiers =
        [1e3, 3e5].map(|tokens| prices.for_prompt(tokens)).map(|tier| [tier.input, tier.output, tier.cached_input]);
    assert_eq!(tiers, [[5.0, 10.0, 2.0], [7.0, 10.0, 7.0]]);
}

#[tokio::test]
async fn each_secret_gets_a_variable_that_nothing_else_has() {
    let mut site = Site::empty();
    let entry = |(name, secrets): (&str, &str)| {
        let rest = "api_base: 'https://example.com/v1', input_cost_per_token: 1e-6, output_cost_per_token: 1e-6";
        format!("  - {{model_name: {name}, litellm_params: {{model: openai/m, {secrets}, {rest}}}}}\n")
    };
    let entries = [
        ("a.1", "api_key: sk-1, extra_headers: {api-key: sk-2}"),
        ("a-1", "api_key: sk-3"),
        ("groq", "api_key: sk-4"),
        ("later", "api_key: sk-5"),
        ("own", "api_key: sk-6"),
        ("shell", "api_key: sk-7"),
        ("again", "api_key: sk-8"),
    ];
    let rest = "general_settings: {master_key: os.environ/LATER_API_KEY}\nenvironment_variables: {OWN_API_KEY: sk-9}";
    site.write("config.yaml", format!("model_list:\n{}{rest}", entries.map(entry).concat()));
    site.env.extend([("SHELL_API_KEY", "sk-other".into()), ("AGAIN_API_KEY", "sk-8".into())]);
    let said = site.run("init --litellm config.yaml --out pool.toml").await;
    let variables: Vec<&str> = said.lines().filter_map(|line| Some(line.split_once("in the variable ")?.1)).collect();
    let numbered = ["GROQ", "LATER", "OWN", "SHELL"].map(|name| format!("{name}_API_KEY_2")).join(" ");
    assert_eq!(variables.join(" "), format!("A_1_API_KEY A_1_API_KEY_2 A_1_API_KEY_3 {numbered} AGAIN_API_KEY"));
    let pool = site.read("pool.toml");
    assert_has(&pool, r#"api_key_env = "A_1_API_KEY_3""#);
    assert_has(&pool, "${A_1_API_KEY_2}");
}

#[tokio::test]
async fn a_list_in_anthropics_form_is_read_to_its_last_page() {
    let list = async |headers: axum::http::HeaderMap, uri: axum::http::Uri| {
        let id = if uri.query() == Some("after_id=first") { "second" } else { "first" };
        let page = json!({"data": [{"type": "model", "id": id}], "has_more": id == "first", "last_id": id});
        headers.contains_key("anthropic-version").then(|| axum::Json(page)).ok_or(axum::http::StatusCode::BAD_REQUEST)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let init = format!("init --base-url http://{} --out pool.toml", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/models", axum::routing::get(list))).into_future(),
    );
    let site = Site::empty();
    assert_eq!(site.json(&init).await["without_price"], json!(["first", "second"]));
    assert_has(&site.read("pool.toml"), r#"dialect = "anthropic""#);
}

#[tokio::test]
async fn each_provider_gets_the_name_the_address_and_the_settings_that_litellm_would_give_it() {
    let mut site = Site::empty();
    site.env.push(("MY_MODEL", "moonshot/kimi".into()));
    let listed = |provider: &str, more: Value| {
        let mut entry =
            json!({"litellm_provider": provider, "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6});
        entry.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        entry
    };
    let reasoner = listed("openai", json!({"supports_reasoning": true, "supported_endpoints": ["/v1/responses"]}));
    let strict = listed("anthropic", json!({"supports_sampling_params": false}));
    site.write("prices.json", json!({"reasoner": reasoner, "strict": strict}).to_string());
    for (at, (params, expected)) in [
        ("model: openai/reasoner, reasoning_effort: low", r#"reasoning = { effort = "low" }"#),
        ("model: anthropic/strict", r#"drop_params = ["temperature""#),
        ("model: gemini/g", "skip_thought_signature_validator"),
        ("model: mistral/m", "legacy_max_tokens = true"),
        ("model: fireworks_ai/f", "accounts/fireworks/models/f"),
        ("model: azure/o_series/d, api_base: 'https://example.com'", r#"upstream_name = "d""#),
        ("model: azure/d, api_base: 'https://example.com/team/openai/deployments/d'", "example.com/team/openai/v1\""),
        ("model: llamafile/l, api_base: 'https://example.com/v1'", r#"upstream_name = "l""#),
        ("model: os.environ/MY_MODEL", "api.moonshot.ai"),
    ]
    .into_iter()
    .enumerate()
    {
        let prices = "input_cost_per_token: 0.000001, output_cost_per_token: 0.000001";
        site.write(
            "config.yaml",
            format!("model_list:\n  - {{model_name: m, litellm_params: {{{params}, {prices}}}}}\n"),
        );
        let out = format!("{at}.toml");
        site.run(&format!("init --litellm config.yaml --prices prices.json --out {out}")).await;
        assert_has(&site.read(&out), expected);
        assert_eq!(PoolSpec::load(&site.path(&out)).unwrap().models.len(), 1);
    }
}

#[tokio::test]
async fn the_small_model_takes_tools_and_is_known_by_its_base_model_and_the_older_limit_on_output_counts() {
    let site = Site::empty();
    let listed = |price: f64, more: Value| {
        provider::with(&json!({"input_cost_per_token": price, "output_cost_per_token": price}), more)
    };
    let prices = json!({
        "openai/gpt-mini-search": listed(1e-7, json!({"max_tokens": 9000, "max_input_tokens": 9000})),
        "azure/gpt-mini": listed(2e-7, json!({"supports_function_calling": true, "max_tokens": 4000})),
        "openai/o-mini": listed(3e-7, json!({"supports_function_calling": true})),
    });
    let models = json!([
        {"model_name": "search", "litellm_params": {"model": "openai/gpt-mini-search", "max_tokens": 50}},
        {"model_name": "prod", "litellm_params": {"model": "azure/prod", "api_base": "https://example.com"},
            "model_info": {"base_model": "azure/gpt-mini"}},
        {"model_name": "thinker", "litellm_params": {"model": "openai/o-mini"}, "model_info": {"max_tokens": 8000}},
    ]);
    site.write("prices.json", prices.to_string());
    site.write("config.yaml", json!({"model_list": models}).to_string());
    site.run("init --litellm config.yaml --prices prices.json --out pool.toml").await;
    let pool = PoolSpec::load(&site.path("pool.toml")).unwrap();
    assert_eq!(pool.meaning_of("gpt-6-mini"), "prod");
    let limits = ["search", "prod", "thinker"].map(|name| pool.models[name].rules.max_output_tokens);
    assert_eq!(limits, [None, Some(4000), Some(8000)]);
}
