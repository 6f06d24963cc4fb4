//! End-to-end tests: the real binary over real sockets, a module per behaviour.

mod credentials_load;
mod credentials_network;
mod credentials_oauth;
mod credentials_pools;

mod support;
