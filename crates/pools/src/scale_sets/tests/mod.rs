//! The planners on a [`world::World`] of JSON, with no server.

mod access;
mod children;
mod model;
mod ownership;
mod pools;
mod updates;
mod world;
