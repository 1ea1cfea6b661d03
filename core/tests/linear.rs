//! Reading a reply is work in proportion to its length, whatever it holds.
//!
//! A clock would make the test flaky, so the work is counted in bytes allocated. A scan that allocates nothing
//! escapes that count, but at these lengths a quadratic one would not finish.

use atlas_router_core::{answer::Answer, python};
use atlas_router_fakes::seeded;
use proptest::{collection::vec, prelude::*};

/// Pieces that the parsers act on.
const PIECE: &str = r#"([a-z]|[0-9]|é|Answer: |\\boxed\{|\\frac|\\sqrt|"answer":|</?think>|```(python|json)?\n|>>> |assert |[\]\[(){}*$.,:/\n^='"\\ -]| is )"#;
const SHORT_BYTES: usize = 32 << 10;
const TIMES_LONGER: usize = 8;
/// A vector that doubles may have twice the room that it needs.
const SLACK: u64 = 2;

fn bytes_allocated_to_read(text: &str) -> u64 {
    let read = || {
        Answer::in_text(text, text);
        python::programs(text);
        python::examples(text);
    };
    // The first reading compiles the patterns that it needs.
    read();
    allocation_counter::measure(read).bytes_total
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn a_longer_reply_takes_no_more_than_its_share(start in vec(PIECE, 0..3), unit in vec(PIECE, 1..5), end in vec(PIECE, 0..3)) {
        let unit = unit.concat();
        let reply = |times: usize| start.concat() + &unit.repeat(times * (SHORT_BYTES / unit.len())) + &end.concat();
        let (short, long) = (bytes_allocated_to_read(&reply(1)), bytes_allocated_to_read(&reply(TIMES_LONGER)));
        prop_assert!(long <= SLACK * TIMES_LONGER as u64 * short, "{short} bytes, and then {long}");
    }
}
