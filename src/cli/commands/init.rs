//! `init`: writes the quick start's stack, for someone who has only the executable.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::client::Client;

const FILES: [(&str, &str); 3] = [
    ("longshore.yaml", include_str!("../../../examples/quickstart/longshore.yaml")),
    ("logs.json", include_str!("../../../examples/quickstart/logs.json")),
    ("web.json", include_str!("../../../examples/quickstart/web.json")),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write it to
    #[arg(default_value = "quickstart")]
    dir: PathBuf,
}

pub async fn run(Args { dir }: &Args, client: &Client) -> Outcome {
    if let Some(taken) = FILES.iter().map(|(name, _)| dir.join(name)).find(|path| path.exists()) {
        return Err(Exit::BadInput.because(format!("{taken:?} exists already; name another folder")));
    }
    let cannot_write = |error| Exit::Failed.because(format!("cannot write to {dir:?}: {error}"));
    fs::create_dir_all(dir).map_err(cannot_write)?;
    for (name, content) in FILES {
        fs::write(dir.join(name), content).map_err(cannot_write)?;
    }
    let shown = dir.display();
    let parent = dir.canonicalize().ok().and_then(|dir| dir.parent().map(Path::to_owned));
    let next_step = match client.status().await.map(|host| host.stacks_dir.map(PathBuf::from)) {
        Ok(Some(stacks_dir)) if Some(&stacks_dir) == parent.as_ref() => "apply it with `longshore reload`".to_owned(),
        Ok(_) => format!("give it to the agent with `longshore apply {shown}`"),
        Err(_) => format!("run it with `longshore up {shown}`"),
    };
    Ok(output::print(format!("wrote a stack to {shown}; {next_step}"))?)
}
