//! Makes outside text safe to store and to show.

/// Replaces control characters and text-direction overrides, so that text from
/// a host or a user cannot drive a terminal or forge a line.
pub fn printable(text: &str) -> String {
    let unsafe_to_show =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(unsafe_to_show, " ")
}

/// Cuts `text` to at most `bytes`, ending with an ellipsis if anything was lost.
pub fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    match bytes.checked_sub('…'.len_utf8()) {
        Some(room) => format!("{}…", &text[..text.floor_char_boundary(room)]),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_spaces() {
        assert_eq!(printable("a\u{1b}[2Jb\nc\u{202e}é"), "a [2Jb c é");
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shortened("ééééé", 10), "ééééé");
        assert_eq!(shortened("ééééé", 8), "éé…");
        assert_eq!(shortened("ééééé", 2), "");
    }
}
