//! An attachment arrives after the agent was killed while starting an on-demand driver. There is still one driver.

use longshore::sim::{Failure, Scenario};

fn main() -> Result<(), Failure> {
    let report = Scenario::csi_restore().run();
    print!("{}", report.timeline());
    report.verdict()?;
    println!("Every promise was kept.");
    Ok(())
}
