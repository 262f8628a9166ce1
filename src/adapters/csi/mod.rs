//! Calls CSI drivers over gRPC. [`wire`] has the messages of the specification that Longshore uses.

mod grpc;
pub mod wire;

pub use self::grpc::Grpc;
