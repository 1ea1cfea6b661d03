//! `eval` and `tune`.

use crate::harness::*;

const EVAL: &str = "eval --profile main.profile --outcomes test.jsonl";

#[tokio::test]
async fn the_figures_are_those_worked_out_by_hand() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    site.write("test.jsonl", site.read("log.jsonl"));
    let result = site.json(&format!("{EVAL} --mode fast")).await;
    let number = |value: &Value| value.as_f64().unwrap();
    // In units of the small model's cost, the curve rises from 50% at 1 to 100% at 5.5, and the best pair costs 10.
    let budgets = (0..20).map(|step| 10_f64.powf(f64::from(step) / 19.0));
    assert_near(
        number(&result["score"]),
        budgets.map(|cost| (50.0 + 50.0 * (cost - 1.0) / 4.5).min(100.0)).sum::<f64>() / 20.0,
    );
    assert_near(number(&result["cost_at_parity"]), (1.0 + 4.5 * 0.98) / 10.0);
    assert_near(number(&result["baselines"]["best_mix"]["cost_at_parity"]), (1.0 + 9.0 * 0.98) / 10.0);
    assert_near(number(&result["baselines"]["oracle"]["score"]), number(&result["score"]));
    assert!(
        number(&result["score_interval"][0]) < number(&result["score"])
            && number(&result["score"]) < number(&result["score_interval"][1])
    );
    let points = result["points"].as_array().unwrap();
    assert_eq!((points.len(), &points[26]["alpha"], &points[26]["accuracy"]), (27, &json!(1.0), &json!(0.5)));
    assert_near(number(&points[10]["cost"]), 0.000605);
    assert_has(&site.fails(&format!("{EVAL} --mode policy")).await, "`train`");
}

#[tokio::test]
async fn a_missing_outcome_is_neither_wrong_nor_free_and_alphas_that_lack_too_many_are_left_out() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let without_large = |count| {
        let mut rows = two_kinds();
        rows[..count].iter_mut().for_each(|row| drop(row["outcomes"].as_array_mut().unwrap().pop()));
        site.write("test.jsonl", lines(rows));
    };
    without_large(2);
    let result = site.json(EVAL).await;
    assert_eq!((&result["coverage"], &result["points"][10]["accuracy"]), (&json!(0.975), &json!(1.0)));
    assert_near(result["points"][10]["cost"].as_f64().unwrap(), (38.0 * 0.0011 + 40.0 * 0.00011) / 78.0);
    assert_has(&site.run(EVAL).await, "2.5% of queries");
    without_large(8);
    let result = site.json(EVAL).await;
    let shown = result["points"].as_array().unwrap();
    assert!(shown.iter().all(|point| point["coverage"] == 1.0 && point["accuracy"] == 0.5), "{result}");
    assert_eq!(shown.len() + result["alphas_left_out"].as_array().unwrap().len(), 27);
    assert_has(&site.run(EVAL).await, "alphas are left out");
    assert_has(&site.fails("tune --profile main.profile --outcomes test.jsonl --budget 1").await, "10% of its queries");
}

#[tokio::test]
async fn the_report_has_no_query_and_its_names_stay_text() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    site.write("pool.toml", site.read("pool.toml").replace("models.large", "models.'<b>large'"));
    site.write(
        "test.jsonl",
        site.read("log.jsonl").replace("What", "<script>alert(1)</script>").replace("large", "<b>large"),
    );
    site.profile("--outcomes test.jsonl --out main.profile").await;
    site.run(&format!("{EVAL} --report page.html --monthly-requests 2000000")).await;
    let page = site.read("page.html");
    assert!(!page.contains("alert") && !page.contains("capital of"));
    assert!(!page.contains("<script") && !page.contains("<b>") && page.matches("<svg").count() == 2);
    ["capital, city", "&lt;b&gt;large", "an estimated saving of 45% (", "$990.00 a month"]
        .iter()
        .for_each(|part| assert_has(&page, part));
}

#[tokio::test]
async fn tune_meets_a_target_or_says_that_nothing_does() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let tune = "tune --profile main.profile --outcomes log.jsonl";
    let tuned = site.json(&format!("{tune} --budget 0.7")).await;
    assert_eq!(tuned["accuracy"], 1.0);
    // Half of the 80 costs lie $0.000495 above the mean, and half below. Two unseen calls at $0.0011 are allowed for.
    let variance = 0.000495_f64.powi(2) / 80.0 + 2.0 * (0.0011_f64 / 80.0).powi(2);
    assert_near(tuned["cost_interval"][1].as_f64().unwrap(), 0.000605 + 1.645 * (2.0 * variance).sqrt());
    assert_eq!(site.json(&format!("{tune} --budget 0.5")).await["accuracy"], 0.5);
    assert_has(&site.fails(&format!("{tune} --budget 0.1")).await, "the cheapest costs $0.11");
}
