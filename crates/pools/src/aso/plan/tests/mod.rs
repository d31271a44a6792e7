mod bad_input;
mod control_plane;
mod lifecycle;
mod nodes;
mod pool;
mod resources;
mod simulation;
mod world;
