//! A daemon fails seven times. Its back-off doubles up to a cap, and survives the agent's death.

use longshore::sim::{Failure, Scenario};

fn main() -> Result<(), Failure> {
    let report = Scenario::crash_loop().run();
    print!("{}", report.timeline());
    report.verdict()?;
    println!("Every promise was kept.");
    Ok(())
}
