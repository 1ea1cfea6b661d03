//! Tests of the built binary, through real sockets. The ignored ones need what `.ci/run` installs.
#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod billing;
mod collect;
mod conversations;
mod deploy;
mod evaluation;
mod failures;
mod harness;
mod isolation;
mod load;
mod logs;
mod mcp;
mod memory;
mod openai;
mod policy;
mod profiles;
mod real;
mod released;
mod reprofiling;
mod requests;
mod state;
mod streaming;
mod surface;
mod tenants;
