use std::time::Duration;

use tokio::time::Instant;

use super::limits::Limit;

/// Our estimate of one of Azure's token buckets.
#[derive(Debug)]
pub(super) struct Level {
    limit: Limit,
    tokens: f64,
    unanswered: u32,
    counted_at: Instant,
    paused_until: Instant,
}

impl Level {
    pub fn full(limit: Limit, now: Instant) -> Self {
        Self { limit, tokens: limit.capacity.into(), unanswered: 0, counted_at: now, paused_until: now }
    }

    /// Tokens left unspent, because Azure may refill in steps and others may spend too.
    fn reserve(&self) -> f64 {
        (f64::from(self.limit.capacity) / 20.0).max(self.per_second())
    }

    fn per_second(&self) -> f64 {
        f64::from(self.limit.per_minute) / 60.0
    }

    fn refill(&mut self, now: Instant) {
        let gained = now.duration_since(self.counted_at).as_secs_f64() * self.per_second();
        // Azure may not have seen the unanswered requests yet, and a bucket that is still full gains nothing.
        self.tokens = (self.tokens + gained).min(self.limit.capacity.saturating_sub(self.unanswered).into());
        self.counted_at = now;
    }

    pub fn until_token(&mut self, now: Instant) -> Duration {
        self.refill(now);
        Duration::from_secs_f64((self.reserve() + 1.0 - self.tokens).max(0.0) / self.per_second())
    }

    pub fn until_resumed(&self, now: Instant) -> Duration {
        self.paused_until.duration_since(now)
    }

    pub fn take(&mut self, now: Instant) {
        self.refill(now);
        self.tokens = (self.tokens - 1.0).max(0.0);
        self.unanswered += 1;
    }

    /// A request that took a token was answered, or given up.
    pub fn settle(&mut self, now: Instant) {
        self.refill(now);
        self.unanswered -= 1;
    }

    /// Others spend from the same bucket, so Azure's count wins when it is lower.
    pub fn lower_to(&mut self, remaining: u32, now: Instant) {
        self.refill(now);
        self.tokens = self.tokens.min(remaining.into());
    }

    pub fn pause(&mut self, wait: Duration, now: Instant) {
        self.paused_until = self.paused_until.max(now + wait);
    }

    /// Whether a new one would be the same.
    pub fn is_at_rest(&mut self, now: Instant) -> bool {
        self.refill(now);
        self.tokens >= self.limit.capacity.into() && self.paused_until <= now
    }
}
