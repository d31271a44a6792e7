//! Live progress: a redrawn block on a terminal, plain lines elsewhere.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::SignedDuration;
use refit_api::{NodePhase, NodeUpdate, RolloutPhase};
use refit_protocol::printable;
use refit_runtime::Unknown;

use super::{aside, bar, coloured, line, span, time_in_phase};
use crate::output;

/// Plain lines repeat a node that stays in one phase no more often than this.
const REMINDER: Duration = Duration::from_secs(15);
/// From then on an API server that is away is no longer called restarting.
const LONGEST_RESTART: Duration = Duration::from_mins(5);
const LIVE_ROWS: usize = 12;
const BAR_WIDTH: usize = 24;

pub struct Progress {
    live: Option<ProgressBar>,
    beside_data: bool,
    started: Instant,
    told: RefCell<Told>,
}

/// An upgrade as a whole.
pub struct Overview {
    pub phase: RolloutPhase,
    pub message: String,
    pub upgraded: usize,
    pub nodes: usize,
    pub underway: Vec<String>,
    /// What the NodeUpdates say is then about the attempt before.
    pub retrying: bool,
}

/// What has been printed already.
#[derive(Default)]
struct Told {
    /// By NodeUpdate UID; `None` before the first look.
    nodes: Option<HashMap<Option<String>, Said>>,
    rollout: String,
    outage: Option<Outage>,
    /// Whether a control plane of this cluster was being changed at the last look.
    restarts_api_server: bool,
    underway: Vec<String>,
}

#[derive(Clone, Copy)]
struct Outage {
    was_expected: bool,
    at: Instant,
}

struct Said {
    phase: NodePhase,
    message: String,
    at: Instant,
}

impl Progress {
    /// `beside_data` keeps standard output free for `-o`.
    pub fn new(beside_data: bool) -> Self {
        let target = ProgressDrawTarget::stdout();
        let live = (!beside_data && !target.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        if !beside_data {
            line("");
        }
        Self { live, beside_data, started: Instant::now(), told: RefCell::default() }
    }

    pub fn say(&self, text: &str) {
        self.print(&printable(text));
    }

    pub fn show(&self, overview: &Overview, updates: &[&NodeUpdate]) {
        let told = &mut *self.told.borrow_mut();
        if told.outage.take().is_some() {
            self.say("The API server is back.");
        }
        told.restarts_api_server =
            updates.iter().any(|it| it.cluster().is_none() && it.is_control_plane() && it.is_disruptive());
        told.underway.clone_from(&overview.underway);

        let width = updates.iter().map(|update| update.spec.node_name.len()).max().unwrap_or(0);
        let first_look = told.nodes.is_none();
        let nodes = told.nodes.get_or_insert_default();
        for update in updates {
            let (phase, message) = (update.phase(), update.message());
            let news = nodes.get(&update.metadata.uid).is_none_or(|said| {
                // A control plane's host tells of each part of its step.
                let is_due = phase == NodePhase::ControlPlane || said.at.elapsed() >= REMINDER;
                said.phase != phase || (said.message != message && is_due)
            });
            if !news {
                continue;
            }
            let staying = nodes.insert(
                update.metadata.uid.clone(),
                Said { phase, message: message.into(), at: Instant::now() },
            );
            let staying = staying.is_some_and(|said| said.phase == phase);
            let worth_a_line = match phase {
                NodePhase::Cancelled | NodePhase::Pending => false,
                _ if phase.is_final() => !first_look,
                NodePhase::ControlPlane => true,
                NodePhase::Staged => self.live.is_none() && !update.spec.hold,
                _ => self.live.is_none() && (staying || phase != NodePhase::Verifying),
            };
            if worth_a_line && !overview.retrying {
                self.print(&node_line(update, width));
            }
        }

        let waiting =
            matches!(overview.phase, RolloutPhase::Waiting | RolloutPhase::Paused) && !overview.retrying;
        if let Some(live) = &self.live {
            if !output::is_behind() {
                let live = live.clone();
                let block = block(overview, updates, width);
                output::queue(move || live.set_message(block));
            }
        } else if waiting && told.rollout != overview.message {
            told.rollout.clone_from(&overview.message);
            self.say(&format!("{:?}: {}", overview.phase, overview.message));
        }
    }

    pub fn show_outage(&self, why: &Unknown, lasted: Duration) {
        let told = &mut *self.told.borrow_mut();
        let is_expected = told.restarts_api_server && lasted < LONGEST_RESTART;
        // An API server that has just started answers so for a CRD that it has yet to load.
        if matches!(why, Unknown::Absent(_)) && lasted < REMINDER {
            return;
        }
        let is_news = told.outage.is_none_or(|said| said.was_expected && said.at.elapsed() >= REMINDER);
        if !is_news {
            return;
        }
        told.outage = Some(Outage { was_expected: is_expected, at: Instant::now() });
        if is_expected {
            self.say(&format!("The API server is restarting (expected, {} s so far).", lasted.as_secs()));
        } else {
            self.say(&format!(
                "Waiting for the API server ({why}). Check the network, your login and your rights."
            ));
        }
    }

    /// The nodes that were being worked on when last seen.
    pub fn underway(&self) -> Vec<String> {
        self.told.borrow().underway.clone()
    }

    pub fn finish(&self) {
        if let Some(live) = self.live.clone() {
            output::queue(move || live.finish_and_clear());
        }
    }

    fn print(&self, text: &str) {
        let elapsed = span(SignedDuration::try_from(self.started.elapsed()).unwrap_or_default());
        let text = format!("{}  {text}", style(format!("{elapsed:>6}")).dim());
        match self.live.clone() {
            Some(live) => output::queue(move || {
                live.suspend(|| output::write(std::io::stdout().lock(), format!("{text}\n").as_bytes()));
            }),
            None if self.beside_data => aside(console::strip_ansi_codes(&text)),
            None => line(text),
        }
    }
}

fn node_line(update: &NodeUpdate, width: usize) -> String {
    let phase = coloured(update.phase().health(), format!("{:<12}", format!("{:?}", update.phase())));
    format!("{:<width$}  {phase}  {}", printable(&update.spec.node_name), printable(update.message()))
}

/// The bar, then a row for each node at work.
fn block(overview: &Overview, updates: &[&NodeUpdate], width: usize) -> String {
    let at_work = |update: &&&NodeUpdate| {
        !update.phase().is_final() && (update.is_disruptive() || update.phase() == NodePhase::Staging)
    };
    let mut at_work: Vec<_> = updates.iter().filter(at_work).collect();
    at_work.sort_by_key(|update| update.spec.hold);
    let row = |update: &&&NodeUpdate| {
        let lasted = time_in_phase(update);
        format!("{}  {}", style(format!("{lasted:>6}")).dim(), node_line(update, width))
    };

    let bar = bar(overview.upgraded, overview.nodes, BAR_WIDTH);
    let phase = coloured(overview.phase.health(), format!("{:?}", overview.phase));
    let summary = format!("{bar}  {phase}  {}", printable(&overview.message));

    let columns = usize::from(Term::stdout().size().1);
    let rows = [String::new(), summary].into_iter().chain(at_work.iter().take(LIVE_ROWS).map(row));
    rows.map(|row| truncate_str(&row, columns, "…").into_owned()).collect::<Vec<_>>().join("\n")
}
