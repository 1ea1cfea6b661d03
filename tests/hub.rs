//! Models from a hub on loopback, by way of a cache that may be damaged, and as the hub's variables say.

use crate::harness::*;
use axum::{
    extract::Path,
    http::{Method, StatusCode},
    routing::get,
};
use sha2::{Digest, Sha256};
use std::{
    fs,
    sync::{Arc, Mutex},
};

const COMMIT: &str = "c0ffee";
const PROFILE: &str = "profile --pool pool.toml --outcomes log.jsonl --out main.profile --encoder static:mine/tiny";

#[derive(Default)]
struct Hub {
    /// The revision of each request.
    revisions: Vec<String>,
    downloads: Vec<String>,
    /// What `main` stands for, once it has moved from `COMMIT`.
    newer_commit: Option<&'static str>,
    /// Whether it serves other bytes than those whose hash it lists.
    corrupts: bool,
}

/// Has the folder `encoder` under every name, at every revision.
async fn start_hub(site: &mut Site) -> Arc<Mutex<Hub>> {
    let folder = site.path("encoder");
    let hub = Arc::new(Mutex::new(Hub::default()));
    let shared = hub.clone();
    let serve = move |method: Method, Path((_, _, revision, file)): Path<(String, String, String, String)>| async move {
        let mut hub = shared.lock().unwrap();
        hub.revisions.push(revision.clone());
        let mut content = fs::read(folder.join(&file)).map_err(|_| StatusCode::NOT_FOUND)?;
        let tag = format!("\"{}\"", hex::encode(Sha256::digest(&content)));
        if hub.corrupts {
            content.reverse();
        }
        if method == Method::GET {
            hub.downloads.push(file);
        }
        let commit = if revision == "main" { hub.newer_commit.unwrap_or(COMMIT).into() } else { revision };
        Ok::<_, StatusCode>(([("x-repo-commit", commit), ("etag", tag)], content))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    site.env.extend([
        ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("HF_HUB_CACHE", site.path("cache").display().to_string()),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1".into()),
        ("HF_HUB_OFFLINE", "0".into()),
    ]);
    let routes = axum::Router::new().route("/{owner}/{name}/resolve/{revision}/{file}", get(serve));
    tokio::spawn(axum::serve(listener, routes).into_future());
    hub
}

fn cached(file: &str) -> String {
    format!("cache/models--mine--tiny/snapshots/{COMMIT}/{file}")
}

#[tokio::test]
async fn a_damaged_cached_file_is_fetched_again_once() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let hub = start_hub(&mut site).await;
    site.run(PROFILE).await;
    for file in ["tokenizer.json", "model.safetensors"] {
        let whole = site.bytes(&cached(file));
        let changed = if file.ends_with("json") {
            [&whole[..], b" "].concat()
        } else {
            [&whole[..whole.len() - 4], &[0; 4]].concat()
        };
        for damaged in [&whole[..whole.len() / 2], b"<html>Sign in</html>", &changed] {
            hub.lock().unwrap().downloads.clear();
            site.write(&cached(file), damaged);
            site.run(PROFILE).await;
            site.run(PROFILE).await;
            assert_eq!(hub.lock().unwrap().downloads, [file]);
        }
    }
    site.write(&cached("model.safetensors"), "");
    fs::remove_file(site.path("encoder/model.safetensors")).unwrap();
    assert_has(&site.fails(PROFILE).await, "model.safetensors is damaged, and cannot be replaced");
}

#[tokio::test]
async fn a_download_is_kept_only_if_it_has_the_listed_hash_and_is_of_the_cached_commit() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let hub = start_hub(&mut site).await;
    hub.lock().unwrap().corrupts = true;
    assert_has(&site.fails(PROFILE).await, "does not have the hash");
    assert!(!site.path(&cached("tokenizer.json")).exists());

    *hub.lock().unwrap() = Hub::default();
    site.run(PROFILE).await;
    fs::remove_file(site.path(&cached("model.safetensors"))).unwrap();
    *hub.lock().unwrap() = Hub { newer_commit: Some("beef"), ..Hub::default() };
    site.run(PROFILE).await;
    assert_eq!(hub.lock().unwrap().revisions, ["main", COMMIT, COMMIT]);
    assert_eq!(site.read("cache/models--mine--tiny/refs/main"), COMMIT);
}

#[tokio::test]
async fn offline_the_cache_alone_is_used() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let hub = start_hub(&mut site).await;
    site.run(PROFILE).await;
    hub.lock().unwrap().revisions.clear();
    site.env.push(("HF_HUB_OFFLINE", "true".into()));
    site.run(PROFILE).await;
    assert_has(&site.fails(&PROFILE.replace("tiny", "other")).await, "HF_HUB_OFFLINE");
    let default_encoder = site.path("cache/models--sentence-transformers--all-MiniLM-L6-v2");
    fs::rename(site.path("cache/models--mine--tiny"), default_encoder).unwrap();
    site.run(&PROFILE.replace(":mine/tiny", "")).await;
    assert!(hub.lock().unwrap().revisions.is_empty());
}

#[tokio::test]
async fn what_is_downloaded_by_default_is_asked_for_by_its_commit() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let hub = start_hub(&mut site).await;
    site.run(&PROFILE.replace(":mine/tiny", "")).await;
    site.fails(&PROFILE.replace("static:mine/tiny", "transformer")).await;
    let starter = repository("router/starter/pool.toml");
    site.command(&format!("check --pool '{starter}'")).output().await.unwrap();
    let revisions: std::collections::BTreeSet<String> = hub.lock().unwrap().revisions.drain(..).collect();
    assert_eq!(revisions.iter().map(String::len).collect::<Vec<_>>(), [40; 4], "{revisions:?}");
}
