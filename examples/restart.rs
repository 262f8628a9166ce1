//! Kills the agent again and again while a stack comes up, and then cuts the power. Nothing is doubled.

use longshore::sim::{Failure, Scenario};

fn main() -> Result<(), Failure> {
    let report = Scenario::restart().run();
    print!("{}", report.timeline());
    report.verdict()?;
    println!("Every promise was kept.");
    Ok(())
}
