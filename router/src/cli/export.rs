//! `export`.

use super::{
    Output,
    client::Server,
    inputs::{check_not_table, check_output, count, moment},
};
use crate::grpc::settings_from_wire;
use anyhow::Context;
use atlas_router_core::{Json, Permission};
use atlas_router_profiler::{ProfileFile, log::union, write_privately};
use atlas_router_proto::v1;
use jiff::Timestamp;
use serde_json::json;
use std::{collections::HashMap, io, path::PathBuf};

/// `collect` pays for every pair on each query, so by default it gets a sample.
const QUERY_SAMPLE: usize = 1000;
/// How a request says that it wants every line.
const NO_LIMIT: usize = 0;

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Write distinct queries for `collect`, novel ones first, in place of graded traffic
    #[arg(long)]
    queries: bool,
    /// Write the profile in service, for `profile --from`, in place of traffic
    #[arg(long, conflicts_with_all = ["queries", "tenant", "since", "limit"])]
    live_profile: bool,
    /// Only this tenant's traffic
    #[arg(long)]
    tenant: Option<String>,
    /// Only traffic from this date or time on, such as 2026-03-01. UTC unless it has an offset
    #[arg(long, value_name = "DATE", value_parser = moment)]
    since: Option<Timestamp>,
    /// The most lines to write [default: all, or 1000 with --queries]
    #[arg(long, value_name = "N", value_parser = count)]
    limit: Option<usize>,
    #[command(flatten)]
    server: Server,
}

impl ExportArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, [])?;
        if self.live_profile { self.write_profile(out).await } else { self.write_traffic(out).await }
    }

    async fn write_profile(self, out: Output) -> anyhow::Result<()> {
        let mut admin = self.server.admin().await?;
        let live = admin.get_profile(v1::GetProfileRequest {}).await?.into_inner();
        ProfileFile::from_bytes(&live.profile)?.save(&self.out)?;
        out.show(&json!({"profile_version": live.version}), || {
            format!("Wrote the profile {} to {}.", live.version, self.out.display())
        })
    }

    async fn write_traffic(self, out: Output) -> anyhow::Result<()> {
        check_not_table(&self.out)?;
        let default_limit = if self.queries { QUERY_SAMPLE } else { NO_LIMIT };
        let request = v1::ExportRequest {
            tenant: self.tenant.unwrap_or_default(),
            since: self.since.map_or(0, Timestamp::as_second),
            queries: self.queries,
            tasks: false,
            limit: self.limit.unwrap_or(default_limit) as u64,
        };
        let mut admin = self.server.admin().await?;
        let mut permissions = HashMap::new();
        for tenant in admin.list_tenants(v1::ListTenantsRequest {}).await?.into_inner().tenants {
            let settings = settings_from_wire(&tenant)?;
            permissions.insert(tenant.name, settings.may_use);
        }
        let mut lines = admin.export(request).await?.into_inner();
        // An empty export must not replace the file.
        let first = lines.message().await?.context(
            "there is nothing to export: traffic is kept for tenants with --keep-queries, and graded by Feedback",
        )?;

        let runtime = tokio::runtime::Handle::current();
        let mut next = Some(first);
        let mut written = 0;
        tokio::task::block_in_place(|| {
            write_privately(&self.out, |file| {
                while let Some(v1::ExportResponse { line }) = next.take() {
                    let line = with_permission(line, &permissions).map_err(io::Error::other)?;
                    writeln!(file, "{line}")?;
                    written += 1;
                    next = runtime.block_on(lines.message()).map_err(|status| io::Error::other(status.message()))?;
                }
                Ok(())
            })
        })?;
        out.show(&json!({"lines": written}), || format!("Wrote {written} lines to {}.", self.out.display()))
    }
}

/// The line says what its tenant may use, since the commands that read it may have no server to ask.
fn with_permission(line: String, permissions: &HashMap<String, Permission>) -> Result<Json, String> {
    let line = Json::parse(line)?;
    let tenant = line.field("tenant").and_then(|name| name.text()).unwrap_or_default().to_string();
    let permission = permissions.get(&tenant).ok_or_else(|| format!("the tenant {tenant} has changed: try again"))?;
    if permission.is_unlimited() {
        return Ok(line);
    }
    Ok(union(&line, &Json::object([("may_use", Json::of(permission))])))
}
