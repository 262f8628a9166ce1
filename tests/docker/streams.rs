//! The input and output of an attached `run`.

tests![];
