//! Algorithms on whole arrays.
