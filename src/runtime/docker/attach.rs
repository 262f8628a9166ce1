//! Attaches to the input and output of a container.
