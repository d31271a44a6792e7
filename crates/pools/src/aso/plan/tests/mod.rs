mod control_plane;
mod lifecycle;
mod nodes;
mod pool;
mod resources;
mod world;
