use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use refit_protocol::{printable, shortened};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// A stretch of the day, by the clocks of one place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens: Mon, Tue, Wed, Thu, Fri, Sat or Sun. Every day by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as "22:00".
    #[schemars(schema_with = "schema::time_of_day")]
    pub start: String,
    /// When it closes: on the next day, unless this is later than start.
    #[schemars(schema_with = "schema::time_of_day")]
    pub end: String,
    /// A name from the IANA database, such as Europe/Berlin.
    #[serde(default = "utc")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidWindow {
    #[error("write a window as [DAYS] START-END [ZONE], such as \"Mon-Fri 22:00-04:00 Europe/Berlin\"")]
    Form,
    #[error("\"{}\" is no day; give Mon, Tue, Wed, Thu, Fri, Sat or Sun", quotable(.0))]
    Day(String),
    #[error("\"{}\" is no time of day; give one from 00:00 to 23:59", quotable(.0))]
    Time(String),
    #[error("\"{}\" is no time zone; give a name such as Europe/Berlin or UTC", quotable(.0))]
    Zone(String),
}

fn quotable(text: &str) -> String {
    printable(&shortened(text, 64))
}

impl Window {
    /// The opening that `now` is in, or else the next.
    pub fn current_or_next(&self, now: Timestamp) -> Result<Option<Range<Timestamp>>, InvalidWindow> {
        let (zone, start, end) = self.parts()?;
        let opening = |day: Date| {
            let last_day = if end > start { day } else { day.tomorrow().ok()? };
            Some(first_reached(&zone, day, start)?..first_reached(&zone, last_day, end)?)
        };
        // Two weeks, since a change of the clocks can skip one week's opening whole.
        let days = zone.to_datetime(now).date().saturating_sub(1.day()).series(1.day()).take(16);
        let openings = days.filter(|day| self.opens_on(*day)).filter_map(opening);
        Ok(openings.into_iter().find(|opening| !opening.is_empty() && now < opening.end))
    }

    /// `moment` as the window's own clocks show it.
    pub fn local(&self, moment: Timestamp) -> String {
        let zone = TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC);
        moment.to_zoned(zone).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }

    fn opens_on(&self, day: Date) -> bool {
        self.days.is_empty() || self.days.iter().any(|it| *it as i8 == day.weekday().to_monday_zero_offset())
    }

    fn parts(&self) -> Result<(TimeZone, Time, Time), InvalidWindow> {
        let zone = TimeZone::get(&self.time_zone).map_err(|_| InvalidWindow::Zone(self.time_zone.clone()))?;
        Ok((zone, time_of_day(&self.start)?, time_of_day(&self.end)?))
    }
}

/// When the clocks first show `time` or later: a skipped time is reached as they jump over it.
fn first_reached(zone: &TimeZone, day: Date, time: Time) -> Option<Timestamp> {
    let wanted = day.to_datetime(time);
    let earlier = zone.to_ambiguous_timestamp(wanted).earlier().ok()?;
    if zone.to_datetime(earlier) == wanted {
        return Some(earlier);
    }
    Some(zone.following(earlier).next()?.timestamp())
}

fn time_of_day(text: &str) -> Result<Time, InvalidWindow> {
    Time::strptime("%H:%M", text).map_err(|_| InvalidWindow::Time(text.to_owned()))
}

impl Day {
    const WEEK: [Self; 7] = [Self::Mon, Self::Tue, Self::Wed, Self::Thu, Self::Fri, Self::Sat, Self::Sun];

    /// "Sat", or a span such as "Fri-Mon".
    fn span(text: &str) -> Result<impl Iterator<Item = Self> + use<>, InvalidWindow> {
        let place = |name: &str| {
            let is_named = |day: &Self| format!("{day:?}").eq_ignore_ascii_case(name);
            Self::WEEK.iter().position(is_named).ok_or_else(|| InvalidWindow::Day(name.to_owned()))
        };
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (place(first)?, place(last)?);
        Ok(Self::WEEK.into_iter().cycle().skip(first).take((last + 7 - first) % 7 + 1))
    }
}

impl FromStr for Window {
    type Err = InvalidWindow;

    fn from_str(text: &str) -> Result<Self, InvalidWindow> {
        let words: Vec<_> = text.split([' ', ',', '\t']).filter(|word| !word.is_empty()).collect();
        let hours = words.iter().position(|word| word.contains(':')).ok_or(InvalidWindow::Form)?;
        let (start, end) = words[hours].split_once('-').ok_or(InvalidWindow::Form)?;
        let time_zone = match words[hours + 1..] {
            [] => utc(),
            [zone] => zone.to_owned(),
            _ => return Err(InvalidWindow::Form),
        };
        let mut named = Vec::new();
        for span in &words[..hours] {
            named.extend(Day::span(span)?);
        }
        let days = Day::WEEK.into_iter().filter(|day| named.contains(day)).collect();
        let padded = |text| time_of_day(text).map(|time| time.strftime("%H:%M").to_string());
        let window = Self { days, start: padded(start)?, end: padded(end)?, time_zone };
        window.parts()?;
        Ok(window)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.days.is_empty() {
            let days: Vec<_> = self.days.iter().map(|day| format!("{day:?}")).collect();
            write!(f, "{} ", days.join(","))?;
        }
        write!(f, "{}-{} {}", self.start, self.end, self.time_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(window: &str, now: &str) -> String {
        let window: Window = window.parse().unwrap();
        let Range { start, end } = window.current_or_next(now.parse().unwrap()).unwrap().unwrap();
        format!("{} {}", start.strftime("%m-%dT%H:%M"), end.strftime("%m-%dT%H:%M"))
    }

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        // 2026-01-02 is a Friday.
        assert_eq!(opening("Fri 22:00-04:00", "2026-01-03T03:59Z"), "01-02T22:00 01-03T04:00");
        assert_eq!(opening("Fri 22:00-04:00", "2026-01-03T04:00Z"), "01-09T22:00 01-10T04:00");
        assert_eq!(opening("Sat-Sun 00:00-00:00", "2026-01-02T12:00Z"), "01-03T00:00 01-04T00:00");
        assert_eq!(opening("Sat 8:00-9:00 Pacific/Auckland", "2026-01-02T12:00Z"), "01-02T19:00 01-02T20:00");
    }

    #[test]
    fn it_follows_the_clocks_through_daylight_saving_changes() {
        // Berlin skips 02:00 to 03:00 at 01:00 UTC on 03-29, and repeats that hour on 10-25.
        for (hours, now, expected) in [
            ("22:00-04:00", "2026-03-28T12:00Z", "03-28T21:00 03-29T02:00"),
            ("22:00-04:00", "2026-10-24T12:00Z", "10-24T20:00 10-25T03:00"),
            ("02:30-04:00", "2026-03-28T12:00Z", "03-29T01:00 03-29T02:00"),
            ("01:00-02:30", "2026-03-28T12:00Z", "03-29T00:00 03-29T01:00"),
            ("02:00-02:45", "2026-03-28T12:00Z", "03-30T00:00 03-30T00:45"),
            ("02:00-02:45", "2026-10-24T12:00Z", "10-25T00:00 10-25T00:45"),
            ("02:00-03:00", "2026-10-24T12:00Z", "10-25T00:00 10-25T02:00"),
        ] {
            assert_eq!(opening(&format!("{hours} Europe/Berlin"), now), expected, "{hours} at {now}");
        }
        assert_eq!(opening("Sun 02:00-03:00 Europe/Berlin", "2026-03-22T12:00Z"), "04-05T00:00 04-05T01:00");
    }

    #[test]
    fn text_is_read_as_people_write_it_and_mistakes_are_named() {
        let read = |text: &str| text.parse::<Window>().map(|window| window.to_string());
        assert_eq!(read(" sat, SUN-mon  1:00-5:00").unwrap(), "Mon,Sat,Sun 01:00-05:00 UTC");
        assert_eq!(read("Sat"), Err(InvalidWindow::Form));
        assert_eq!(read("Sad 01:00-02:00"), Err(InvalidWindow::Day("Sad".into())));
        assert_eq!(read("01:00-24:00"), Err(InvalidWindow::Time("24:00".into())));
        assert_eq!(read("01:00-02:00 Berlin"), Err(InvalidWindow::Zone("Berlin".into())));
    }
}
