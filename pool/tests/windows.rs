//! The careful count of tokens, against a real tokeniser that was made for English.
#![allow(clippy::unwrap_used)]

use atlas_router_core::careful_tokens;
use atlas_router_pool::hub;
use tokenizers::Tokenizer;

const PROSE: &str = "The harbour was quiet that morning, and the fishermen had already mended most of their nets. \
    Nobody expected the ferry before noon, because the weather further north had been unusually rough all week. ";

#[test]
#[ignore = "downloads a tokeniser"]
fn the_careful_count_is_at_most_a_tenth_low_and_for_prose_not_far_high() {
    let numbers: String =
        (0..300_u64).map(|row| format!("{row},{}.{},{}\n", row * 7919, row % 97, row * row)).collect();
    let hashes: String = (1..200_u64).map(|seed| format!("{:x}\n", seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let samples = [
        PROSE,
        &numbers,
        &hashes,
        include_str!("../src/endpoint/health.rs"),
        include_str!("../src/sandbox/driver.py"),
        r#"[{"id":17,"customer":"Ana Ruiz","total":104.5,"tags":["new","eu"]},{"id":18,"customer":null}]"#,
        "Mi pedido no ha llegado todavía y quisiera saber cuándo podré recibir el reembolso correspondiente.",
        "Мой заказ до сих пор не пришёл, и я хотел бы узнать, когда мне вернут деньги.",
        "我的订单还没有到，我想知道什么时候可以收到退款。",
        "मेरा ऑर्डर अभी तक नहीं आया है और मैं जानना चाहता हूँ कि पैसे कब वापस मिलेंगे।",
    ];
    let model = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let tokenizer = Tokenizer::from_file(hub::fetch(model, "tokenizer.json").unwrap()).unwrap();
    let share = |text: &str| careful_tokens(text) as f64 / tokenizer.encode(text, false).unwrap().len() as f64;
    let shares = samples.map(share);
    assert!(shares.iter().all(|share| *share >= 0.9) && shares[0] < 1.3, "{model}: {shares:.2?}");
}
