//! Pools on virtual machine scale sets.
