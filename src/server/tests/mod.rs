//! Tests of the servers. Each calls the real routers and the real engine, on the simulated Docker and on paused time.

mod access;
mod credentials;
mod dashboard;
mod ecs;
mod fake_docker;
mod golden;
mod harness;
mod metadata;
mod monitor;
mod native;
mod releases;
mod routes;
mod schedules;
mod streams;
mod workloads;
