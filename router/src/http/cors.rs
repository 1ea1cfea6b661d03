//! Lets the pages of named origins call the router from a browser.

use axum::http::{HeaderValue, Method, Uri};
use std::str::FromStr;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

#[derive(Clone)]
pub struct Origin(HeaderValue);

impl Origin {
    pub(super) fn is(&self, header: &HeaderValue) -> bool {
        self.0 == header
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    /// As a browser would send it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong = "an origin is a scheme and a host, such as https://app.example.com";
        let uri: Uri = text.to_lowercase().parse().map_err(|_| wrong)?;
        let (scheme, host) = uri.scheme().zip(uri.authority()).ok_or(wrong)?;
        if uri.path() != "/" || host.as_str().contains('*') {
            return Err(wrong);
        }
        format!("{scheme}://{host}").parse().map(Self).map_err(|_| wrong)
    }
}

pub(super) fn layer(origins: &[Origin]) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins.iter().map(|origin| origin.0.clone())))
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
}
