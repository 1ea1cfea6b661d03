//! Who a caller is, and whom it may act as.

use super::snapshot::{DEFAULT, Tenant, Tenants};
use crate::refusal::{Cause, Result};
use axum::http::HeaderMap;
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// Keys are long and random, so a fast hash is as safe as a slow one.
pub fn hash_key(key: &str) -> String {
    hex::encode(Sha256::digest(key))
}

pub enum Principal {
    /// May act as any tenant.
    Trusted,
    Tenant(Arc<str>),
}

impl Principal {
    /// `named` is empty if the request names no tenant.
    pub fn acting_as(&self, named: &str, tenants: &Tenants) -> Result<Arc<Tenant>> {
        let name = match self {
            Self::Trusted if named.is_empty() => DEFAULT,
            Self::Trusted => named,
            Self::Tenant(own) if named.is_empty() || named == &**own => own,
            Self::Tenant(_) => return Err(Cause::Forbidden.because("this key belongs to another tenant")),
        };
        tenants.get(name).cloned()
    }
}

#[derive(Default)]
pub struct Access {
    pub admin_key_hash: Option<String>,
    /// Some listener is not on loopback.
    pub exposed: bool,
    /// A mesh checks callers.
    pub trust_network: bool,
}

impl Access {
    pub fn principal(&self, headers: &HeaderMap, tenants: &Tenants) -> Result<Principal> {
        let hash = key_in(headers).map(hash_key);
        match hash.as_ref().and_then(|hash| tenants.keys.get(hash)) {
            Some(key) if key.revoked => Err(Cause::Unauthenticated.because("this key was revoked")),
            Some(key) => Ok(Principal::Tenant(key.tenant.clone())),
            None if self.is_open(tenants) || (hash.is_some() && hash == self.admin_key_hash) => Ok(Principal::Trusted),
            None if hash.is_some() => Err(Cause::Unauthenticated.because("this key is not known")),
            None => {
                Err(Cause::Unauthenticated
                    .because("a key is needed, as `authorization: Bearer KEY` or `x-api-key: KEY`"))
            }
        }
    }

    pub fn check_admin(&self, headers: &HeaderMap, tenants: &Tenants) -> Result<()> {
        let hash = key_in(headers).map(hash_key);
        if hash.as_ref().is_some_and(|hash| tenants.keys.contains_key(hash)) {
            return Err(Cause::Forbidden.because("a tenant's key cannot call Admin"));
        }
        match self.admin_key_hash {
            Some(_) if hash == self.admin_key_hash => Ok(()),
            Some(_) => {
                Err(Cause::Unauthenticated.because("Admin needs the key that the server has in ATLAS_ADMIN_KEY"))
            }
            None if self.is_open(tenants) => Ok(()),
            None => Err(Cause::Unauthenticated
                .because("keys are in use, so Admin needs one too: start the server with ATLAS_ADMIN_KEY")),
        }
    }

    /// Whether this caller would be let in for no other reason than that it can reach the server.
    pub fn is_let_in_without_key(&self, headers: &HeaderMap, tenants: &Tenants) -> bool {
        let is_known = |hash: String| tenants.keys.contains_key(&hash) || Some(hash) == self.admin_key_hash;
        self.is_open(tenants) && !key_in(headers).map(hash_key).is_some_and(is_known)
    }

    pub fn key_would_close_admin(&self) -> bool {
        self.admin_key_hash.is_none() && !self.trust_network
    }

    /// Revoked keys count, so that revoking the last one does not open the server to everyone.
    fn is_open(&self, tenants: &Tenants) -> bool {
        self.trust_network || (!self.exposed && tenants.keys.is_empty())
    }
}

/// Anthropic's clients send it in a header of their own.
fn key_in(headers: &HeaderMap) -> Option<&str> {
    let header = |name| headers.get(name)?.to_str().ok();
    bearer(header("authorization")).or_else(|| Some(header("x-api-key")?.trim()))
}

fn bearer(authorization: Option<&str>) -> Option<&str> {
    let (scheme, key) = authorization?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}
