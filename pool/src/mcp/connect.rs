//! Opening a connection to a server.

use super::{
    http::HttpClient,
    stdio,
    transport::{Address, Transport},
};
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, RoleClient,
    model::ProtocolVersion,
    service::RunningService,
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn connect(name: &str, transport: &Transport) -> Result<RunningService<RoleClient, ()>, BoxError> {
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::V_2026_07_28], legacy_version: None };
    match transport {
        Transport::Stdio(program) => {
            let transport = stdio::start(name, program)?;
            Ok(().serve_with_lifecycle(transport, lifecycle).await?)
        }
        Transport::Http(address) => {
            let transport = StreamableHttpClientTransport::with_client(HttpClient::new()?, http_config(address)?);
            Ok(().serve_with_lifecycle(transport, lifecycle).await?)
        }
    }
}

fn http_config(address: &Address) -> Result<StreamableHttpClientTransportConfig, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(address.url.as_str());
    // Whether a call may be repeated is decided in `Server::call`.
    config.reinit_on_expired_session = false;
    for (name, value) in &address.headers {
        // A whole header that is pasted in place of the name would hold the key.
        let parsed_name = name.parse().map_err(|_| "a header's name has a character that HTTP does not allow")?;
        let value = value.parse().map_err(|_| format!("the header {name} has a character that HTTP does not allow"))?;
        config.custom_headers.insert(parsed_name, value);
    }
    if let Some(variable) = &address.api_key_env {
        let key = std::env::var(variable).map_err(|_| format!("the API key is missing: set {variable}"))?;
        config.auth_header = Some(key);
    }
    Ok(config)
}
