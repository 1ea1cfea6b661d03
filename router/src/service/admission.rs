//! Whether a request may come in. It is settled before the body is read, and nothing is served without it.

use crate::{
    metrics,
    refusal::{Cause, Refusal, Result},
    tenant::Tenant,
};
use atlas_router_pool::{
    Caller, Charge,
    limits::{FairQueue, Limiter, Permit, cores},
};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

/// A million tokens are about 4 MB. The rest is room for images.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
/// About what a request takes besides its body: a stream, a task and its state.
const REQUEST_OVERHEAD_BYTES: usize = 8 << 10;
/// From this size, reading a request takes long enough to hold up others on its thread.
const LARGE_REQUEST_BYTES: usize = 1 << 20;
/// About a second of writes to a disk.
const MAX_GRADES_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Rpc {
    Route,
    Decide,
    Think,
    Feedback,
}

/// What the operator allows one replica.
#[derive(Clone, Copy)]
pub struct Limits {
    pub routes_in_flight: usize,
    pub bytes_in_flight: usize,
    /// The longest that a request may take.
    pub timeout: Duration,
}

/// The room that a replica has for requests, which its tenants share.
pub(super) struct Capacity {
    pub timeout: Duration,
    routes: Limiter,
    grades: Limiter,
    bytes: Limiter,
    /// For work that would hold up an async thread.
    pub blocking: FairQueue,
    unnamed_small: Unnamed,
    unnamed_large: Unnamed,
}

/// A request's right to be served, and to the memory that it takes.
pub struct Admission {
    pub tenant: Arc<Tenant>,
    pub memory: Memory,
    pub arrived: Instant,
    _slot: Option<Permit>,
}

/// A request's part of the bytes in flight.
pub struct Memory {
    permit: Permit,
    /// When the request must have ended.
    pub deadline: Instant,
}

impl Capacity {
    pub fn new(limits: Limits) -> Self {
        Self {
            timeout: limits.timeout,
            routes: Limiter::new(limits.routes_in_flight),
            grades: Limiter::new(MAX_GRADES_IN_FLIGHT),
            bytes: Limiter::new(limits.bytes_in_flight),
            blocking: FairQueue::new(cores()),
            // No tenant's name has a space.
            unnamed_small: Unnamed("small uploads".into()),
            unnamed_large: Unnamed("large uploads".into()),
        }
    }

    pub fn admit(&self, tenant: &Arc<Tenant>, rpc: Rpc) -> Result<Admission> {
        let slots = match rpc {
            Rpc::Route => {
                tenant.check_rate()?;
                tenant.check_budget()?;
                if tenant.account.backlog.is_full() {
                    return Err(Cause::Overloaded.because("the limit on answers that have not been read is reached"));
                }
                Some(&self.routes)
            }
            Rpc::Decide | Rpc::Think => {
                tenant.check_rate()?;
                None
            }
            Rpc::Feedback => {
                tenant.check_feedback_rate()?;
                Some(&self.grades)
            }
        };
        let full = || Cause::Overloaded.because("the limit on requests in flight is reached");
        let slot = slots.map(|slots| slots.try_acquire(tenant.as_ref(), 1).ok_or_else(full)).transpose()?;
        let memory = self.memory_for(tenant.as_ref())?;
        Ok(Admission { tenant: tenant.clone(), memory, arrived: Instant::now(), _slot: slot })
    }

    /// For a gRPC message that has yet to say which tenant it is for. Large ones cannot crowd out small ones.
    pub fn memory_for_unnamed(&self, bytes: usize) -> Result<Memory> {
        self.memory_for(if bytes < LARGE_REQUEST_BYTES { &self.unnamed_small } else { &self.unnamed_large })
    }

    fn memory_for(&self, caller: &dyn Caller) -> Result<Memory> {
        let mut memory = Memory { permit: self.bytes.empty_permit(caller), deadline: Instant::now() + self.timeout };
        memory.hold(0)?;
        Ok(memory)
    }

    pub fn is_idle(&self) -> bool {
        self.routes.is_idle()
    }
}

impl Memory {
    /// Makes room for a request of this size in all.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        if self.permit.try_grow_to(bytes + REQUEST_OVERHEAD_BYTES) {
            return Ok(());
        }
        Err(Cause::Overloaded.because("the limit on bytes of requests in flight is reached"))
    }

    pub fn bytes(&self) -> usize {
        self.permit.amount() - REQUEST_OVERHEAD_BYTES
    }

    pub(super) fn is_large(&self) -> bool {
        self.bytes() >= LARGE_REQUEST_BYTES
    }
}

impl Admission {
    /// Counts a refusal against the tenant.
    pub fn counted(&self, refusal: Refusal) -> Refusal {
        metrics::refused(Some(&self.tenant.name), refusal.cause);
        refusal
    }
}

struct Unnamed(Arc<str>);

impl Caller for Unnamed {
    fn name(&self) -> &Arc<str> {
        &self.0
    }

    fn is_sharing(&self) -> bool {
        true
    }

    /// It only uploads, and so is never charged.
    fn pay(&self, _charge: Charge<'_>) {}
}
