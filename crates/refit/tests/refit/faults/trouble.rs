//! What can be done to a run.

use http::StatusCode;
use refit_sandbox::Treatment;

const THROTTLED: Treatment = Treatment::Refuse(StatusCode::TOO_MANY_REQUESTS);
const FAILED: Treatment = Treatment::Refuse(StatusCode::INTERNAL_SERVER_ERROR);
const TAKEN_YET_FAILED: Treatment = Treatment::RefuseAfterwards(StatusCode::INTERNAL_SERVER_ERROR);

#[derive(Clone, Copy, Debug)]
pub struct Trouble {
    pub name: &'static str,
    /// In turn, for each first read of a path and each second write to it.
    pub refusals: &'static [Treatment],
    pub blow: Option<Blow>,
}

/// All but the last fall after a server has taken a write, and before Refit has the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    KillAfter(usize),
    KillAfterEach,
    ExpireWatches,
    RestartServer,
    ReinstallCrd,
}

impl Trouble {
    pub const NONE: Self = Self::refused("no fault", &[]);
    pub const KILLED_AFTER_EACH_WRITE: Self = Self::struck("killed after each write", Blow::KillAfterEach);
    pub const RESTARTED_SERVER: Self = Self::struck("a restarted API server", Blow::RestartServer);
    pub const REINSTALLED_CRD: Self = Self::struck("a CRD removed and installed again", Blow::ReinstallCrd);
    pub const MIXED: Self = Self {
        refusals: &[THROTTLED, TAKEN_YET_FAILED, FAILED],
        ..Self::struck("429s, 500s and expired watches", Blow::ExpireWatches)
    };
    pub const SINGLE: [Self; 6] = [
        Self::refused("429s", &[THROTTLED]),
        Self::refused("500s", &[FAILED]),
        Self::refused("500s for requests that were served", &[TAKEN_YET_FAILED]),
        Self::struck("expired watches", Blow::ExpireWatches),
        Self::RESTARTED_SERVER,
        Self::REINSTALLED_CRD,
    ];

    pub const fn killed_after(write: usize) -> Self {
        Self::struck("killed once", Blow::KillAfter(write))
    }

    const fn refused(name: &'static str, refusals: &'static [Treatment]) -> Self {
        Self { name, refusals, blow: None }
    }

    const fn struck(name: &'static str, blow: Blow) -> Self {
        Self { name, refusals: &[], blow: Some(blow) }
    }

    /// The write after which the next blow falls, when `struck` have, in a run of about `writes`.
    pub fn next_blow(self, struck: usize, writes: usize) -> Option<usize> {
        match self.blow? {
            Blow::KillAfterEach => Some(struck + 1),
            Blow::KillAfter(write) => (struck == 0).then_some(write),
            // More would only wait out the watches' backoff.
            Blow::ExpireWatches => (struck < 2).then_some((struck + 1) * writes / 3),
            Blow::RestartServer => (struck == 0).then_some(writes / 2),
            Blow::ReinstallCrd => None,
        }
    }
}
