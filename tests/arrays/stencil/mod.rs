//! The stencil driver, against the plain loop of exchange and sweep.

mod bad_input;
mod plain;
mod properties;
mod runs;
mod tables;
