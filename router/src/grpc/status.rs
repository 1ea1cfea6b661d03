//! Refusals as gRPC statuses.

use crate::refusal::{Cause, Refusal};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// Clients drop trailers past 8 KiB, and the message is in them twice, once percent-encoded.
const MAX_MESSAGE_BYTES: usize = 1500;

impl From<Refusal> for Status {
    fn from(Refusal { cause, message, retry_after, cost_usd }: Refusal) -> Self {
        let code = match cause {
            Cause::Invalid | Cause::TooLong | Cause::TooExpensive => Code::InvalidArgument,
            Cause::TooLarge => Code::OutOfRange,
            Cause::NotFound => Code::NotFound,
            Cause::Unauthenticated => Code::Unauthenticated,
            Cause::Forbidden => Code::PermissionDenied,
            Cause::NotReady => Code::FailedPrecondition,
            Cause::Overloaded | Cause::BudgetSpent => Code::ResourceExhausted,
            Cause::Unavailable => Code::Unavailable,
            Cause::Aborted => Code::Aborted,
            Cause::Expired => Code::DeadlineExceeded,
            Cause::Cancelled => Code::Cancelled,
            Cause::Internal => Code::Internal,
        };
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let mut status = match retry_after {
            Some(wait) => Self::with_error_details(code, message, ErrorDetails::with_retry_info(Some(wait))),
            None => Self::new(code, message),
        };
        if let Ok(cost) = cost_usd.to_string().parse() {
            status.metadata_mut().insert("atlas-cost-usd", cost);
        }
        status
    }
}
