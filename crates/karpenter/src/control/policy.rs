//! What a class's annotations ask of its images.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use refit_api::Window;
use refit_runtime::{Cached, Key, Table};

use crate::class::images::numbers;
use crate::kinds::NodeClass;
use crate::kinds::annotation::{
    IMAGE_CANARY, IMAGE_JOIN_TIMEOUT, IMAGE_MIN_AGE, IMAGE_SOAK, IMAGE_STATE, IMAGE_VERSION, IMAGE_WINDOW,
};

/// Karpenter deletes a claim that has not registered in 15 minutes, and the evidence with it.
const LONGEST_JOIN_TIMEOUT: Duration = Duration::from_mins(14);
const MOST_WINDOWS: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub pin: Option<String>,
    pub min_age: Duration,
    pub windows: Vec<Window>,
    pub canary: Option<String>,
    pub soak: Duration,
    pub join_timeout: Duration,
}

/// A class that another names as its canary is in too. So is one with a misspelt annotation, which holds it still.
pub fn is_opted_in(class: &Cached<NodeClass>, classes: &Table<NodeClass>) -> bool {
    class.image_annotations.keys().any(|key| key != IMAGE_STATE) || is_canary(class, classes)
}

pub fn is_canary(class: &Cached<NodeClass>, classes: &Table<NodeClass>) -> bool {
    classes.iter().any(|other| canary_of(other) == Some(class.name()))
}

fn canary_of(class: &NodeClass) -> Option<&str> {
    class.image_annotations.get(IMAGE_CANARY).map(|name| name.trim())
}

impl Policy {
    pub fn of(class: &Cached<NodeClass>, classes: &Table<NodeClass>) -> Result<Self, String> {
        let mut policy = Self {
            pin: None,
            min_age: Duration::ZERO,
            windows: Vec::new(),
            canary: None,
            soak: Duration::from_hours(1),
            join_timeout: Duration::from_mins(10),
        };
        for (key, text) in &class.image_annotations {
            policy
                .read(key, text.trim())
                .map_err(|fix| format!("the annotation {key} is not valid: {fix}"))?;
        }
        let next = |name: &&str| canary_of(classes.get(&Key::unscoped(*name))?);
        let mut canaries = std::iter::successors(canary_of(class), next).take(classes.iter().count());
        if canaries.any(|name| name == class.name()) {
            return Err(format!(
                "{IMAGE_CANARY} leads back to this class; remove it from the one that goes first"
            ));
        }
        Ok(policy)
    }

    fn read(&mut self, key: &str, text: &str) -> Result<(), String> {
        match key {
            IMAGE_VERSION if numbers(text).is_none() => {
                return Err("give a version such as 202601.05.0".into());
            }
            IMAGE_VERSION => self.pin = Some(text.to_owned()),
            IMAGE_MIN_AGE => self.min_age = duration(text)?,
            IMAGE_CANARY => self.canary = Some(text.to_owned()),
            IMAGE_SOAK => self.soak = duration(text)?,
            IMAGE_JOIN_TIMEOUT => {
                self.join_timeout = duration(text)?;
                if self.join_timeout.is_zero() || self.join_timeout > LONGEST_JOIN_TIMEOUT {
                    return Err("give 1s to 14m, since Karpenter gives a claim up after 15m".into());
                }
            }
            IMAGE_WINDOW => {
                let windows = text.split([';', '\n']).map(str::trim).filter(|window| !window.is_empty());
                let windows = windows.map(|window| window.parse().map_err(|error| format!("{error}")));
                self.windows = windows.take(MOST_WINDOWS + 1).collect::<Result<_, _>>()?;
                if !(1..=MOST_WINDOWS).contains(&self.windows.len()) {
                    return Err(format!(
                        "give 1 to {MOST_WINDOWS} windows such as \"Sat,Sun 01:00-05:00 UTC\""
                    ));
                }
            }
            IMAGE_STATE => {}
            _ => {
                return Err(
                    "Refit knows image-version, -min-age, -window, -canary, -soak and -join-timeout".into()
                );
            }
        }
        Ok(())
    }

    /// The first moment from `earliest` on that is inside a window.
    pub fn opening(&self, earliest: Timestamp) -> Timestamp {
        let openings =
            self.windows.iter().filter_map(|window| window.current_or_next(earliest).ok().flatten());
        let first = openings.map(|opening| opening.start.max(earliest)).min();
        first.unwrap_or(if self.windows.is_empty() { earliest } else { Timestamp::MAX })
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|length| length.try_into().ok()).ok_or("give a duration such as 7d or 1h30m")
}
