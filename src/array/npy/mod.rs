//! NumPy files, read and written in parallel.
