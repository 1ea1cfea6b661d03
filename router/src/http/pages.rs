//! Keeps web pages from calling a server that asks for no key. The browser that shows a page can reach loopback.

use super::{cors::Origin, error};
use crate::{
    refusal::{Cause, Result},
    service::Service,
};
use axum::{
    extract::{Request, State},
    http::{
        Version,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
    middleware::{self, Next},
    response::Response,
};
use std::{net::IpAddr, sync::Arc};

/// No public name server answers for these, so no page's author can point one at loopback.
const LOCAL_DOMAINS: [&str; 2] = ["localhost", "internal"];
/// How the origin of a web page starts. That of a sandboxed one is `null`.
const PAGE_ORIGINS: [&str; 3] = ["http", "file", "null"];

/// Which callers of a port need no key.
#[derive(Clone, Copy)]
pub enum Keyless {
    /// Those that the server's access lets in.
    IfOpen,
    All {
        is_on_loopback: bool,
    },
}

#[derive(Clone)]
struct Guard {
    service: Arc<Service>,
    keyless: Keyless,
    origins: Arc<[Origin]>,
}

/// Pages of these `origins` may still call.
pub fn without_pages(app: axum::Router, service: Arc<Service>, keyless: Keyless, origins: &[Origin]) -> axum::Router {
    app.layer(middleware::from_fn_with_state(Guard { service, keyless, origins: origins.into() }, pass))
}

async fn pass(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => error::or_refusal(Err(refusal), error::dialect_of(request.headers())),
    }
}

impl Guard {
    fn check(&self, request: &Request) -> Result<()> {
        let headers = request.headers();
        let access = &self.service.access;
        // A browser names the page in every POST. Other programs that name an origin have schemes of their own.
        let page = headers
            .get(ORIGIN)
            .filter(|origin| PAGE_ORIGINS.iter().any(|start| origin.as_bytes().starts_with(start.as_bytes())));
        let is_other_page = page.is_some_and(|page| !self.origins.iter().any(|origin| origin.is(page)));
        let is_on_loopback = match self.keyless {
            Keyless::IfOpen => !access.trust_network,
            Keyless::All { is_on_loopback } => is_on_loopback && !access.trust_network,
        };
        // A browser speaks HTTP/2 only over TLS, where a name that was pointed here has the wrong certificate.
        let host = headers.get(HOST).filter(|_| is_on_loopback && request.version() < Version::HTTP_2);
        let is_other_host = host.is_some_and(|host| !is_local(host.as_bytes()));
        let is_keyless = || match self.keyless {
            Keyless::IfOpen => access.is_let_in_without_key(headers, &self.service.tenants.load()),
            Keyless::All { .. } => true,
        };
        if is_other_page && is_keyless() {
            return Err(Cause::Forbidden.because("a web page needs a key, or `serve --cors-origin` to name its origin"));
        }
        if is_other_host && is_keyless() {
            return Err(Cause::Forbidden.because(
                "without a key, `host` must be localhost or an address: behind a proxy, use keys or --trust-network",
            ));
        }
        Ok(())
    }
}

fn is_local(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    // A name with no dot is that of a machine or a container nearby.
    let Some((_, domain)) = name.rsplit_once('.') else { return true };
    name.parse::<IpAddr>().is_ok() || LOCAL_DOMAINS.iter().any(|local| local.eq_ignore_ascii_case(domain))
}
