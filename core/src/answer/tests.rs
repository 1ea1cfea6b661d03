use super::*;
use atlas_router_fakes::seeded;
use proptest::prelude::*;

const CAPITAL: &str = "What is the capital of Australia?";
const EGGS: &str = "Janet sells 9 eggs a day at $2 each. How much does she make every day at the market?";
const CHANGE: &str = "The price went from $50 to $40. By what percent did the price increase or decrease?";
const PRIME: &str = "Is 91 a prime number?";

/// A question, which may be empty, and two replies.
type Case = (&'static str, &'static str, &'static str);

const SAME: &[Case] = &[
    ("", "First 2 + 2 = 4.\nAnswer: 1,000", "**Final answer:** 1000.0"),
    ("", "So the answer is $1,000. Hope that helps!", "**Answer: 1000**"),
    ("", "The answer is 3. No, wait: the answer is (B), because of the tides.", "b"),
    ("", "The correct answer is **C. Oslo**.", "\\boxed{\\textbf{(C)}}"),
    ("", "The answer is **(C)** Oslo", "Option C"),
    ("", "The answer is B. This is because the tides follow the moon.", "B) Tides"),
    ("", "**Final Answer:**\n\\[\n72\n\\]", "**Answer:**\n$$\n6 \\times 12 = 72\n$$"),
    ("", "### Final Answer\n72\n\nAsk if you need more.", "Six dozen.\n#### 72"),
    ("", "Thus $\\boxed{12{,}500}$", "Thus $\\boxed{12,\\!500}$"),
    ("", "So \\boxed{x = \\frac{3}{4}}", "0.75"),
    ("", "Answer: 3/4 of the cake", "0.75"),
    ("", "\\boxed{5}. The answer is consistent with the bound.", "<answer>5</answer>"),
    (CHANGE, "It is a decrease of \\boxed{20\\%}.", "So the price fell by \\boxed{20\\%}."),
    ("", "It goes at \\boxed{60} miles per hour.", "Answer: 60 miles per hour"),
    ("", "PARIS", "Paris"),
    ("", "75%", "\\dfrac34"),
    ("", "0.30000000000000004", "30 percent"),
    ("", "2\\frac{1}{2}", "2 1/2"),
    ("", "\\frac{\\sqrt{2}}{2}", "1/√2"),
    ("", "\\sqrt[3]{8}", "two"),
    ("", "2\\sqrt{3} \\text{ cm}", "sqrt(12) centimeters"),
    ("", "\\frac{\\pi}{2}", "π/2"),
    ("", "3 \\times 10^{8}", "300 million"),
    ("", "6.02e23", "6.02 × 10^23"),
    ("", "(x+1)^2", "x^2 + 2x + 1"),
    ("", "48 m^2", "48 square metres"),
    ("", "90^\\circ", "90 degrees"),
    ("", "5 min", "5 minutes"),
    ("", "The answer is 47 dollars for 3 people.", "$47.00"),
    ("", "-0.0", "0"),
    ("", "\\left( \\frac{1}{2}, 3 \\right)", "(0.5,3)"),
    ("", "\\{1, 2, 3\\}", "{3,2,1}"),
    ("", "(-\\infty, 0) \\cup [1, 2)", "[1,2) ∪ (-∞,0)"),
    ("", "x = 1, y = 2", "y = 2 and x = 1"),
    ("", "Answer: ['a', None]", "[\"a\", null]"),
    ("", "Answer: 'a  b'", "{\"answer\": \"a  b\"}"),
    ("", "```json\n{\"reasoning\": \"The answer is 4, no.\", \"answer\": \"3\"}\n```", "{\"answer\": 3.0}"),
    ("", "{\"reasoning\": \"So \\(x\\) is \"half\".\",\n\"answer\": \"\\frac{1}{2}\"\n}", "0.5"),
    ("", "{\"city\": \"Zürich\", \"n\": [1, 2]}", "{\"n\": [1.0, 2],\n\"city\": \"Z\\u00fcrich\"}"),
    ("", "<think>The answer is 4.</think>\nAnswer: 5", "5"),
    ("", "The capital of Japan is Tokyo.", "Tokyo is the capital of Japan."),
    (CAPITAL, "The capital of Australia is **Canberra**. It was founded in 1913.", "canberra"),
    ("Who wrote Hamlet?", "Shakespeare wrote Hamlet.", "It was Shakespeare."),
    ("What is 347 times 29?", "347 times 29 is 10,063.", "347 * 29 = 10063"),
    (EGGS, "She sells 9.\n\nSo Janet makes **$18** every single day at the market.", "18 dollars"),
    (PRIME, "No, 91 is 7 times 13.", "**No.**"),
    ("", "Answer: 81\n\nI hope this answer is helpful.", "The answer is 81. So our answer is correct."),
    ("", "Answer: Canberra\n\nA common wrong answer is Sydney.", "Canberra"),
    ("", "Answer: 3\nWait, I dropped a term.\nFinal answer: 5", "First \\boxed{3}.\nTherefore \\boxed{5}"),
    ("", "Answer: B - Rome", "**B) Rome**\n\nIt is on the Tiber."),
    (CAPITAL, "Sure! The capital of Australia is Canberra.", "Canberra"),
    ("", "17 × 23 = 391\n\nLet me know if you need more!", "391"),
];

const DIFFERENT: &[Case] = &[
    ("", "Sydney is the capital of Australia.", "Melbourne is the capital of Australia."),
    (CAPITAL, "Sydney is the capital of Australia.", "Melbourne is the capital of Australia."),
    (CAPITAL, "Sydney is not the capital of Australia.", "Sydney"),
    (CAPITAL, "The capital of Australia is Sydney. No, wait, it is Canberra.", "Sydney"),
    ("", "Answer: AA", "Answer: Aa"),
    (CHANGE, "The price decreased by 20%.\n\n**Answer: 20%**", "The price increased by 20%.\n\n**Answer: 20%**"),
    ("", "It takes $\\boxed{5}$ minutes.", "It takes \\boxed{5} hours."),
    ("", "In \\boxed{44} BC.", "In \\boxed{44} AD."),
    ("", "It is \\boxed{5} km north.", "It is \\boxed{5} km east."),
    ("", "Turn it \\boxed{90} degrees clockwise.", "Turn it \\boxed{90} degrees counter-clockwise."),
    ("", "Answer: AaBb", "Answer: AABb"),
    ("", "Answer: AABB", "Answer: aabb"),
    ("", "Answer: AA and Aa", "Answer: Aa and aa"),
    ("", "Answer: CoCl2", "Answer: COCl2"),
    (CHANGE, "The price decreased by 20%.", "20% increase"),
    (CHANGE, "Answer: The price decreased by 20%", "Answer: The price increased by 20%"),
    (CHANGE, "Answer: a decrease of 20%", "Answer: an increase of 20%"),
    (CHANGE, "So the price fell by \\boxed{20\\%}.", "So the price rose by \\boxed{20\\%}."),
    ("How far is the town, and is it north or south?", "The town is 5 km north.", "Answer: 5 km south"),
    ("", "Answer: **CO**", "Answer: Co"),
    ("", "The Nile is the longest.", "The Amazon is the longest."),
    ("", "The cheetah is fastest.", "The falcon is fastest."),
    ("", "Answer: Mars is red", "Answer: Venus is red"),
    ("Who is older, Ann or Bob?", "Ann is older by 3 years.", "Bob is older by 3 years."),
    ("Where in South America is Lima?", "Lima is in West America.", "West"),
    ("Can you name a prime?", "Yes, 7 is one.", "Yes, 9 is one."),
    (PRIME, "Yes, 91 is a prime number.", "No, 91 is not a prime number."),
    (EGGS, "So she makes less than $18 every day.", "18"),
    (EGGS, "She sells 16 eggs. Then she makes twice that.", "16"),
    ("", "5 minutes", "5 seconds"),
    ("", "5 m", "5 ms"),
    ("", "5 m", "5 m^2"),
    ("", "$5", "€5"),
    ("", "5 am", "5 pm"),
    ("", "20 °C", "20 °F"),
    ("", "60 km per hour", "60 km per second"),
    ("", "3rd of May", "3rd of June"),
    ("", "44 BC", "44"),
    ("", "5 million", "5"),
    ("", "5k", "5"),
    ("", "2x", "2"),
    ("", "5%", "5"),
    ("", "Answer: 5 or 6", "5"),
    ("", "Answer: 5 hours and 30 minutes", "5 hours"),
    ("", "Answer: 1 in 6", "1"),
    ("", "Answer: not 5", "5"),
    ("", "Answer: 3/4 of the cake", "4"),
    ("", "-$15", "15"),
    ("", "0.33", "1/3"),
    ("", "1,5", "15"),
    ("", "2020-2021", "1999-2000"),
    ("", "05/01/2021", "10/02/2021"),
    ("", "2^{100}", "2^{100} + 1"),
    ("", "123456789012345678901234567891", "123456789012345678901234567892"),
    ("", "x = 2", "y = 2"),
    ("", "x = 1, y = 2", "x = 2, y = 1"),
    ("", "x + 1", "y + 1"),
    ("", "x > 2", "x < 2"),
    ("", "(1, 2)", "(2, 1)"),
    ("", "[1, 2)", "[1, 2]"),
    ("", "(1,)", "1"),
    ("", "{1: 2}", "{2: 1}"),
    ("", "['a']", "['A']"),
    ("", "'a b'", "'a  b'"),
    ("", "'007'", "7"),
    ("What does print(s.title()) give?", "Answer: Ab", "Answer: ab"),
    ("What does print(s.zfill(2)) give?", "05", "5"),
    ("", "Answer: St. Petersburg", "Answer: St. Louis"),
    ("", "Answer: E. coli", "Answer: E. faecalis"),
    ("", "Answer: (A) and (C)", "A"),
    ("", "Answer:\n1. Boil water.\n2. Add pasta.", "Answer:\n1. Chop leeks.\n2. Fry them."),
    ("", "The answer is as follows:\n\nLeft.", "The answer is as follows:\n\nRight."),
    ("", "\\boxed{1} and \\boxed{2}", "\\boxed{3} and \\boxed{2}"),
    ("", "\\boxed{5}. That is wrong: the answer is 6.", "5"),
    ("", "<think>The answer is 4", "4"),
    ("", "{\"reasoning\": \"At first the answer is 4. But", "4"),
    ("", "{\"answer\": 5, \"unit\": \"minutes\"}", "{\"answer\": 5, \"unit\": \"seconds\"}"),
    ("", "{\"a\": {\"answer\": 1}, \"b\": 2}", "{\"a\": {\"answer\": 1}, \"b\": 3}"),
    ("", "{\"id\": \"1\"}", "{\"id\": 1}"),
    ("", "```python\n# answer: 1\nprint(2)\n```", "```python\n# answer: 1\nprint(3)\n```"),
    ("", "Answer: I don't know", "Answer: I don't know"),
    ("", "The answer is simple. Saturn is.", "The answer is simple. Venus is."),
    ("Which is in Italy? A) Paris B) Rome C) Oslo", "Answer: B - Rome", "Answer: C - Oslo"),
    ("", "Area: \\boxed{12}\n\nPerimeter: \\boxed{14}", "Area: \\boxed{7}\n\nPerimeter: \\boxed{14}"),
    ("", "1. Answer: 4\n2. Answer: 9", "1. Answer: 5\n2. Answer: 9"),
    ("", "Answer: $5 for adults and $3 for children", "Answer: $5 for adults and $2 for children"),
    ("", "Answer: 5 for Alice", "Answer: 5 for Bob"),
    ("", "Answer: A. 2, C. 5", "Answer: A. 2, D. 9"),
    ("", "Answer: 3 p.m. on Monday", "Answer: 3 p.m. on Tuesday"),
    ("", "E. coli is the most common cause.", "E. faecalis is the most common cause."),
    ("", "C. S. Lewis wrote the book in 1950.", "C. P. Snow wrote the book in 1950."),
    (
        "",
        "So:\n```json\n{\"city\": \"Oslo\", \"answer\": 2}\n```",
        "So:\n```json\n{\"city\": \"Rome\", \"answer\": 2}\n```",
    ),
    ("", "Answer: 0.5 (50%)", "0.25"),
    (
        "What does the shop make on the sale?",
        "The shop makes a profit of $10 on the sale.",
        "The shop makes a loss of $10 on the sale.",
    ),
    ("", "5 m", "5 m/s"),
    ("", "5 MW", "5 mW"),
    ("", "£5", "5 lb"),
    (PRIME, "Yes, it is... wait, 7 x 13 = 91, so it is not.", "Yes"),
    ("", "Sure.<think>The answer is 12.\nHmm", "12"),
];

fn failures(cases: &[Case], should_agree: bool) -> Vec<String> {
    let mut failures = Vec::new();
    for (question, first, second) in cases {
        let (a, b) = (Answer::in_text(first, question), Answer::in_text(second, question));
        if a.agrees_with(&b) != should_agree || b.agrees_with(&a) != should_agree {
            failures.push(format!("{first:?} is {a:?}\n{second:?} is {b:?}"));
        }
    }
    failures
}

#[test]
fn replies_with_the_same_answer_agree() {
    assert_eq!(failures(SAME, true).join("\n\n"), "");
}

#[test]
fn replies_with_different_answers_do_not() {
    assert_eq!(failures(DIFFERENT, false).join("\n\n"), "");
}

#[test]
fn essays_and_programs_are_open_and_never_agree() {
    let chinese = "从前有一座山，山里有一座庙，庙里有一个老和尚在给小和尚讲故事。";
    for reply in ["Rain falls softly on the roof. The cat is asleep.", "def f(x):\n    return x", chinese] {
        let answer = Answer::in_text(reply, "");
        assert!(answer == Answer::Open && !answer.agrees_with(&answer), "{reply}");
    }
}

#[test]
fn declining_is_no_answer() {
    for reply in ["", "I don't know.", "I'm sorry, but I cannot determine that.", "{\"answer\": null}", "<think>Hm"] {
        assert_eq!(Answer::in_text(reply, ""), Answer::Missing, "{reply}");
    }
    assert!(!declines("I can't wait to help you plan the trip!"));
}

#[test]
fn tool_calls_agree_by_value_in_any_order() {
    let answer = |calls: &[(&str, &str)]| {
        let tool_calls = calls.iter().map(|(name, arguments)| ToolCall::new(name, arguments)).collect();
        Answer::of_reply(&Reply { tool_calls, ..Reply::from_text("Let me see.".into()) }, "")
    };
    let both = answer(&[("f", r#"{"a": 1, "b": "x"}"#), ("g", "")]);
    assert!(both.agrees_with(&answer(&[("g", "{}"), ("f", r#"{"b":"x","a":1.0}"#)])));
    assert!(!both.agrees_with(&answer(&[("f", r#"{"a": 1, "b": "X"}"#), ("g", "")])));
    assert!(!both.agrees_with(&answer(&[("f", r#"{"a": 1, "b": "x"}"#)])));
    assert_eq!(answer(&[("f", "{")]), Answer::Open);
}

/// Pieces that the parsers act on.
const PIECE: &str =
    r#"(\PC|[0-9]|Answer: |\\boxed\{|\\frac|\\sqrt|\\text\{|"answer":|</think>|[\]\[(){}*$.,/e\n^='"\\ -]| is )"#;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_logged_answer_reads_back_as_the_same(pieces in proptest::collection::vec(PIECE, 0..12)) {
        if let Answer::Value(value) = Answer::in_text(&pieces.concat(), "") {
            prop_assert!(Value::of(&value.to_string()).agrees_with(&value), "{value:?}");
        }
    }
}
