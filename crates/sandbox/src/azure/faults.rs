//! Ways to make Azure misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio_util::sync::CancellationToken;

use super::message::Request;

#[derive(Clone, Debug)]
pub enum Effect {
    /// Answers with an error, and changes nothing.
    Refuse { status: u16, code: String, message: String },
    /// Answers as Compute does when a bucket is empty.
    Throttle { seconds: u32 },
    /// Answers with exactly this, and changes nothing.
    Reply { status: u16, headers: Vec<(String, String)>, body: String },
    /// Accepts the write, and ends its operation and its resource as `Failed`. A write that has no
    /// operation is refused with 500.
    FailOperation { code: String, message: String, keeps_change: bool },
    /// Leaves the request waiting until the fault is lifted, then serves it.
    HoldRequest,
    /// Keeps the write's operation running until the fault is lifted.
    HoldOperation,
    /// Serves the request, then breaks the connection.
    LoseReply,
}

const MESSAGE: &str = "The simulator was told to fail here.";

impl Effect {
    pub fn refuse(status: u16, code: &str) -> Self {
        Self::Refuse { status, code: code.to_owned(), message: MESSAGE.to_owned() }
    }

    /// The resource keeps its old content.
    pub fn fail_operation(code: &str) -> Self {
        Self::FailOperation { code: code.to_owned(), message: MESSAGE.to_owned(), keeps_change: false }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    method: String,
    target: String,
    effect: Effect,
    after: usize,
    times: usize,
}

impl Fault {
    /// Hits every request with this method (`*` is any) whose `path?query` contains `target`, in any
    /// case. So `/virtualMachines/a?` is one VM, and `/virtualMachines?` their listing.
    pub fn new(method: &str, target: &str, effect: Effect) -> Self {
        Self { method: method.to_owned(), target: target.to_lowercase(), effect, after: 0, times: usize::MAX }
    }

    /// Lets this many requests pass first.
    pub fn after(self, after: usize) -> Self {
        Self { after, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }
}

/// A fault in force. Dropping this does not lift it.
#[derive(Clone, Debug, Default)]
pub struct Injected {
    hits: Arc<AtomicUsize>,
    pub(super) lifted: CancellationToken,
}

impl Injected {
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }

    /// Ends the fault, and releases whatever it holds.
    pub fn lift(&self) {
        self.lifted.cancel();
    }
}

#[derive(Clone)]
pub(super) struct Hit {
    pub effect: Effect,
    pub lifted: CancellationToken,
}

impl Hit {
    pub fn loses_the_change(&self) -> bool {
        matches!(self.effect, Effect::FailOperation { keeps_change: false, .. })
    }
}

#[derive(Default)]
pub(super) struct Faults(Vec<(Fault, Injected)>);

impl Faults {
    pub fn add(&mut self, fault: Fault) -> Injected {
        let injected = Injected::default();
        self.0.push((fault, injected.clone()));
        injected
    }

    /// The oldest fault that applies.
    pub fn hit(&mut self, request: &Request) -> Option<Hit> {
        self.0.retain(|(fault, injected)| injected.hits() < fault.times && !injected.lifted.is_cancelled());
        let query: Vec<_> = request.query.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let target = format!("{}?{}", request.path, query.join("&")).to_lowercase();
        for (fault, injected) in &mut self.0 {
            if !["*", &request.method].contains(&fault.method.as_str()) || !target.contains(&fault.target) {
                continue;
            }
            if fault.after == 0 {
                injected.hits.fetch_add(1, Ordering::SeqCst);
                return Some(Hit { effect: fault.effect.clone(), lifted: injected.lifted.clone() });
            }
            fault.after -= 1;
        }
        None
    }
}
