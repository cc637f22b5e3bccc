//! Tests of the `dpp` binary, in one binary because each one takes long to link.

#[cfg(feature = "distributed")]
mod cluster;
mod generate;
mod queries;
#[cfg(unix)]
mod signals;
mod support;
