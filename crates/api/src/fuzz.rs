//! Seeded text, most of it nearly right, for every parser here.

use jiff::Timestamp;
use proptest::prelude::*;
use refit_model::odd;
use serde_json::{from_value, json};

use crate::{MaxUnavailable, Window};

const WINDOW: &str = r"(?s)((Mon|sat|Fri-Tue|.{0,2})[, ]){0,2}[01]?[0-9]:[0-6]0-[0-2][0-4]:[0-5]9( (UTC|Europe/Berlin|Pacific/Apia|.{0,200}))?";

fn moments() -> impl Strategy<Value = Timestamp> {
    let (first, last) = (Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    prop_oneof![Just(first), Just(last), first..last].prop_map(|it| Timestamp::from_second(it).unwrap())
}

proptest! {
    #![proptest_config(odd::config(256))]

    #[test]
    fn budgets(text in r"(?s)[-+ ]?([0-9]{1,3}|[0-9]{0,22})%?.?", workers in 0..100_000_usize) {
        if let Ok(budget) = text.parse::<MaxUnavailable>() {
            prop_assert!((1..=1_000_000).contains(&budget.of(workers)));
            prop_assert_eq!(budget.to_string().parse(), Ok(budget));
            prop_assert_eq!(from_value::<MaxUnavailable>(json!(budget)).unwrap(), budget);
        }
    }

    #[test]
    fn windows(text in WINDOW, now in moments()) {
        match text.parse::<Window>() {
            Ok(window) => {
                prop_assert_eq!(&window.to_string().parse::<Window>().unwrap(), &window);
                let opening = window.current_or_next(now).unwrap();
                prop_assert!(opening.is_none_or(|it| it.start < it.end && now < it.end));
            }
            Err(error) => {
                let error = error.to_string();
                prop_assert!(error.len() < 200 && !error.contains(char::is_control), "{error:?}");
            }
        }
    }
}
