//! End-to-end tests: the real binary over real sockets, a module per behaviour.

mod children;
mod commands;
mod credentials_load;
mod credentials_network;
mod credentials_oauth;
mod credentials_pools;
mod debug;
mod eras;
mod events;
mod guards;
mod limits;
mod lossless;
mod names;
mod notifications;
mod questions;
mod recovery;
mod resources;
mod secrets;
mod sessions;
mod shutdown;
mod spans;
mod stdio;
mod streams;

mod lock;

mod reload;

mod support;
mod tasks;
