//! What a server shows, keeps and lets in under its default settings.

use crate::{harness::*, openai::post};
use std::{fs, os::unix::fs::PermissionsExt};

const DATABASE_FILES: [&str; 3] = ["state.db", "state.db-wal", "state.db-shm"];

fn is_on_disk(site: &Site, text: &str) -> bool {
    DATABASE_FILES.iter().any(|name| String::from_utf8_lossy(&site.bytes(name)).contains(text))
}

#[tokio::test]
async fn a_query_that_is_no_longer_kept_is_in_none_of_the_databases_files() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    for tenant in ["removed", "stopped", "staying"] {
        site.run(&server.at(&format!("tenant set {tenant} --keep-queries 7"))).await;
    }
    for n in 0..600 {
        let tenant = ["removed", "stopped", "staying"][n % 3];
        server.decide(query_of(tenant, &format!("secret of {tenant} {}", "and so on ".repeat(n)))).await.unwrap();
    }
    eventually("they are stored", async || is_on_disk(&site, "secret of removed")).await;
    site.run(&server.at("tenant remove removed")).await;
    assert!(!is_on_disk(&site, "secret of removed") && is_on_disk(&site, "secret of stopped"));
    site.run(&server.at("tenant set stopped --keep-queries 0")).await;
    assert!(!is_on_disk(&site, "secret of stopped") && is_on_disk(&site, "secret of staying"));
}

#[tokio::test]
async fn a_released_database_becomes_private_and_loses_the_text_of_its_profiles() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.push(("ATLAS_ADMIN_KEY", "admin".into()));
    fs::copy(repository("tests/fixtures/schema-1.db"), site.path("state.db")).unwrap();
    fs::set_permissions(site.path("state.db"), fs::Permissions::from_mode(0o644)).unwrap();
    let example = "capital of country";
    assert!(String::from_utf8_lossy(&site.bytes("state.db")).contains(example));
    let server = site.serve_with("--pool pool.toml").await;
    assert_eq!(server.announcement["profile_version"], "1");
    assert!(!is_on_disk(&site, example));
    for name in DATABASE_FILES {
        assert_eq!(fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[tokio::test]
async fn metrics_need_the_admin_key_except_on_their_own_port() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.extend([("ATLAS_ADMIN_KEY", "admin".into()), ("ATLAS_API_KEY", "admin".into())]);
    let server =
        site.serve_with("--profile main.profile --pool pool.toml --http 127.0.0.1:0 --metrics 127.0.0.1:0").await;
    server.route(query(CAPITAL)).await.unwrap();
    let key = site.json(&server.at("tenant key default")).await["key"].as_str().unwrap().to_owned();
    let get = async |url: String, key: &str| http().get(url).bearer_auth(key).send().await.unwrap();
    for (key, status) in [("", 401), (key.as_str(), 403), ("admin", 200)] {
        assert_eq!(get(format!("{}/metrics", server.http), key).await.status(), status);
    }
    let own_port = format!("http://{}", server.announcement["metrics"].as_str().unwrap());
    assert_has(&get(format!("{own_port}/metrics"), "").await.text().await.unwrap(), "atlas_spent_dollars");
    assert_eq!(get(format!("{own_port}/v1/models"), "admin").await.status(), 404);
}

#[tokio::test]
async fn a_web_page_cannot_call_a_server_that_needs_no_key() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    let flags = "--http 127.0.0.1:0 --metrics 127.0.0.1:0 --cors-origin https://app.example";
    let server = site.serve_with(&format!("--profile main.profile --pool pool.toml {flags}")).await;
    for (name, value, status) in [
        ("origin", "http://pages.example", 403),
        ("origin", "null", 403),
        ("host", "pages.example:8080", 403),
        ("host", "localhost.pages.example", 403),
        ("host", "127.0.0.1.pages.example", 403),
        ("origin", "https://app.example", 200),
        ("host", "localhost:8080", 200),
        ("host", "[::1]:8080", 200),
        ("host", "host.docker.internal:8080", 200),
    ] {
        assert_eq!(post(&server, json!({})).header(name, value).send().await.unwrap().status(), status, "{value}");
    }
    assert_eq!(upstream.requests().len(), 4);

    let client = http();
    let rebound = client.get(format!("http://{}/metrics", server.announcement["metrics"].as_str().unwrap()));
    assert_eq!(rebound.header("host", "pages.example").send().await.unwrap().status(), 403);
    // A form may post any bytes as plain text, such as a gRPC message that names a new tenant.
    let form = client.post(format!("http://{}/atlas.router.v1.Admin/SetTenant", server.address));
    let form = form.header("content-type", "text/plain").header("origin", "http://pages.example");
    assert_eq!(form.body(&b"\0\0\0\0\x03\x0a\x01x"[..]).send().await.unwrap().status(), 403);
    assert_has(&site.fails(&server.at("tenant get x")).await, "no tenant");
}

#[tokio::test]
async fn a_new_tenant_gets_documents_only_by_name() {
    let site = Site::empty();
    site.write_pool(&Upstream::start().await, "", "");
    fs::create_dir(site.path("papers")).unwrap();
    site.write("papers/a.md", "Query 1 is about salaries.");
    site.prefer_tool("builtin = 'documents'\npath = 'papers'").await;
    let mut site = site;
    site.env.push(("XDG_CACHE_HOME", site.path("cache").display().to_string()));
    let server = site.serve().await;
    for (tenant, tools, expected) in [("default", "", "t"), ("acme", "", ""), ("acme", "--tools @public,t", "t")] {
        site.run(&server.at(&format!("tenant set {tenant} --alpha 0 {tools}"))).await;
        assert_eq!(server.route(query_of(tenant, "Query 1")).await.unwrap().pair.unwrap().tool, expected, "{tenant}");
    }
}

#[tokio::test]
async fn nothing_that_a_model_or_an_mcp_server_says_reaches_the_log() {
    let error = json!({"code": "the_secret", "type": "the_secret", "message": "the_secret"});
    let upstream =
        Upstream::scripted(move |_| Act::Refuse { status: 400, error: error.clone(), retry_after: None }).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let refusing = axum::Router::new().fallback(async || (axum::http::StatusCode::BAD_GATEWAY, "the_secret"));
    tokio::spawn(axum::serve(listener, refusing).into_future());
    let mut site = Site::empty();
    site.env.push(("RUST_LOG", "debug".into()));
    let servers =
        json!({"web": {"url": url}, "loud": {"command": "sh", "args": ["-c", "echo the_ secret | tr -d ' ' >&2"]}});
    let server = site.serve_kit(&upstream, servers, "").await;
    let named = v1::RouteRequest { model: "small".into(), ..query(CAPITAL) };
    assert_refused(server.route(named).await, Code::InvalidArgument, "the_secret");
    for cause in ["HTTP 400", "HTTP 502", "closed the connection"] {
        eventually(cause, async || server.log().contains(cause)).await;
    }
    assert!(!server.log().contains("the_secret"), "{}", server.log());
}
