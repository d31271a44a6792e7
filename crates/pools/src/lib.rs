//! CAPZ's machine pools, on the objects that users already have.

pub mod aso;
pub mod scale_sets;
