//! The bill of one call to a model. It is paid however the call ends.
//!
//! An upstream charges for reasoning that it does not show, and tells how much only at the end of its reply. So a call
//! that its run abandons is read to its end in the background, and the caller then pays the rest.

use super::{
    counts::{Counts, Sent},
    place::Endpoint,
};
use crate::{
    Caller, Charge, Meter, Purpose,
    budget::Reservation,
    limits::Permit,
    model::{Backend, Call, Chunks},
};
use atlas_router_core::{Chunk, Failure, Usage};
use futures::StreamExt;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, timeout_at},
};

/// Between two looks at whether the model of an abandoned call has been ejected. No ejection is shorter.
const EJECTION_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// How long past the model's timeout an abandoned call is still read. The longest reasoning takes about this long.
const OVERTIME: Duration = Duration::from_mins(20);

/// Who pays for a call, and what the call holds until it has been paid for.
pub(super) struct Payment {
    pub endpoint: Arc<Endpoint>,
    pub caller: Arc<dyn Caller>,
    pub purpose: Purpose,
    pub reservation: Reservation,
    /// Its place among the model's calls.
    pub permit: Option<Arc<Permit>>,
}

/// Is paid, and added to the meter, when it is dropped.
pub(super) struct Bill<'a> {
    pub meter: &'a mut Meter,
    call: &'a Call<'a>,
    payment: Payment,
    reading: Reading,
    /// When the model's time is up, unless it says more.
    pub deadline: Instant,
}

/// A reply as it comes from the model.
#[derive(Default)]
struct Reading {
    /// `None` once it has ended.
    chunks: Option<Chunks>,
    counts: Counts,
    billable: Arc<AtomicBool>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Chunk>, Failure> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        let next = chunks.next().await.transpose();
        let chunk = next.as_ref().ok().and_then(Option::as_ref);
        if let Some(chunk) = chunk {
            self.billable.store(self.counts.add(chunk), Relaxed);
        }
        if chunk.is_none_or(|chunk| chunk.is_last || chunk.error.is_some()) {
            self.chunks = None;
        }
        next
    }
}

impl<'a> Bill<'a> {
    pub fn new(meter: &'a mut Meter, call: &'a Call<'a>, payment: Payment, chunks: Chunks) -> Self {
        let reading = Reading { chunks: Some(chunks), counts: Counts::default(), billable: call.billable.clone() };
        let deadline = Instant::now() + payment.endpoint.spec.timeout;
        Self { meter, call, payment, reading, deadline }
    }

    /// The reply's next chunk, which is counted.
    pub async fn next(&mut self) -> Result<Option<Chunk>, Failure> {
        self.reading.next().await
    }

    pub fn reported_input(&self) -> Option<Usage> {
        self.reading.counts.reported_input(&self.payment.endpoint, Sent::Prompt(self.call.prompt))
    }

    /// A local model hides nothing, and nor does one whose output is free.
    fn may_have_more_to_pay(&self) -> bool {
        let Payment { endpoint, purpose, .. } = &self.payment;
        let may_hide_a_charge = matches!(endpoint.backend, Backend::Remote(_)) && endpoint.spec.prices.output > 0.0;
        *purpose == Purpose::Run && may_hide_a_charge && self.reading.chunks.is_some()
    }
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        if !self.reading.billable.load(Relaxed) {
            return;
        }
        let Payment { endpoint, caller, purpose, .. } = &self.payment;
        let sent = Sent::Prompt(self.call.prompt);
        let is_abandoned = self.may_have_more_to_pay() && Handle::try_current().is_ok();
        let counts = self.reading.counts;
        let (usage, usd) = if is_abandoned { counts.so_far(endpoint, sent) } else { counts.total(endpoint, sent) };
        self.meter.tokens_usd += usd;
        self.meter.note_bill(usage, usd);
        self.meter.last_call = Some(usage);
        self.meter.usage = self.meter.usage + usage;
        caller.pay(Charge { model: &endpoint.name, usage, usd, purpose: *purpose });
        if is_abandoned {
            let endpoint = endpoint.clone();
            let mut payment = endpoint.payment(caller, Purpose::Abandoned);
            payment.permit = self.payment.permit.take();
            payment.reservation = std::mem::take(&mut self.payment.reservation);
            payment.reservation.abandon();
            let reading = std::mem::take(&mut self.reading);
            let rest = Rest { payment, reading, sent: sent.measured(), paid: usage, paid_usd: usd };
            endpoint.resources.abandoned.spawn(rest.read(self.deadline));
        }
    }
}

/// What remains of an abandoned call. It is paid for when it is dropped.
struct Rest {
    payment: Payment,
    reading: Reading,
    sent: Sent<'static>,
    paid: Usage,
    paid_usd: f64,
}

impl Rest {
    async fn read(mut self, deadline: Instant) {
        if timeout_at(deadline, self.read_to_end()).await.is_ok() {
            return;
        }
        // Calls that hang for good must not use up the model's places, so those that are overdue have their own.
        self.payment.permit = None;
        if let Some(_place) = self.payment.endpoint.resources.overdue_calls.try_acquire(self.payment.caller.as_ref(), 1)
        {
            timeout_at(deadline + OVERTIME, self.read_to_end()).await.ok();
        }
    }

    async fn read_to_end(&mut self) {
        // A model that is down will tell nothing, and its hung calls must not keep it busy once it is back.
        let ejection = async {
            while !self.payment.endpoint.health.is_ejected() {
                sleep(EJECTION_CHECK_PAUSE).await;
            }
        };
        let end = async { while let Ok(Some(_)) = self.reading.next().await {} };
        tokio::select! {
            () = end => {}
            () = ejection => {}
        }
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        let Payment { endpoint, caller, purpose, .. } = &self.payment;
        let (total, total_usd) = self.reading.counts.total(endpoint, self.sent);
        if !self.reading.billable.load(Relaxed) || total_usd <= self.paid_usd {
            return;
        }
        let usage = Usage {
            input_tokens: total.input_tokens.saturating_sub(self.paid.input_tokens),
            output_tokens: total.output_tokens.saturating_sub(self.paid.output_tokens),
            ..total
        };
        caller.pay(Charge { model: &endpoint.name, usage, usd: total_usd - self.paid_usd, purpose: *purpose });
    }
}
