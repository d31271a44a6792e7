//! Reads kubectl's label selectors, which kube can write but not parse.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use refit_protocol::shortened;

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let requirements = terms.map(|term| {
        requirement(term.trim()).ok_or_else(|| {
            format!(
                "{:?} is not KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B), \
                 with the key and values of a label",
                shortened(term.trim(), 100)
            )
        })
    });
    Ok(LabelSelector { match_expressions: Some(requirements.collect::<Result<_, _>>()?), match_labels: None })
}

fn requirement(term: &str) -> Option<LabelSelectorRequirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In", values),
            [key, "notin"] => (key, "NotIn", values),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, "In", vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", Vec::new())
    } else {
        (term, "Exists", Vec::new())
    };
    let key = key.trim();
    let values: Vec<String> = values.into_iter().map(|value| value.trim().to_owned()).collect();
    let is_name = |name: &str| is_word(name, 63);
    (is_key(key) && values.iter().all(|value| value.is_empty() || is_name(value))).then(|| {
        LabelSelectorRequirement {
            key: key.to_owned(),
            operator: operator.to_owned(),
            values: (!values.is_empty()).then_some(values),
        }
    })
}

pub fn is_key(key: &str) -> bool {
    let is_domain = |prefix: &str| is_word(prefix, 253) && super::is_object_name(prefix);
    key.split_once('/').map_or(is_word(key, 63), |(prefix, name)| is_domain(prefix) && is_word(name, 63))
}

/// No label has any other, so a negation of one would select every node.
fn is_word(text: &str, longest: usize) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use kube::core::Selector;

    use super::*;

    #[test]
    fn reads_every_form() {
        let selector = parse("a=1, b==2,c != 3,example.test/d in (4, 5),e notin(6),f,!g,h=").unwrap();
        assert_eq!(
            Selector::try_from(selector).unwrap().to_string(),
            "a in (1),b in (2),c notin (3),example.test/d in (4,5),e notin (6),f,!g,h in ()"
        );
    }

    /// An unset shell variable must not select every node.
    #[test]
    fn refuses_the_rest() {
        for text in
            ["", "a=1,", "=1", "a b", "a in (1", "a on (1)", "a=1;b=2", "!a=1", "a>1", "!/", "!a/b/c", "a!=-"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(
            parse(&format!("a={}", "b".repeat(63))).is_ok()
                && parse(&format!("a={}", "b".repeat(64))).is_err()
        );
    }
}
