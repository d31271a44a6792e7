//! Seeded values, most of them nearly right, for every flag that takes one.

use clap::{CommandFactory, FromArgMatches};
use fastrand::Rng;
use kube::core::Selector;
use refit_api::ClusterUpgradeSpec;

use super::{Cli, Command, selector};

const VALUES: [&str; 12] = [
    "v1.34.3",
    "10%",
    "3",
    "1h30m",
    "720h",
    "Mon-Fri 22:00-04:00 Europe/Berlin",
    "a.test/b in (c,d),!e,f!=g",
    "rack=1",
    "https://m.test:8443/k8s",
    "image:r.test/a:1",
    "127.0.0.1:80",
    "auto",
];
const DAMAGE: [&str; 14] =
    ["", " ", ",", "-", "(", ")", "=", "!", "/", ".5", "99999999999999999999", "é", "\x1b[2J", "\n"];

fn damaged(random: &mut Rng, value: &str) -> String {
    let mut value = value.to_owned();
    for _ in 0..random.usize(..3) {
        let start = value.floor_char_boundary(random.usize(..=value.len()));
        let end = value.floor_char_boundary(start + random.usize(..3));
        value.replace_range(start..end, random.choice(DAMAGE).unwrap());
    }
    value
}

#[test]
fn no_value_causes_a_panic_and_the_operator_can_read_each_goal() {
    let (mut random, mut program, mut goals) = (Rng::with_seed(1), Cli::command(), 0);
    for command in ["plan", "run"] {
        let flags = program.find_subcommand(command).unwrap().get_arguments();
        let flags = flags.filter(|it| it.get_action().takes_values()).filter_map(clap::Arg::get_long);
        for flag in flags.map(str::to_owned).collect::<Vec<_>>() {
            for value in VALUES.repeat(2) {
                let given = format!("--{flag}={}", damaged(&mut random, value));
                let target = (command == "plan" && flag != "to").then_some("--to=v1.34.3");
                let words = ["refit", command, &given].into_iter().chain(target);
                let cli = program.try_get_matches_from_mut(words).and_then(|it| Cli::from_arg_matches(&it));
                match cli.map(|cli| cli.command) {
                    Ok(Command::Plan { goal, .. }) => {
                        let version =
                            goal.exact_version().cloned().unwrap_or(refit_protocol::Version::new(1, 34, 3));
                        let spec = goal.spec(Some(&version));
                        let stored = serde_json::from_value::<ClusterUpgradeSpec>(serde_json::json!(spec));
                        assert_eq!(stored.ok(), Some(spec), "{given:?}");
                        goals += 1;
                    }
                    Ok(_) => {}
                    Err(error) => assert_eq!(error.exit_code(), 2, "{given:?}"),
                }
            }
        }
    }
    assert!(goals > 50, "only {goals} goals were accepted");
}

#[test]
fn a_selector_means_the_same_once_printed() {
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..2000 {
        if let Ok(parsed) = selector::parse(&damaged(&mut random, VALUES[6])) {
            let meaning = Selector::try_from(parsed).unwrap();
            assert_eq!(Selector::try_from(selector::parse(&meaning.to_string()).unwrap()).unwrap(), meaning);
            accepted += 1;
        }
    }
    assert!((700..1900).contains(&accepted), "{accepted} were accepted");
}
