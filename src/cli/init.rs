//! `init`: writes the quick start's stack, for someone who has only the executable.

use std::fs;
use std::path::PathBuf;

use super::failure::{Exit, Outcome};
use super::output;

const FILES: [(&str, &str); 3] = [
    ("longshore.yaml", include_str!("../../examples/quickstart/longshore.yaml")),
    ("logs.json", include_str!("../../examples/quickstart/logs.json")),
    ("web.json", include_str!("../../examples/quickstart/web.json")),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write it to
    #[arg(default_value = "quickstart")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Outcome {
    if let Some(taken) = FILES.iter().map(|(name, _)| dir.join(name)).find(|path| path.exists()) {
        return Err(Exit::BadInput.because(format!("{taken:?} exists already; name another folder")));
    }
    let written = fs::create_dir_all(dir)
        .and_then(|()| FILES.iter().try_for_each(|(name, content)| fs::write(dir.join(name), content)));
    written.map_err(|error| Exit::Failed.because(format!("cannot write to {dir:?}: {error}")))?;
    Ok(output::print(format!(
        "wrote a stack to {0}; run it with `longshore up {0}`, or give it to an agent with `apply`",
        dir.display()
    ))?)
}
