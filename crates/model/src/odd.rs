//! Bad input for property tests, made by damaging good input so that it gets past a parser's first check.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// What parsers split at, what terminals obey, and what is longer than a byte or larger than an integer.
const PIECES: &[&str] = &[
    "",
    "/",
    "//",
    "..",
    ".",
    "\\",
    "%2e",
    "?",
    "#",
    "@",
    ":",
    ",",
    ";",
    "=",
    "-",
    "+",
    "%",
    " ",
    "\"",
    "\0",
    "\n",
    "\u{1b}[2J",
    "\u{202e}",
    "İ",
    "ß",
    "😀",
    "0",
    "-1",
    "1e999",
    "4294967296",
    "18446744073709551615",
    "{",
    "[",
    "*a",
    "&a ",
    "/providers/",
    "\r\n",
    "\\\n",
    "\t",
    "'",
    "$",
    "${",
    "# /",
    "--",
    "|",
    "(",
    "]",
    "}",
    "null",
    "\u{2028}",
    "99999999999999999999",
];

/// The most that Kubernetes allows of annotations.
const HUGE: usize = 256 << 10;

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// One of `samples`, with up to three pieces put in or cut out. Now and then it is huge.
pub fn text(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples: Vec<_> = samples.iter().map(|&sample| sample.to_owned()).collect();
    (select(samples), vec(any::<Damage>(), 0..4)).prop_map(|(mut text, damages)| {
        for damage in damages {
            damage_text(&mut text, damage);
        }
        text
    })
}

/// `sample`, with up to three values damaged or replaced by those of another type.
pub fn json(sample: Value) -> impl Strategy<Value = Value> {
    vec((any::<Index>(), any::<Index>(), any::<Damage>()), 1..4).prop_map(move |damages| {
        let others = [
            json!(null),
            json!(true),
            json!(-1),
            json!(u64::MAX),
            json!(0.5),
            json!(1e308),
            json!(""),
            json!([]),
            json!([[]]),
            json!([null]),
            json!({}),
            json!({"\u{1b}[2J\n".repeat(1000): ""}),
        ];
        let mut value = sample.clone();
        for (place, choice, damage) in damages {
            let mut all = Vec::new();
            pointers(&value, String::new(), &mut all);
            match value.pointer_mut(place.get::<String>(&all)) {
                Some(Value::String(text)) if choice.index(5) > 0 => damage_text(text, damage),
                Some(other) => other.clone_from(choice.get(&others)),
                None => {}
            }
        }
        value
    })
}

/// Whether text can be shown as it is: on one line, and short enough for a status.
pub fn is_presentable(text: &str) -> bool {
    text.len() <= 4096 && !text.contains(|c: char| c.is_control() || c == '\u{202e}')
}

/// Where, how much to cut, what to put in, and whether to repeat that.
type Damage = (Index, Index, Index, Index);

fn damage_text(text: &mut String, (place, cut, piece, size): Damage) {
    let start = text.floor_char_boundary(place.index(text.len() + 1));
    let end = text.floor_char_boundary(start + cut.get(&[0, 0, 1, 3, 12, HUGE]));
    let piece = piece.get(PIECES);
    let times = if size.index(40) == 39 { HUGE / piece.len().max(1) } else { 1 };
    text.replace_range(start..end, &piece.repeat(times));
}

fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    for (name, member) in value.as_object().into_iter().flatten() {
        pointers(member, format!("{here}/{}", name.replace('~', "~0").replace('/', "~1")), all);
    }
    for (place, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{here}/{place}"), all);
    }
    all.push(here);
}
