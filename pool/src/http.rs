//! Where every HTTP client starts, and the cryptography of all TLS.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in an eighth of the time of aws-lc")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// reqwest has no cryptography of its own, and panics unless the process has chosen some.
pub fn http_client() -> reqwest::ClientBuilder {
    // It fails only if that has been done already.
    crypto_provider().install_default().ok();
    reqwest::Client::builder()
}
