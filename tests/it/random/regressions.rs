//! Queries that the random test has found to go wrong.
