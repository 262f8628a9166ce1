//! Tests of the checker. They take the journal of a correct run, falsify it, and expect one particular objection.

mod cases;
mod exemptions;
mod journals;
