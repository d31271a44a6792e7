use console::{Alignment, pad_str, style};
use jiff::SignedDuration;
use refit_api::NodePhase;
use refit_protocol::printable;
use refit_upgrade::words::count;

use super::{Step, Timeline, Track};
use crate::show::{Size, coloured, wrap};

const NARROWEST_BAR: usize = 10;
/// With less room for the bars, the column of slowest steps gives way.
const ROOMY_BAR: usize = 30;
const TIME_WIDTH: usize = 6;
const IDLE: &str = "·";

/// A phase's letter, for where there is no colour, and its colour in the palette of 256.
fn look(phase: NodePhase) -> (char, u8) {
    match phase {
        NodePhase::Staging => ('s', 244),
        NodePhase::ControlPlane => ('C', 135),
        NodePhase::BeforeDrain => ('j', 175),
        NodePhase::Draining => ('D', 214),
        NodePhase::Applying => ('A', 33),
        NodePhase::Verifying => ('V', 35),
        NodePhase::Rebooting => ('B', 94),
        NodePhase::BeforeUncordon => ('J', 205),
        NodePhase::Gating => ('G', 44),
        NodePhase::Soaking => ('S', 151),
        NodePhase::Unhealthy => ('U', 124),
        NodePhase::Restoring => ('R', 196),
        NodePhase::Reverting => ('X', 202),
        // The rest are waits and ends, which are not drawn as steps.
        _ => ('?', 250),
    }
}

pub fn timelines(timelines: &[Timeline], size: Size) -> Vec<String> {
    if timelines.is_empty() {
        return vec!["No node has begun an upgrade, so there is nothing to draw.".into()];
    }
    let size = Size { height: size.height / timelines.len(), ..size };
    let drawn = timelines.iter().map(|timeline| timeline.lines(size, console::colors_enabled()));
    drawn.collect::<Vec<_>>().join(&String::new())
}

impl Timeline {
    pub(super) fn lines(&self, Size { width, height }: Size, in_colour: bool) -> Vec<String> {
        let name_width = self.nodes.iter().map(|it| it.node.len()).max().unwrap_or(0).min(width / 3);
        let room = width.saturating_sub(name_width + TIME_WIDTH + 4);
        let remarks = |brief| self.nodes.iter().map(move |track| track.remark(brief));
        let needs = |brief| remarks(brief).map(|it| console::measure_text_width(&it)).max().unwrap_or(0);
        let brief = room < ROOMY_BAR + needs(false);
        let bar_width = room.saturating_sub(needs(brief)).max(NARROWEST_BAR);

        let cluster =
            self.cluster.as_ref().map(|name| format!(" of {}", printable(name))).unwrap_or_default();
        let (version, nodes) = (&self.version, count(self.nodes.len(), "node"));
        let title = format!("Upgrade{cluster} to {version}: {nodes}, {}", span(self.seconds));
        let mut lines: Vec<_> =
            wrap("", &title, width).iter().map(|it| style(it).bold().to_string()).collect();
        lines.push(String::new());
        let axis = if self.has_clock { self.clock_axis(bar_width) } else { axis(self.seconds, bar_width) };
        // A record has a title of its own.
        lines.retain(|_| !self.has_clock);
        lines.push(format!("{:name_width$}  {}", "", style(axis).dim()));
        // Where not all fit, those at work stay in view.
        let legend = self.legend(width, in_colour);
        let rows = height.saturating_sub(lines.len() + legend.len() + 3).clamp(1, self.nodes.len());
        let finished = self.nodes.iter().take_while(|track| track.phase.is_final()).count();
        let first = finished.saturating_sub(rows / 2).min(self.nodes.len() - rows);
        for (track, remark) in self.nodes.iter().zip(remarks(brief)).skip(first).take(rows) {
            let cells: Vec<_> = track.cells(self.seconds.max(1), bar_width.try_into().unwrap_or(1)).collect();
            let runs = cells.chunk_by(|a, b| a.map(|it| it.phase) == b.map(|it| it.phase));
            let bar: String = runs.map(|run| paint(run[0], run.len(), in_colour)).collect();
            let name = pad_str(&printable(&track.node), name_width, Alignment::Left, Some("…")).into_owned();
            let work = span(track.work().iter().map(|it| it.1).sum());
            lines.push(format!("{name}  {bar}  {work:>TIME_WIDTH$}{remark}"));
        }
        let hidden = self.nodes.len() - rows;
        lines.extend((hidden > 0).then(|| style(format!("and {hidden} more")).dim().to_string()));
        lines.push(String::new());
        lines.extend(legend);
        lines
    }

    fn clock_axis(&self, width: usize) -> String {
        const LABEL: usize = "12:34:56".len();
        let label = |cell: usize| {
            let share = |cells: usize| i64::try_from(cells).unwrap_or(1);
            let time = self.start + SignedDuration::from_secs(self.seconds * share(cell) / share(width));
            time.strftime("%H:%M:%S").to_string()
        };
        let labels = (0..=width.saturating_sub(LABEL)).step_by(2 * LABEL).map(label);
        labels.collect::<Vec<_>>().join(&" ".repeat(LABEL))
    }

    /// Also says where the time went.
    fn legend(&self, width: usize, in_colour: bool) -> Vec<String> {
        let phases = self.by_phase();
        let all: i64 = phases.iter().flat_map(|it| &it.1).map(|it| it.0).sum();
        let names = phases.iter().map(|it| format!("{:?}", it.0).len()).max().unwrap_or(0).max("STEP".len());
        let mut lines = vec![format!("  {:names$}  SHARE  MEDIAN  LONGEST", "STEP")];
        for (phase, times) in &phases {
            let (median, (longest, node)) = (times[(times.len() - 1) / 2].0, times[times.len() - 1]);
            let shard = (200 * times.iter().map(|it| it.0).sum::<i64>() + all) / (2 * all);
            let swatch = paint(Some(Step { phase: *phase, from: 0, to: 0 }), 1, in_colour);
            let (name, median, longest) = (format!("{phase:?}"), span(median), span(longest));
            let row = format!("{swatch} {name:names$}  {shard:>4}%  {median:>6}  {longest:>7}");
            let place = format!(" on {}", printable(node));
            let fits = console::measure_text_width(&row) + place.len() <= width;
            lines.push(if fits { row + &place } else { row });
        }
        lines.push(style(format!("{IDLE} waiting for its turn")).dim().to_string());
        lines
    }
}

impl Track {
    /// Where it stands, unless it has succeeded; and then, if there is room, its slowest step.
    fn remark(&self, brief: bool) -> String {
        match self.work().into_iter().rev().max_by_key(|it| it.1) {
            _ if self.phase != NodePhase::Succeeded => {
                let now = if self.phase.is_final() || brief { "" } else { "now " };
                format!("  {}", coloured(self.phase.health(), format!("{now}{:?}", self.phase)))
            }
            Some((phase, seconds)) if !brief && seconds > 0 => {
                format!("  {}", style(format!("{phase:?} {}", span(seconds))).dim())
            }
            _ => String::new(),
        }
    }
}

fn paint(step: Option<Step>, cells: usize, in_colour: bool) -> String {
    match step {
        None => " ".repeat(cells),
        Some(step) if step.is_idle() => style(IDLE.repeat(cells)).dim().to_string(),
        Some(step) if in_colour => style("▆".repeat(cells)).color256(look(step.phase).1).to_string(),
        Some(step) => look(step.phase).0.to_string().repeat(cells),
    }
}

/// Round times, each beginning at its place.
fn axis(seconds: i64, width: usize) -> String {
    const STEPS: [i64; 16] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
    const CELLS_PER_LABEL: usize = 8;
    let cells = i64::try_from(width).unwrap_or(1);
    let place = |second: i64| usize::try_from(second * cells / seconds.max(1)).unwrap_or(usize::MAX);
    let step = STEPS.into_iter().find(|&step| place(step) >= CELLS_PER_LABEL).unwrap_or(seconds.max(1));
    let mut axis = String::new();
    for second in (0..).map(|tick| tick * step) {
        let label = format!("{:#}", SignedDuration::from_secs(second)).replace(' ', "");
        if place(second) + label.len() > width {
            break;
        }
        axis = format!("{axis:0$}{label}", place(second));
    }
    axis
}

fn span(seconds: i64) -> String {
    crate::show::span(SignedDuration::from_secs(seconds))
}
