//! `kernelyard-agent`: the `agent` command alone, without the database and the analysis.

use std::process::ExitCode;

use clap::Parser;
use kernelyard_agent::{Folders, program};

/// Runs jobs for a kernelyard coordinator
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The coordinator to work for
    #[arg(long, env = "KERNELYARD_COORDINATOR", value_name = "URL")]
    coordinator: kernelyard_proto::Connection,
    #[command(flatten)]
    options: kernelyard_agent::Options,
}

fn main() -> ExitCode {
    program::main(async {
        let Arguments { coordinator, options } = Arguments::parse();
        program::log_at("info");
        match kernelyard_agent::work(coordinator, &Folders::from_env(), options).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::from(3)
            }
        }
    })
}
