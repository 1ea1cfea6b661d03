//! Opening a connection to a server.

use super::{
    http::HttpClient,
    stdio,
    transport::{Secrets, Transport},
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
        Transport::Stdio { command, args, env: Secrets(env) } => {
            let transport = stdio::start(name, command, args, env)?;
            Ok(().serve_with_lifecycle(transport, lifecycle).await?)
        }
        Transport::Http { url, api_key_env, headers: Secrets(headers) } => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            // Whether a call may be repeated is decided in `Server::call`.
            config.reinit_on_expired_session = false;
            for (name, value) in headers {
                config.custom_headers.insert(name.parse()?, value.parse()?);
            }
            if let Some(variable) = api_key_env {
                let key = std::env::var(variable).map_err(|_| format!("the API key is missing: set {variable}"))?;
                config.auth_header = Some(key);
            }
            let transport = StreamableHttpClientTransport::with_client(HttpClient::new()?, config);
            let service = ().serve_with_lifecycle(transport, lifecycle).await;
            // Some servers take their key in the address.
            Ok(service.map_err(|error| error.to_string().replace(url, "[url]"))?)
        }
    }
}
