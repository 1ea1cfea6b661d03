//! Tests of the built binary, through real sockets. The ignored ones need what `.ci/run` installs.
#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod collect;
mod deploy;
mod evaluation;
mod failures;
mod harness;
mod load;
mod logs;
mod mcp;
mod openai;
mod policy;
mod profiles;
mod real;
mod released;
mod reprofiling;
mod requests;
mod state;
mod streaming;
mod tenants;
