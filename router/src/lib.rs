//! The inside of the `atlas-router` binary, with no API of its own to depend on. Clients use `atlas-router-proto`.
#![doc(hidden)]

pub mod cli;
mod control;
mod grpc;
mod http;
mod listen;
mod log_queue;
mod metrics;
mod refusal;
mod service;
mod starter;
mod store;
mod telemetry;
mod tenant;
mod upload;
