//! The command line. Results go to stdout; progress and logs go to stderr.

mod check;
mod client;
mod collect;
mod compare;
mod eval;
mod eval_planner;
mod explain;
mod export;
mod feedback;
mod grade;
mod init;
mod inputs;
mod learn;
mod output;
mod profile;
mod publish;
mod route;
mod serve;
mod spend;
mod tenant;
mod tools;

use crate::log_queue::LogQueue;
use clap::{Parser, Subcommand, ValueEnum};
use output::Output;
use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};
use tracing_subscriber::{EnvFilter, fmt::writer::BoxMakeWriter};

/// For blocking work that is still running when a command has ended, such as a download.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(1);
/// These log what MCP servers say, which may quote a query. No level in RUST_LOG lets that into the log of `serve`.
const UPSTREAM_TEXT_OFF: [&str; 2] = ["rmcp=off", "atlas_router_pool::mcp::stdio=off"];

/// Answers each query with the model and tool that are worth their price for it.
#[derive(Parser)]
#[command(name = "atlas-router", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// How to write logs. RUST_LOG sets their level
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 100)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Write a pool from a LiteLLM config, or from a server's list of models
    Init(init::Init),
    /// Run the service. Without files, it serves a small demonstration
    Serve(serve::Serve),
    /// Make a profile from traffic or request logs, with no labels, and say what it saves
    Learn(learn::Learn),
    /// Answer one query, in process or through a server
    Route(route::RouteArgs),
    /// Try each endpoint and tool of a pool with a few tiny calls, and say what would fix those that fail
    Check(check::CheckArgs),
    /// Run every pair on every query, and write the graded outcomes
    Collect(collect::Collect),
    /// Grade a log's replies again, without calling the pairs
    Grade(grade::GradeArgs),
    /// Make a profile from outcome logs
    Profile(profile::MakeProfile),
    /// Add a policy for unfamiliar queries to a profile
    Train(profile::Train),
    /// Replay outcome logs, and show what routing saves
    Eval(eval::Eval),
    /// Show a profile's clusters, and the pairs that win them
    Inspect(profile::Inspect),
    /// Find the alpha that meets a budget or an accuracy
    Tune(eval::Tune),
    /// Manage a server's tenants and their keys
    Tenant(tenant::TenantArgs),
    /// Grade one of a server's answers, an agent's task or a whole session
    Feedback(feedback::Feedback),
    /// Show why a kept request got its model, and what its calls cost
    Explain(explain::Explain),
    /// Show what a server has spent, and an estimate of what it has saved, by day, tenant and model
    Spend(spend::SpendArgs),
    /// Measure what routing saved, and what it did to success, against the control group
    Compare(compare::Compare),
    /// Write a server's kept traffic as an outcome log or a query file
    Export(export::ExportArgs),
    /// Have every replica serve a new profile
    Publish(publish::Publish),
    /// Have every replica serve an earlier profile
    Rollback(publish::Rollback),
    /// Look among MCP tools
    #[command(subcommand)]
    Tools(tools::Tools),
    /// Have a model write queries for an MCP tool
    Synthesize(collect::Synthesize),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(&cli);
    let result = run(cli);
    LogQueue::finish();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(io::stderr(), "error: {}", output::printable(&describe(&error))).ok();
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, json, .. }: Cli) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let out = Output { json };
    let result = match command {
        Command::Init(command) => runtime.block_on(command.run(out)),
        Command::Serve(command) => runtime.block_on(command.run(out)),
        Command::Learn(command) => runtime.block_on(command.run(out)),
        Command::Route(command) => runtime.block_on(command.run(out)),
        Command::Check(command) => runtime.block_on(command.run(out)),
        Command::Collect(command) => runtime.block_on(command.run(out)),
        Command::Grade(command) => runtime.block_on(command.run(out)),
        Command::Profile(command) => command.run(out),
        Command::Train(command) => command.run(out),
        Command::Eval(command) => runtime.block_on(command.run(out)),
        Command::Inspect(command) => command.run(out),
        Command::Tune(command) => runtime.block_on(command.run(out)),
        Command::Tenant(command) => runtime.block_on(command.run(out)),
        Command::Feedback(command) => runtime.block_on(command.run(out)),
        Command::Explain(command) => runtime.block_on(command.run(out)),
        Command::Spend(command) => runtime.block_on(command.run(out)),
        Command::Compare(command) => runtime.block_on(command.run(out)),
        Command::Export(command) => runtime.block_on(command.run(out)),
        Command::Publish(command) => runtime.block_on(command.run(out)),
        Command::Rollback(command) => runtime.block_on(command.run(out)),
        Command::Tools(command) => runtime.block_on(command.run(out)),
        Command::Synthesize(command) => runtime.block_on(command.run(out)),
    };
    runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
    result
}

fn start_logging(cli: &Cli) {
    // Libraries may log what they carry, such as a query.
    let levels = match cli.command {
        Command::Route(_) | Command::Eval(_) => "atlas_router=info,atlas_router::service::report=warn",
        Command::Serve(_) => "atlas_router=info,opentelemetry_sdk=warn",
        _ => "atlas_router=info",
    };
    let mut filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(levels));
    let writer = if matches!(cli.command, Command::Serve(_)) {
        filter =
            UPSTREAM_TEXT_OFF.iter().flat_map(|directive| directive.parse()).fold(filter, EnvFilter::add_directive);
        LogQueue::start();
        BoxMakeWriter::new(|| LogQueue)
    } else {
        BoxMakeWriter::new(io::stderr)
    };
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).with_target(false);
    let logs = logs.with_ansi(io::stderr().is_terminal()).log_internal_errors(false);
    match (cli.log_format, &cli.command) {
        (LogFormat::Json, _) => logs.json().flatten_event(true).init(),
        (LogFormat::Text, Command::Serve(_)) => logs.init(),
        (LogFormat::Text, _) => logs.without_time().init(),
    }
}

/// An error and its causes, each said once.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().map(|cause| match cause.downcast_ref::<tonic::Status>() {
        Some(status) if status.code() == tonic::Code::Unauthenticated => {
            format!("{} (Unauthenticated; this command sends the key in ATLAS_API_KEY)", status.message())
        }
        Some(status) => format!("{} ({:?})", status.message(), status.code()),
        None => cause.to_string(),
    });
    causes
        .reduce(|said, cause| if said.contains(&cause) { said } else { format!("{said}: {cause}") })
        .unwrap_or_default()
}
