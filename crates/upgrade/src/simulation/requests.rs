//! Refit's requests on their way to the API server, one at a time, and what may become of each.

use jiff::{SignedDuration, Timestamp};
use refit_runtime::Verb;

use super::plot::one_in;
use super::promises::{Breach, Verdict};
use super::replica::Unseen;
use super::run::Simulation;
use super::workloads;
use crate::fixtures::{Caches, Request, Work};

/// The API server gives up on a request after this long.
const REQUEST_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Refused,
    ReplyLost,
    /// Refit gives up on it, and it takes effect afterwards.
    Late,
    CrashAfter,
    /// The Lease changes hands while it is under way.
    Deposed,
}

impl Fate {
    pub const ALL: [Self; 5] = [Self::Refused, Self::ReplyLost, Self::Late, Self::CrashAfter, Self::Deposed];
}

/// A request that nobody waits for any more.
pub struct Stray {
    work: Work,
    basis: Caches,
    text: String,
    write: Request,
    sent: Timestamp,
}

impl Simulation {
    /// Sends a reconcile's next write, or ends the reconcile.
    pub fn send_next(&mut self, number: usize) -> Verdict {
        let flight = self.replicas[self.leader].slots[number].flight.as_ref();
        let admitted =
            flight.and_then(|flight| flight.writes.front()).and_then(|(_, request)| admitted_by(request));
        // The budget rests on these few writes, so they meet more than their share of trouble.
        let luck = if admitted.is_some() { 2 } else { self.plot.luck };
        let fate = self.rng.choice(&self.plot.fates).copied();
        let fate = fate.filter(|_| self.stormy && one_in(&mut self.rng, luck));
        if let (Some(node), Some(_)) = (admitted, fate) {
            self.crowd(&node)?;
        }
        let slot = &mut self.replicas[self.leader].slots[number];
        let flight = slot.flight.as_mut().unwrap();
        let Some((text, write)) = flight.writes.front().cloned() else {
            slot.flight = None;
            return Ok(());
        };
        let (work, basis, overtaken) = (slot.work.clone(), flight.basis.clone(), flight.overtaken);
        if let (Request::Write(write), Work::Update(_)) = (&write, &work) {
            self.replicas[self.leader].memory.own_writes.sending(write);
        }
        if let Some(fate) = fate {
            self.tell_trouble(fate, "for the next write");
        }
        let kind = match &write {
            Request::Write(write) => write.kind.to_string(),
            _ => "Pod".to_owned(),
        };
        let kind = &*kind;
        if fate == Some(Fate::Deposed) {
            self.abandon(number);
            self.hand_over();
            return Ok(());
        }
        if fate == Some(Fate::Late) {
            self.abandon(number);
        }
        if matches!(fate, Some(Fate::Refused | Fate::Late))
            || self.out_of_reach()(kind)
            || (overtaken && self.has_outlived(&work, &basis))
        {
            self.fail(number, Some(format!("cannot {text}: no answer")));
            return Ok(());
        }

        let accepted = self.land(&basis, &format!("{} {text}", name_of(&work)), &write)?;
        if fate == Some(Fate::CrashAfter) {
            self.fail(number, None);
            self.crash();
        } else if fate == Some(Fate::ReplyLost) {
            self.fail(number, Some(format!("cannot {text}: no answer")));
            // What loses a reply tends to hold up the watch too.
            if self.rng.bool() {
                self.stall(self.leader, kind);
            }
        } else if accepted {
            self.answer(number, write);
        } else {
            self.fail(number, None);
        }
        Ok(())
    }

    /// Lets a reconcile's next write go on by itself.
    pub fn abandon(&mut self, number: usize) {
        let slot = &mut self.replicas[self.leader].slots[number];
        let Some(flight) = &mut slot.flight else { return };
        if let Some((text, write @ (Request::Write(_) | Request::Evict(_)))) = flight.writes.pop_front() {
            let (work, basis) = (slot.work.clone(), flight.basis.clone());
            self.strays.push(Stray { work, basis, text, write, sent: self.world.now });
        }
        self.fail(number, None);
    }

    pub fn land_some_stray(&mut self) -> Verdict {
        if self.strays.is_empty() || !one_in(&mut self.rng, 30) {
            return Ok(());
        }
        let stray = self.strays.swap_remove(self.rng.usize(..self.strays.len()));
        self.land_stray(&stray)
    }

    pub fn land_stray(&mut self, Stray { work, basis, text, write, sent }: &Stray) -> Verdict {
        if self.world.now < *sent + REQUEST_TIMEOUT && !self.has_outlived(work, basis) {
            self.land(basis, &format!("late, {} {text}", name_of(work)), write)?;
        }
        Ok(())
    }

    /// A limit of the model, and of Refit: no precondition ties a write to a Node or a pod to its NodeUpdate,
    /// so such a write is not delayed beyond that update's end.
    fn has_outlived(&self, work: &Work, basis: &Caches) -> bool {
        let Work::Update(key) = work else { return false };
        let (then, now) =
            (basis.objects.get("NodeUpdate", &key.name), self.world.get("NodeUpdate", &key.name));
        then["metadata"]["uid"] != now["metadata"]["uid"] || super::promises::has_ended(now)
    }

    /// Returns whether the reconcile may go on.
    pub fn land(&mut self, basis: &Caches, text: &str, write: &Request) -> Result<bool, Breach> {
        let memory = &mut self.replicas[self.leader].memory;
        let (accepted, remark) = match write {
            Request::Write(write) => match self
                .world
                .serve(write)
                .or_else(|error| self.plot.flaw.apply(&mut self.world, write, error))
            {
                Ok(()) => (true, String::new()),
                Err(conflict) => (false, format!(" ({conflict:?})")),
            },
            Request::Evict(eviction) => {
                let answer = workloads::evict(&mut self.world, eviction);
                let remark = format!(" ({}: {answer:?})", eviction.pod.key.name);
                memory.answers.insert(eviction.pod.uid.clone(), answer);
                (true, remark)
            }
            Request::Query { update_uid, queries } => {
                memory.readings.insert(update_uid.clone(), self.world.read(queries));
                (true, String::new())
            }
        };
        self.tell(format!("{text}{remark}"));
        self.check(Some(basis)).map(|()| accepted)
    }

    /// The writer waits to see neither an eviction nor an annotation on a kind that it does not watch.
    fn answer(&mut self, number: usize, write: Request) {
        let unseen = match write {
            Request::Evict(_) | Request::Query { .. } => None,
            Request::Write(write) => {
                self.replicas[self.leader].memory.own_writes.answered(&write);
                let kind = write.kind.to_string();
                match (
                    self.world.get(&kind, &write.key.name)["metadata"]["resourceVersion"].as_str(),
                    write.verb,
                ) {
                    _ if kind == "InfrastructureMachine" => None,
                    (_, Verb::Confirm(_) | Verb::ConfirmGone(_)) => None,
                    (_, Verb::DeleteLabelled(_)) => {
                        Some(Unseen::Revision(kind.clone(), self.world.revision_of(&kind)))
                    }
                    (_, Verb::Delete(id)) | (None, Verb::Patch(id, _)) => Some(Unseen::Change(kind, id)),
                    (version, _) => version.map(|it| Unseen::Revision(kind, it.parse().unwrap())),
                }
            }
        };
        let slot = &mut self.replicas[self.leader].slots[number];
        let flight = slot.flight.as_mut().unwrap();
        flight.writes.pop_front();
        flight.unseen.extend(unseen);
        if flight.writes.is_empty() && slot.last_error.take().is_some() {
            slot.due = true;
        }
    }

    /// The pass stops, still waits for its earlier writes, and is repeated. A conflict is not reported.
    pub fn fail(&mut self, number: usize, error: Option<String>) {
        let slot = &mut self.replicas[self.leader].slots[number];
        slot.flight.iter_mut().for_each(|flight| flight.writes.clear());
        slot.due = true;
        slot.last_error = error.or(slot.last_error.take());
    }
}

fn name_of(work: &Work) -> String {
    match work {
        Work::Update(key) => format!("[{}]", key.name),
        Work::Machines(object) | Work::EksAnywhere(object) => format!("[{:?}]", object.kind),
        _ => "[rollout]".into(),
    }
}

/// The node that a write to the Admission gives the newest slot.
fn admitted_by(request: &Request) -> Option<String> {
    let Request::Write(write) = request else { return None };
    let (Verb::Create { body, .. } | Verb::Patch(_, body)) = &write.verb else { return None };
    Some(body["spec"]["slots"].as_array()?.last()?["nodeName"].as_str()?.to_owned())
}
