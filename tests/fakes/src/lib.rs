//! What the tests of several crates share: an upstream that injects faults, a provider that is strict in each dialect,
//! and an encoder that needs no download.

mod act;
mod bill;
mod encoder;
pub mod provider;
mod upstream;

pub use act::Act;
pub use encoder::write_encoder;
pub use upstream::{Upstream, last_text};

/// Property tests draw the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// A folder or program that `.ci/run` installs for the ignored tests, and names in a variable.
pub fn installed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: this test is run by .ci/run"))
}

/// A loopback port that was free a moment ago, for programs that cannot report one of their own choosing.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Polls until `ready` holds.
pub async fn eventually(what: &str, mut ready: impl AsyncFnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(90);
    while !ready().await {
        assert!(std::time::Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(std::time::Duration::from_millis(25)).await;
    }
}
