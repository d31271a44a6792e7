//! What goes wrong with Refit's processes, their connections, the clock and the hosts.

use jiff::SignedDuration;
use refit_protocol::{Outcome, Step};

use super::plot::one_in;
use super::promises::Verdict;
use super::replica::{OF_NODES, Replica};
use super::run::Simulation;
use crate::fixtures::Host;
use crate::node::OwnWrites;

/// About as long as the client waits on a watch that says nothing.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    IndexLags,
    WatchFails,
    CutOff,
    Crash,
    Handover,
    /// A reconcile stops waiting to see its own writes.
    Impatience,
    ClockJumps,
    /// The API server's clock is set back.
    ClockGoesBack,
    /// Refit's process stands still for long, and notices that when it goes on.
    Sleep,
    NodeFlickers,
    HostAils,
    GateFails,
    PodRestarts,
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::IndexLags,
        Self::WatchFails,
        Self::CutOff,
        Self::Crash,
        Self::Handover,
        Self::Impatience,
        Self::ClockJumps,
        Self::ClockGoesBack,
        Self::Sleep,
        Self::NodeFlickers,
        Self::HostAils,
        Self::GateFails,
        Self::PodRestarts,
    ];
}

const AILMENTS: [Host; 11] = [
    Host::Reports(Step::Stage, Outcome::Untouched),
    Host::Reports(Step::ControlPlane, Outcome::Broken),
    Host::Reports(Step::ControlPlane, Outcome::Restored),
    Host::Reports(Step::Apply, Outcome::Untouched),
    Host::Reports(Step::Apply, Outcome::Restored),
    Host::Reports(Step::Apply, Outcome::Broken),
    Host::Reports(Step::Restore, Outcome::Untouched),
    Host::Reports(Step::Restore, Outcome::Broken),
    Host::Hangs(Step::Apply),
    Host::LosesPods,
    Host::Pretends,
];

impl Simulation {
    /// One fault or one act of a user.
    pub fn stir(&mut self) -> Verdict {
        if self.rng.bool() {
            if let Some(&act) = self.rng.choice(&self.plot.acts) {
                self.act(act)?;
            }
        } else if let Some(&fault) = self.rng.choice(&self.plot.faults) {
            self.inflict(fault)?;
        }
        self.check(None)
    }

    fn inflict(&mut self, fault: Fault) -> Verdict {
        // Most decisions rest on a few kinds.
        let kinds = if self.rng.bool() {
            &["Node", "Admission", "NodeUpdate", "AgentPod", "Pod"][..]
        } else {
            &self.kinds
        };
        let kind = *self.rng.choice(kinds).unwrap();
        let node = self.rng.choice(self.world.names("Node")).unwrap();
        match fault {
            Fault::IndexLags => {
                self.tell_trouble(fault, "");
                self.stall(self.leader, kind);
            }
            Fault::WatchFails => {
                self.tell_trouble(fault, kind);
                self.replicas[self.leader].lose_watch(kind);
                self.stall(self.leader, kind);
            }
            Fault::CutOff => {
                self.cut_off_until = self.steps + self.rng.usize(5..80);
                let noticed = self.rng.bool();
                self.tell_trouble(fault, format!("until step {}, noticed: {noticed}", self.cut_off_until));
                if noticed {
                    self.notice_cut_off();
                }
            }
            Fault::Crash => {
                self.tell_trouble(fault, "");
                self.crash();
            }
            Fault::Handover => {
                self.tell_trouble(fault, "");
                self.hand_over();
            }
            Fault::Impatience => {
                self.tell_trouble(fault, "");
                for slot in &mut self.replicas[self.leader].slots {
                    slot.due |= slot.flight.take_if(|flight| flight.writes.is_empty()).is_some();
                }
            }
            Fault::ClockJumps => {
                let jump = SignedDuration::from_secs(self.rng.choice([5, 15, 40, 360, 1500]).unwrap());
                self.tell_trouble(fault, format!("{jump:#}"));
                self.pass_time(jump)?;
            }
            Fault::ClockGoesBack => {
                let jump = SignedDuration::from_secs(self.rng.choice([2, 20, 600]).unwrap());
                self.tell_trouble(fault, format!("{jump:#}"));
                self.strays.clear();
                self.world.now -= jump;
            }
            Fault::Sleep => {
                self.tell_trouble(fault, "");
                self.pass_time(SignedDuration::from_hours(2))?;
                for kind in self.kinds.clone() {
                    self.replicas[self.leader].lose_watch(kind);
                }
                self.replicas[self.leader].fresh_since = self.world.now;
            }
            Fault::NodeFlickers => self.flicker(&node),
            Fault::HostAils => {
                let ailment = self.rng.choice(AILMENTS).filter(|_| !one_in(&mut self.rng, 3));
                self.tell_trouble(fault, format!("{node}: {ailment:?}"));
                self.world.hosts.remove(&node);
                self.world.hosts.extend(ailment.map(|ailment| (node, ailment)));
            }
            Fault::GateFails => {
                self.tell_trouble(fault, &node);
                self.world.unwell = vec![node];
            }
            Fault::PodRestarts => {
                if let Some(pod) = self.rng.choice(self.world.names("Pod")) {
                    self.tell_trouble(fault, &pod);
                    self.world.delete("Pod", &pod);
                }
            }
        }
        Ok(())
    }

    pub fn stall(&mut self, replica: usize, kind: &str) {
        let longest = self.rng.choice([20, 80, 300]).unwrap();
        let until = self.steps + self.rng.usize(..longest);
        let watches = self.replicas[replica].watches.iter_mut();
        watches.filter(|watch| watch.kind == kind).for_each(|watch| watch.stalled_until = until);
        self.tell(format!("  replica {replica} hears nothing of {kind} until step {until}"));
    }

    /// Refit's own cluster is cut off whole. A workload cluster leaves the management cluster in reach.
    pub fn out_of_reach(&self) -> impl Fn(&str) -> bool + use<> {
        let (cut_off, whole) = (self.steps < self.cut_off_until, self.plot.trigger.has_upgrade());
        move |kind| cut_off && (whole || OF_NODES.contains(&kind))
    }

    fn notice_cut_off(&mut self) {
        let out_of_reach = self.out_of_reach();
        for &kind in self.kinds.iter().filter(|kind| out_of_reach(kind)) {
            self.replicas.iter_mut().for_each(|replica| replica.lose_watch(kind));
        }
    }

    pub fn restart(&mut self) {
        self.replicas[self.leader] = Replica::start(&self.kinds, self.world.now);
    }

    pub fn crash(&mut self) {
        self.abandon_passes();
        self.restart();
        if self.rng.bool() {
            self.hand_over();
        }
    }

    /// The standby takes over with its indexes as they are. The old leader's requests are still under way,
    /// or else its process stands still, and its reconciles go on if it ever leads again.
    pub fn hand_over(&mut self) {
        if one_in(&mut self.rng, 4) {
            let flights = self.replicas[self.leader].slots.iter_mut().flat_map(|slot| &mut slot.flight);
            flights.for_each(|flight| flight.overtaken = true);
        } else {
            self.abandon_passes();
        }
        self.replicas.iter_mut().for_each(|replica| replica.memory.own_writes = OwnWrites::default());
        self.leader = 1 - self.leader;
        self.tell(format!("  replica {} leads", self.leader));
        self.feed_standby(self.leader);
        for kind in self.kinds.clone() {
            let replica = &self.replicas[self.leader];
            if replica.caches.objects.revision_of(kind) < self.world.revision_of(kind) && self.rng.bool() {
                self.stall(self.leader, kind);
            }
        }
    }

    /// A standby's indexes are moved only when they are about to be read.
    pub fn feed_standby(&mut self, replica: usize) {
        let starting = !self.replicas[replica].caches.unknown.is_empty();
        (0..=usize::from(starting)).for_each(|_| self.feed(replica));
    }

    fn abandon_passes(&mut self) {
        for slot in 0..self.replicas[self.leader].slots.len() {
            if self.rng.bool() {
                self.abandon(slot);
            }
            self.fail(slot, None);
        }
    }

    /// Nothing that is under way outlasts a long jump: no request, no lag, no step on a living host.
    pub fn pass_time(&mut self, length: SignedDuration) -> Verdict {
        if length >= LONGEST_SILENCE {
            for slot in self.replicas.iter_mut().flat_map(|replica| &mut replica.slots) {
                slot.due |= slot.flight.take().is_some();
            }
            while self.move_host() {
                self.check(None)?;
            }
            self.notice_cut_off();
            self.replicas.iter_mut().for_each(|replica| replica.catch_up(&self.past));
        }
        self.world.now += length;
        Ok(())
    }

    /// Hosts stay as broken, and users' requests as they stand.
    pub fn calm_down(&mut self) -> Verdict {
        (self.stormy, self.cut_off_until) = (false, 0);
        let watches = self.replicas.iter_mut().flat_map(|replica| &mut replica.watches);
        watches.for_each(|watch| watch.stalled_until = 0);
        std::mem::take(&mut self.strays).iter().try_for_each(|stray| self.land_stray(stray))?;
        self.check(None)
    }
}
