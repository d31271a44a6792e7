//! The home API server's time, and whether this process has been running all along.
//!
//! Times in objects come from the cluster's clocks, so the local one must not judge them. The time
//! here runs on the monotonic clock, and the `Date` header of each answer corrects it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::Poll;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

/// A thread reads the clocks this often, so that a long gap between readings means a stopped process.
const HEARTBEAT: Duration = Duration::from_secs(1);
const LONGEST_GAP: SignedDuration = SignedDuration::from_secs(5);

/// The monotonic clock stands still in a suspend, so the wall clock gains on it.
const SHORTEST_SUSPEND: SignedDuration = SignedDuration::from_secs(2);

/// A paused virtual machine stops both clocks, and only the server can tell.
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(30);

/// API servers behind one address may disagree. Time goes back only once all answers have said so for this long.
const STEP_BACK_AFTER: SignedDuration = SignedDuration::from_secs(30);

const DATE_RESOLUTION: SignedDuration = SignedDuration::from_secs(1);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static INTERRUPTED: Notify = Notify::const_new();
static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(HEARTBEAT);
            Epoch::current();
        }
    });
    Mutex::new(Clock::new(Reading::take()))
});

/// The home API server's time; the local one until that server has answered.
pub fn now() -> Timestamp {
    read().now()
}

/// The server's time at an instant of the current epoch.
pub(crate) fn at(instant: Instant) -> Timestamp {
    read().at(uptime(instant))
}

/// A stretch of time in which this process was neither stopped nor suspended.
///
/// Whatever was read in an earlier one may be stale, and its connections dead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    pub fn current() -> Self {
        read().epoch
    }

    pub fn is_over(self) -> bool {
        self != Self::current()
    }

    /// Reads the clocks at each poll, so it is ready before the heartbeat has noticed anything.
    pub async fn over(self) {
        let mut notified = pin!(INTERRUPTED.notified());
        poll_fn(|context| {
            while notified.as_mut().poll(context).is_ready() {
                notified.set(INTERRUPTED.notified());
            }
            if self.is_over() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// The moment at which a request left for the home API server.
pub(crate) struct Sent {
    epoch: Epoch,
    uptime: SignedDuration,
}

impl Sent {
    pub fn now() -> Self {
        read().sent()
    }

    pub fn answered(&self, headers: &http::HeaderMap) {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        if let Some(Ok(date)) = headers.get(http::header::DATE).map(|date| parser.parse_timestamp(date)) {
            update(&mut read(), |clock| clock.correct(self, date));
        }
    }
}

fn read() -> MutexGuard<'static, Clock> {
    let mut clock = CLOCK.lock();
    update(&mut clock, |clock| clock.advance(Reading::take()));
    clock
}

fn update(clock: &mut Clock, change: impl FnOnce(&mut Clock)) {
    let before = clock.epoch;
    change(clock);
    if clock.epoch != before {
        INTERRUPTED.notify_waiters();
    }
}

fn uptime(instant: Instant) -> SignedDuration {
    instant.saturating_duration_since(*START).try_into().unwrap_or(SignedDuration::MAX)
}

/// Both local clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    uptime: SignedDuration,
    wall: Timestamp,
}

impl Reading {
    fn take() -> Self {
        Self { uptime: uptime(Instant::now()), wall: Timestamp::now() }
    }
}

struct Clock {
    last: Reading,
    /// The server's time at an uptime of zero.
    origin: Timestamp,
    epoch: Epoch,
    /// Whether the server has answered in this epoch.
    is_confirmed: bool,
    /// The uptime since which every answer has been behind this clock.
    ahead_since: Option<SignedDuration>,
}

impl Clock {
    fn new(first: Reading) -> Self {
        let origin = plus(first.wall, -first.uptime);
        Self { last: first, origin, epoch: Epoch::default(), is_confirmed: false, ahead_since: None }
    }

    fn at(&self, uptime: SignedDuration) -> Timestamp {
        plus(self.origin, uptime)
    }

    fn now(&self) -> Timestamp {
        self.at(self.last.uptime)
    }

    fn sent(&self) -> Sent {
        Sent { epoch: self.epoch, uptime: self.last.uptime }
    }

    fn advance(&mut self, reading: Reading) {
        let gap = reading.uptime - self.last.uptime;
        let slept = reading.wall.duration_since(self.last.wall) - gap;
        self.last = reading;
        // A wall clock that was set forward looks the same. The next answer takes that back.
        if slept >= SHORTEST_SUSPEND {
            self.origin = plus(self.origin, slept);
        }
        if slept >= SHORTEST_SUSPEND || gap > LONGEST_GAP {
            self.epoch.0 += 1;
            self.is_confirmed = false;
        }
    }

    /// Moves only if the answer proves this clock wrong, so a right one keeps its precision.
    fn correct(&mut self, sent: &Sent, date: Timestamp) {
        if sent.epoch != self.epoch {
            return;
        }
        let uptime = self.last.uptime;
        let behind = date.duration_since(self.now());
        let is_ahead = -behind > DATE_RESOLUTION + (uptime - sent.uptime);
        self.ahead_since = is_ahead.then(|| self.ahead_since.unwrap_or(uptime));
        let steps_back =
            self.ahead_since.is_some_and(|since| !self.is_confirmed || uptime - since >= STEP_BACK_AFTER);
        // The date is the earliest that it can be, so later answers only refine it forwards.
        if behind.is_positive() || steps_back {
            self.origin = plus(self.origin, behind);
            self.ahead_since = None;
        }
        if self.is_confirmed && behind >= SHORTEST_PAUSE {
            self.epoch.0 += 1;
        }
        self.is_confirmed = true;
    }
}

fn plus(time: Timestamp, length: SignedDuration) -> Timestamp {
    time.saturating_add(length).unwrap_or(time)
}

#[cfg(test)]
mod tests;
