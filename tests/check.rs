//! `check`.

use crate::harness::*;

/// A model that does all that it is asked, unless its name says what it refuses.
fn picky(request: &Value) -> Act {
    let model = request["model"].as_str().unwrap();
    if request.get(model).is_some() {
        let error = json!({"message": format!("Unsupported parameter: '{model}'"), "param": model});
        return Act::Refuse { status: 400, error, retry_after: None };
    }
    match (request.get("tools"), request.get("response_format")) {
        (Some(_), _) if model != "deaf" => Act::call("get_weather", r#"{"city": "Oslo"}"#),
        (_, Some(_)) => Act::say(r#"{"city": "Oslo"}"#),
        _ => Act::named(model),
    }
}

#[tokio::test]
async fn a_pool_that_works_passes_and_its_calls_are_priced() {
    let upstream = Upstream::scripted(picky).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "vision = true\n[tools.sums]\nbuiltin = 'calculator'");
    let report = site.json("check --pool pool.toml").await;
    assert_eq!(report["findings"].as_array().unwrap().len(), 5 + 6 + 1);
    assert_near(
        report["cost_usd"].as_f64().unwrap(),
        (upstream.bill("small") + 10 * upstream.bill("large")) as f64 / 1e6,
    );
}

#[tokio::test]
async fn each_fault_is_told_with_the_key_that_fixes_it() {
    let upstream = Upstream::scripted(picky).await;
    let site = Site::empty();
    for (keys, advice, fixed) in [
        ("upstream_name = 'temperature'", r#"add "temperature" to drop_params"#, Some("drop_params = ['temperature']")),
        ("upstream_name = 'max_completion_tokens'", "legacy_max_tokens = true", Some("legacy_max_tokens = true")),
        ("upstream_name = 'deaf'", "native_tools = false", Some("native_tools = false")),
        ("endpoints = [{}, { upstream_name = '401' }]", "api_key_env", None),
        ("upstream_name = 'quota'", "add credit", None),
        ("dialect = 'responses'", "dialect", None),
        ("api_key_env = 'NO_SUCH_KEY'", "set NO_SUCH_KEY", None),
        ("[tools.broken]\ncommand = 'no-such-program'", "no-such-program", None),
    ] {
        site.write_pool(&upstream, "", keys);
        let output = site.command("check --pool pool.toml").output().await.unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert_eq!((output.status.code(), report.matches("FAILED").count()), (Some(1), 1), "{report}");
        assert_has(&report, advice);
        if let Some(fixed) = fixed {
            site.write_pool(&upstream, "", &format!("{keys}\n{fixed}"));
            site.run("check --pool pool.toml").await;
        }
    }
}
