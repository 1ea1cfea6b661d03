//! Encrypts what quotes a query under a key that is derived from that query, so that only who has it can read the rest.

use atlas_router_profiler::{Error, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};

/// This keeps the key apart from the name, which is stored in the clear. Stored files depend on it.
const KEY_PREFIX: &str = "atlas-router sealing key\0";

pub(crate) struct Seal {
    /// A sealed text is filed under this digest of the secret.
    pub name: String,
    key: [u8; 32],
}

impl Seal {
    pub fn of(secret: &str) -> Self {
        let key = Sha256::new().chain_update(KEY_PREFIX).chain_update(secret).finalize();
        Self { name: hex::encode(Sha256::digest(secret)), key: key.into() }
    }

    /// The result is Base64 of a random nonce, and then of the text under AES-256-GCM.
    pub fn close(&self, text: &str) -> Result<String> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut bytes = text.as_bytes().to_vec();
        let sealed = self.cipher().and_then(|cipher| {
            cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()
        });
        sealed.ok_or_else(|| Error::Refused("a reply could not be encrypted".into()))?;
        Ok(STANDARD.encode([nonce.as_slice(), &bytes].concat()))
    }

    /// `None` if it is damaged, or was sealed with another secret.
    pub fn open(&self, sealed: &str) -> Option<String> {
        let mut bytes = STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let text = self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.key).ok().map(LessSafeKey::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_opens_a_sealed_text() {
        let seal = Seal::of("the query");
        let sealed = seal.close("the reply").unwrap();
        assert_eq!(Seal::of("the query").open(&sealed).as_deref(), Some("the reply"));
        assert_eq!(Seal::of("another query").open(&sealed), None);
        assert_eq!(seal.open(&sealed[4..]), None);
        assert_ne!(hex::encode(seal.key), seal.name);
        assert_ne!(seal.close("the reply").unwrap(), sealed);
    }
}
