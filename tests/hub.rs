//! Models from a hub on loopback, by way of a cache that may be damaged.

use crate::harness::*;
use axum::{
    extract::Path,
    http::{Method, StatusCode},
    routing::get,
};
use std::{
    fs,
    sync::{Arc, Mutex},
};

const COMMIT: &str = "c0ffee";
const PROFILE: &str = "profile --pool pool.toml --outcomes log.jsonl --out main.profile --encoder static:mine/tiny";

/// Has the folder `encoder` as its one model. Returns the names of the files downloaded.
async fn start_hub(site: &mut Site) -> Arc<Mutex<Vec<String>>> {
    let folder = site.path("encoder");
    let downloads = Arc::new(Mutex::new(Vec::new()));
    let noted = downloads.clone();
    let serve = move |method: Method, Path(file): Path<String>| async move {
        let content = fs::read(folder.join(&file)).map_err(|_| StatusCode::NOT_FOUND)?;
        if method == Method::GET {
            noted.lock().unwrap().push(file);
        }
        Ok::<_, StatusCode>(([("x-repo-commit", COMMIT)], content))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    site.env.extend([
        ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("HF_HUB_CACHE", site.path("cache").display().to_string()),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1".into()),
    ]);
    let routes = axum::Router::new().route("/mine/tiny/resolve/main/{file}", get(serve));
    tokio::spawn(axum::serve(listener, routes).into_future());
    downloads
}

fn cached(file: &str) -> String {
    format!("cache/models--mine--tiny/snapshots/{COMMIT}/{file}")
}

#[tokio::test]
async fn a_damaged_cached_file_is_fetched_again_once() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let downloads = start_hub(&mut site).await;
    site.run(PROFILE).await;
    for file in ["tokenizer.json", "model.safetensors"] {
        let whole = site.bytes(&cached(file));
        for damaged in [&whole[..whole.len() / 2], b"<html>Sign in</html>"] {
            downloads.lock().unwrap().clear();
            site.write(&cached(file), damaged);
            site.run(PROFILE).await;
            site.run(PROFILE).await;
            assert_eq!(*downloads.lock().unwrap(), [file]);
        }
    }
    site.write(&cached("model.safetensors"), "");
    fs::remove_file(site.path("encoder/model.safetensors")).unwrap();
    assert_has(&site.fails(PROFILE).await, "model.safetensors is damaged, and cannot be replaced");
}
