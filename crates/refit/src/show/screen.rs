//! Frames that replace each other on a terminal, and follow each other in a log.

use std::cell::RefCell;
use std::fmt::Write as _;

use console::{Term, style, truncate_str};

use super::line;
use crate::output;

const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Clone, Copy)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// For what is not a terminal.
    const PAGE: Self = Self { width: 110, height: usize::MAX };

    pub fn of_output() -> Self {
        let size = Term::stdout().size_checked().filter(|_| Term::stdout().is_term());
        size.map_or(Self::PAGE, |(height, width)| Self { width: width.into(), height: height.into() })
    }

    /// For text that is printed once, and may be as long as it likes.
    pub fn scrolling(self) -> Self {
        Self { height: usize::MAX, ..self }
    }
}

/// Leaves its last frame behind when dropped.
pub struct Screen {
    live: bool,
    frame: RefCell<Vec<String>>,
}

impl Screen {
    pub fn open() -> Self {
        let live = Term::stdout().is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        if live {
            output::stdout(ENTER.into());
        }
        Self { live, frame: RefCell::default() }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn size(&self) -> Size {
        if self.live { Size::of_output() } else { Size::of_output().scrolling() }
    }

    pub fn draw(&self, frame: Vec<String>) {
        let frame = if self.live { fit(frame, self.size()) } else { frame };
        if output::is_behind() || self.frame.replace(frame.clone()) == frame {
            return;
        }
        if !self.live {
            return line(format_args!("{}\n", frame.join("\n")));
        }
        let mut text = HOME.to_owned();
        for row in &frame {
            let _ = writeln!(text, "{CLEAR_LINE}{row}");
        }
        output::stdout(text + CLEAR_BELOW);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if self.live {
            output::stdout(LEAVE.into());
            line(self.frame.borrow().join("\n"));
        }
    }
}

/// A frame that wrapped or scrolled could not be drawn over. The last row is the cursor's.
fn fit(mut frame: Vec<String>, Size { width, height }: Size) -> Vec<String> {
    if frame.len() >= height {
        let hidden = frame.drain(height.saturating_sub(2)..).count();
        frame.push(style(format!("{hidden} more lines")).dim().to_string());
    }
    frame.iter().map(|row| truncate_str(row, width, "…").into_owned()).collect()
}
