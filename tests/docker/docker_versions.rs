//! Other versions of Docker, imitated by a proxy.

tests![];
