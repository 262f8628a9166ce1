//! What a container gets when its definition says nothing.

tests![];
