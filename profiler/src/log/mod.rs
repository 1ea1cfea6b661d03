//! Outcome logs and query files, in each format that users bring.

mod array;
mod columns;
mod count;
mod formats;
mod grading;
mod harness;
mod image;
mod json;
mod lines;
mod original;
mod permission;
mod record;
mod reply;
mod request;
mod request_log;
mod row;
mod sample;
mod sheet;
mod source;
mod spans;
mod stream;
mod task;

pub use formats::{json_lines, records, records_and_faults, records_with_originals};
pub use grading::{ASSUMED, CONSENSUS, Criterion, EarlierGrade, Grader, Labeller, Reference, RubricGroup};
pub use lines::SEALED;
pub use original::union;
pub use record::{Outcome, Record, Score};
pub use reply::{ExampleRunner, LoggedCall};
pub use row::{Graded, Row, conversation_hash};
pub(crate) use sample::Sample;
pub use source::{LogFile, Split};
pub use stream::Log;
pub use task::{WholeTask, tasks_in};
