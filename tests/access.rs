//! Keys, TLS, and what must stay out of logs.

use crate::harness::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

#[tokio::test]
async fn a_key_decides_the_tenant_and_nothing_more() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env = vec![
        ("ATLAS_ADMIN_KEY", "root-secret\n".into()),
        ("ATLAS_API_KEY", "root-secret".into()),
        ("RUST_LOG", "atlas_router=trace".into()),
    ];
    let server = site.serve().await;
    let others = server.route(query(CAPITAL)).await.unwrap().id;
    site.run(&server.at("tenant set acme --alpha 1")).await;
    let made = site.json(&server.at("tenant key acme")).await;
    let key = made["key"].as_str().unwrap();

    let own = server.route(bearing(query(PRODUCT), key)).await.unwrap();
    assert_eq!(own.alpha, 1.0);
    server.router().feedback(bearing(grade(&own.id, 1.0), key)).await.unwrap();
    assert_refused(server.route(query(CAPITAL)).await, Code::Unauthenticated, "key");
    assert_refused(server.route(bearing(query(CAPITAL), "guess")).await, Code::Unauthenticated, "not known");
    assert_refused(server.route(bearing(query_of("default", CAPITAL), key)).await, Code::PermissionDenied, "another");
    assert_refused(
        server.router().feedback(bearing(grade(&others, 0.0), key)).await,
        Code::PermissionDenied,
        "another",
    );
    assert_refused(
        server.admin().list_tenants(bearing(v1::ListTenantsRequest {}, key)).await,
        Code::PermissionDenied,
        "Admin",
    );
    assert_refused(
        server.admin().list_tenants(v1::ListTenantsRequest {}).await,
        Code::Unauthenticated,
        "ATLAS_ADMIN_KEY",
    );
    let over_http = async |key| crate::openai::post(&server, json!({})).bearer_auth(key).send().await.unwrap().status();
    assert_eq!([over_http(key).await, over_http("guess").await], [200, 401]);

    let stored = String::from_utf8_lossy(&[site.bytes("state.db"), site.bytes("state.db-wal")].concat()).into_owned();
    eventually("it is logged", async || server.log().contains("acme")).await;
    for text in [server.log(), server.metrics_with("root-secret").await, stored] {
        assert_has(&text, "acme");
        assert!([key, "root-secret", CAPITAL, PRODUCT].iter().all(|secret| !text.contains(secret)));
    }
    site.run(&server.at(&format!("tenant key acme --revoke {}", made["id"].as_str().unwrap()))).await;
    assert_refused(server.route(bearing(query(CAPITAL), key)).await, Code::Unauthenticated, "revoked");
    assert_refused(server.route(query(CAPITAL)).await, Code::Unauthenticated, "key");
}

#[tokio::test]
async fn an_open_address_needs_keys() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    for addresses in ["--listen 0.0.0.0:0", "--listen 127.0.0.1:0 --http 0.0.0.0:0"] {
        assert_has(&site.fails(&format!("serve --profile main.profile {addresses}")).await, "--trust-network");
    }
}

#[tokio::test]
async fn behind_a_mesh_callers_need_no_key() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let server = site.serve_with("--profile main.profile --trust-network").await;
    site.run(&server.at("tenant key default")).await;
    assert_eq!(model(&server.decide(query(CAPITAL)).await.unwrap().pair), "small");
}

#[tokio::test]
async fn mutual_tls_admits_only_clients_of_the_authority() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    site.write("ca.pem", authority.pem());
    site.write(
        "cert.pem",
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap().pem(),
    );
    site.write("key.pem", key.serialize_pem());
    let identity = "--tls-cert cert.pem --tls-key key.pem";
    for (more, admitted) in [("", [false, true, true]), ("--tls-client-ca ca.pem", [false, false, true])] {
        let server = site.serve_with(&format!("--profile main.profile {identity} {more}")).await;
        for (flags, admitted) in ["", "--tls-ca ca.pem", &format!("--tls-ca ca.pem {identity}")].iter().zip(admitted) {
            let output = site.command(&server.at(&format!("tenant list {flags}"))).output().await.unwrap();
            assert_eq!(output.status.success(), admitted, "{more} / {flags}");
        }
    }
}

#[tokio::test]
async fn no_key_is_made_that_would_lock_the_operator_out() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    assert_has(&site.fails(&server.at("tenant key default")).await, "ATLAS_ADMIN_KEY");
    assert!(server.tenant("default").await.key_ids.is_empty());
}
