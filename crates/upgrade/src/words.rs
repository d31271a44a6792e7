//! Phrases for statuses and plans.

/// "1 pod", "2 pods".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "20m", "1m 30s".
pub fn length(duration: impl Into<std::time::Duration>) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration.into()).unwrap_or(jiff::SignedDuration::MAX))
}

/// "2026-01-02 15:04:05 UTC".
pub fn moment(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// "the newest release", "the newest release of v1.32 and v1.33".
pub fn newest_of(channels: &[refit_protocol::Channel]) -> String {
    match channels {
        [refit_protocol::Channel::Latest] => "the newest release".into(),
        _ => format!("the newest release of {}", some_of(channels.iter().map(ToString::to_string))),
    }
}

/// "a, b and c", or "a, b, c and 7 more".
pub fn some_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 3;
    let mut names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.len() > SHOWN + 1 {
        let more = names.drain(SHOWN..).count();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
    }
}

/// "the canary a", "the canaries a and b".
pub(crate) fn canaries(nodes: &[&str]) -> String {
    format!("the {} {}", if nodes.len() == 1 { "canary" } else { "canaries" }, some_of(nodes))
}

/// The first of several problems, and how many follow.
pub fn first_of(problems: &[impl ToString]) -> String {
    match problems {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{} (and {} more)", first.to_string(), rest.len()),
    }
}

pub(crate) fn unreadable_update(nodes: &str) -> String {
    format!("the NodeUpdate of {nodes} cannot be read; delete it or use a newer Refit")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_stay_short() {
        assert_eq!(some_of(["a"]), "a");
        assert_eq!(some_of(["a", "b", "c", "d"]), "a, b, c and d");
        assert_eq!(some_of(["a", "b", "c", "d", "e"]), "a, b, c and 2 more");
    }
}
