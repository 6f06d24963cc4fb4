//! End-to-end tests: the real binary over real sockets, a module per behaviour.

mod support;
