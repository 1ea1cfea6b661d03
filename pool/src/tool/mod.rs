//! The interface of a tool, and the ways of using one that several tools share.

mod converse;
mod interface;
mod programs;
mod session;

pub(crate) use converse::converse;
pub(crate) use interface::{Context, Run, Tool, takes_no_settings};
pub(crate) use programs::{Manual, run_with_programs};
pub(crate) use session::{Output, Session, string_function};
