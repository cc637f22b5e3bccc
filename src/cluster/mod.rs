//! The connections of a cluster: who may call a worker, over what, and how long a silent host is waited for.

mod access;
mod calls;
mod greeting;
mod secret;
mod versions;
mod worker;

pub use access::Cluster;
pub use worker::WorkerServer;
