//! The planners on a [`world::World`] of JSON, with no server.

mod access;
mod bad_input;
mod children;
mod model;
mod ownership;
mod pools;
mod simulation;
mod updates;
mod world;
