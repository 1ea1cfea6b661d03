//! The interface of a tool, and the ways of using one that several tools share.

mod child;
mod converse;
mod data;
mod images;
mod interface;
mod programs;
mod search;
mod session;
mod web_service;

pub(crate) use child::limited_command;
pub(crate) use converse::{converse, instructed};
pub(crate) use data::{DATA_RULE, quoted};
pub(crate) use images::{answer_from_readings, images_in, reading_images};
pub(crate) use interface::{Context, Effort, Helper, Run, Tool, read_settings, takes_no_settings};
pub(crate) use programs::{Manual, run_with_programs};
pub(crate) use search::{Found, RESULTS, Searcher, answer_from_search};
pub(crate) use session::{Output, Session, string_function};
pub(crate) use web_service::WebService;
