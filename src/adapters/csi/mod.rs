//! Calls CSI drivers over gRPC. [`wire`] has the messages of the specification that Longshore uses.

mod connection;
mod grpc;
mod rpcs;
pub mod wire;

pub use self::grpc::CsiClient;
