//! What `logs` prints.

tests![];
