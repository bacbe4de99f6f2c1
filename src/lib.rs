//! Distributed arrays and halo exchange.
