//! A replica's open connections: how many there may be, and which one gives way.

use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// A client makes its first request at once. A gRPC channel that connected early reconnects unnoticed.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Each connection takes some tens of kilobytes, even when it is idle.
const MAX_CONNECTIONS: u64 = 10_000;
/// Half are for callers. The rest are for upstreams, tools and the database.
const DESCRIPTORS_PER_CONNECTION: u64 = 2;
/// What Linux starts a process with.
const USUAL_DESCRIPTORS: u64 = 1024;

pub struct Connections {
    pub capacity: usize,
    /// A request that has been open for longer is only waiting for a reader that has stalled.
    request_timeout: Duration,
    open: Mutex<HashMap<u64, Arc<Connection>>>,
}

pub(super) struct Connection {
    id: u64,
    activity: Mutex<Activity>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy)]
struct Activity {
    has_spoken: bool,
    requests_in_flight: usize,
    /// When it opened, or a request last began, was sent a piece of its answer or ended.
    latest: Instant,
}

impl Connections {
    pub fn new(request_timeout: Duration) -> Self {
        let descriptors = raise_descriptor_limit(MAX_CONNECTIONS * DESCRIPTORS_PER_CONNECTION);
        let capacity = (descriptors / DESCRIPTORS_PER_CONNECTION).min(MAX_CONNECTIONS) as usize;
        Self { capacity, request_timeout, open: Mutex::default() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.open.lock().len() >= self.capacity
    }

    pub(super) fn add(&self) -> Arc<Connection> {
        let activity = Activity { has_spoken: false, requests_in_flight: 0, latest: Instant::now() };
        let connection = Connection { id: rand::random(), activity: Mutex::new(activity), evicted: Default::default() };
        let connection = Arc::new(connection);
        self.open.lock().insert(connection.id, connection.clone());
        connection
    }

    pub(super) fn remove(&self, connection: &Connection) {
        self.open.lock().remove(&connection.id);
    }

    /// Closes the connection that has been silent the longest, or else idle the longest. False if all are busy.
    pub(super) fn evict_one(&self) -> bool {
        let mut open = self.open.lock();
        let is_busy =
            |activity: &Activity| activity.requests_in_flight > 0 && activity.latest.elapsed() <= self.request_timeout;
        let activities = open.values().map(|connection| (connection.id, *connection.activity.lock()));
        let idle = activities.filter(|(_, activity)| !is_busy(activity));
        let victim = idle.min_by_key(|(_, activity)| (activity.has_spoken, activity.latest));
        let Some(connection) = victim.and_then(|(id, _)| open.remove(&id)) else { return false };
        connection.evicted.cancel();
        true
    }
}

impl Connection {
    pub fn note_request(&self) {
        let mut activity = self.activity.lock();
        activity.has_spoken = true;
        activity.latest = Instant::now();
    }

    /// The connection is busy until the result is dropped.
    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.note_request();
        self.activity.lock().requests_in_flight += 1;
        Busy(self.clone())
    }

    /// Ends when the connection should be closed. Without an `idle_timeout`, one that has made a request may stay.
    pub async fn unwanted(&self, idle_timeout: Option<Duration>) {
        self.evicted.run_until_cancelled(self.timed_out(idle_timeout)).await;
    }

    async fn timed_out(&self, idle_timeout: Option<Duration>) {
        loop {
            let Activity { has_spoken, requests_in_flight, latest } = *self.activity.lock();
            let deadline = match idle_timeout {
                _ if !has_spoken => latest + FIRST_REQUEST_TIMEOUT,
                None => return std::future::pending().await,
                Some(timeout) if requests_in_flight > 0 => Instant::now() + timeout,
                Some(timeout) => latest + timeout,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

pub(super) struct Busy(Arc<Connection>);

impl Busy {
    /// A stream that is being read is not stalled, however long it has lasted.
    pub fn note_progress(&self) {
        self.0.note_request();
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.requests_in_flight -= 1;
        activity.latest = Instant::now();
    }
}

/// Raises the soft limit toward `wanted`, as far as the hard limit allows, and returns it.
fn raise_descriptor_limit(wanted: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return USUAL_DESCRIPTORS;
    }
    let raised = libc::rlimit { rlim_cur: wanted.min(limit.rlim_max).max(limit.rlim_cur), ..limit };
    // SAFETY: the pointer is to a live value.
    let is_raised = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0;
    if is_raised { raised.rlim_cur } else { limit.rlim_cur }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use tokio::time::{advance, timeout};

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_closed_when_it_is_silent_or_idle_but_not_a_channel_that_has_made_a_call() {
        let connections = Connections::new(MINUTE);
        let closes_after = async |connection: &Connection, idle_timeout| {
            let started = Instant::now();
            timeout(60 * MINUTE, connection.unwanted(idle_timeout)).await.ok().map(|()| started.elapsed())
        };
        assert_eq!(closes_after(&connections.add(), None).await, Some(FIRST_REQUEST_TIMEOUT));
        let used = connections.add();
        let request = used.begin_request();
        assert_eq!(closes_after(&used, Some(MINUTE)).await, None);
        drop(request);
        assert_eq!(closes_after(&used, Some(MINUTE)).await, Some(MINUTE));
        assert_eq!(closes_after(&used, None).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn the_silent_give_way_first_then_the_idle_and_never_the_busy() {
        let connections = Connections::new(MINUTE);
        let [busy, idle] = [connections.add(), connections.add()];
        let _request = busy.begin_request();
        idle.note_request();
        advance(Duration::from_secs(1)).await;
        let silent = connections.add();
        let closed = || [&busy, &idle, &silent].map(|connection| connection.unwanted(None).now_or_never().is_some());
        assert!(connections.evict_one() && closed() == [false, false, true]);
        assert!(connections.evict_one() && closed() == [false, true, true]);
        assert!(!connections.evict_one());
    }
}
