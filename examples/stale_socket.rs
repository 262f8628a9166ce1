//! The power fails under a database. The new driver has a socket of its own, and the volume is staged again.

use longshore::sim::{Failure, Scenario};

fn main() -> Result<(), Failure> {
    let report = Scenario::stale_socket().run();
    print!("{}", report.timeline());
    report.verdict()?;
    println!("Every promise was kept.");
    Ok(())
}
