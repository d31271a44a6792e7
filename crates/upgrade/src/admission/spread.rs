//! How the workers that are down are spread over the zones.
//!
//! The scheduler tends to replace a pod within its zone. Taking the zones evenly keeps an emptied, upgraded node
//! at hand there, so fewer pods land on an old one and move twice.

use std::collections::HashMap;

use crate::observe::Node;

#[derive(Default)]
pub struct Spread<'a> {
    numbers: HashMap<&'a str, usize>,
    down: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Zone(usize);

impl<'a> Spread<'a> {
    pub fn zone_of(&mut self, node: &'a Node) -> Zone {
        Zone(*self.numbers.entry(node.zone()).or_insert_with(|| {
            self.down.push(0);
            self.down.len() - 1
        }))
    }

    pub fn down_in(&self, zone: Zone) -> usize {
        self.down[zone.0]
    }

    pub fn take(&mut self, zone: Zone) {
        self.down[zone.0] += 1;
    }

    pub fn release_all(&mut self) {
        self.down.fill(0);
    }
}
