//! Releases: what a rollback brings back, and copies of a stack.

tests![];
