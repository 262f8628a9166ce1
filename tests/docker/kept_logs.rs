//! The output of containers that have been removed, and `notify.command`.

tests![];
