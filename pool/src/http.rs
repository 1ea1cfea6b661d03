//! Where every HTTP client starts.

/// reqwest has no cryptography of its own, and panics unless the process has chosen some.
pub fn http_client() -> reqwest::ClientBuilder {
    // It fails only if that has been done already.
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
}
