//! The `ndhalo` command.
fn main() {}
