//! One driver never listens, and the next hangs after it was healthy. Each is killed and replaced.

use longshore::sim::{Failure, Scenario};

fn main() -> Result<(), Failure> {
    let report = Scenario::deaf_plugin().run();
    print!("{}", report.timeline());
    report.verdict()?;
    println!("Every promise was kept.");
    Ok(())
}
