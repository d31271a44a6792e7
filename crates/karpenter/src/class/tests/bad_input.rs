use proptest::prelude::*;
use refit_model::odd;
use serde::Deserialize;

use super::*;

fn every_field() -> Value {
    serde_json::from_str(include_str!("../hash/every-field.json")).unwrap()
}

/// It comes to rest, with a status that can be stored and shown.
fn assert_rests(world: &mut World) {
    world.reconcile();
    assert_eq!(world.reconcile(), []);
    let messages = world.class.status.conditions.iter().map(|condition| &condition.message);
    assert!(messages.chain(&world.findings).all(|text| odd::is_presentable(text)));
}

proptest! {
    #![proptest_config(odd::config(128))]

    #[test]
    fn a_damaged_spec_is_unreadable_or_comes_to_rest(spec in odd::json(every_field())) {
        if NodeClass::deserialize(json!({"spec": spec})).is_ok() {
            assert_rests(&mut World::new(&spec));
        }
    }

    #[test]
    fn odd_versions_and_subnets_leave_the_images(
        version in odd::text(&["1.34.1", "1.33.0-rc.1+a"]),
        subnet in odd::text(&[&subnet("net", "own", "b")]),
    ) {
        let mut world = World::ready();
        world.edit(&json!({"vnetSubnetID": subnet}));
        world.class.view.status.kubernetes_version = Some(version);
        assert_rests(&mut world);
        prop_assert_eq!(world.class.status.images.as_ref().map(Vec::len), Some(3));
    }
}
