//! What a reconcile may know of earlier ones. Losing it costs a request or a delay, and nothing else.

use jiff::Timestamp;
use refit_runtime::Error;

use crate::aso::effect::{Apply, Verb};
use crate::aso::kinds::AsoKind;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// Since when something that the subject needs has been unknown.
    pub blind_since: Option<Timestamp>,
    attempts: Vec<(Apply, Answer)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    Refused { cause: String, at: Timestamp },
}

impl Memory {
    pub fn hear(&mut self, apply: &Apply, outcome: &Result<(), Error>, at: Timestamp) {
        match outcome {
            Ok(()) => self.record(apply, Answer::Accepted),
            Err(Error::Failed(cause)) => self.record(apply, Answer::Refused { cause: cause.clone(), at }),
            Err(Error::Outdated(_) | Error::NotLeader) => {}
        }
    }

    /// Keeps the last answer for each object.
    pub fn record(&mut self, apply: &Apply, answer: Answer) {
        self.attempts.retain(|(old, _)| old.key != apply.key || !old.kind.overlaps(&apply.kind));
        // Without a precondition, an equal apply may be needed again: the object may have been deleted.
        if apply.verb != Verb::Create || answer != Answer::Accepted {
            self.attempts.push((apply.clone(), answer));
        }
    }

    /// When the last create of this kind failed. It may have been only the reply that was lost.
    pub fn failed_create(&self, kind: &AsoKind) -> Option<Timestamp> {
        let creates =
            self.attempts.iter().filter(|(old, _)| old.verb == Verb::Create && old.kind.overlaps(kind));
        creates
            .filter_map(|(_, answer)| if let Answer::Refused { at, .. } = answer { Some(*at) } else { None })
            .max()
    }

    /// An accepted apply that is planned again, for the same resource version, changed nothing.
    pub fn answer_to(&self, apply: &Apply) -> Option<&Answer> {
        self.attempts.iter().find(|(old, _)| old == apply).map(|(_, answer)| answer)
    }
}
