//! Every integration test, in one binary because each one takes long to link.

mod execution;
mod explain;
mod insert;
mod joins;
mod layouts;
mod random;
mod release;
mod resolve;
mod session;
mod shapes;
mod stores;
mod support;
mod table;
