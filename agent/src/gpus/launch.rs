//! The part of the health probe that launches a kernel. It runs in a child of the agent's own
//! program, so that a hang can be ended and the agent holds no memory on the GPU.

use std::{env, path::Path, process::ExitCode};

use tokio::process::Command;

/// Makes a process that child. Its value is the path of libcuda.
const VARIABLE: &str = "KERNELYARD_LAUNCH_THROUGH";
/// The child's exit status if the GPU is only busy.
pub(super) const BUSY: u8 = 75;

pub(super) fn command(libcuda: &Path) -> Command {
    // This path holds even after an upgrade has replaced the program's file.
    let mut command = Command::new("/proc/self/exe");
    command.env(VARIABLE, libcuda).env("CUDA_CACHE_DISABLE", "1");
    command
}

/// If this process is such a child, launches the kernel and returns the status to exit with.
pub fn run_if_asked() -> Option<ExitCode> {
    Some(match kernelyard_cuda_launch::launch(Path::new(&env::var_os(VARIABLE)?)) {
        Err(error) if !error.is_inconclusive() => {
            eprintln!("{error}");
            if error.is_transient() { BUSY.into() } else { ExitCode::FAILURE }
        }
        _ => ExitCode::SUCCESS,
    })
}
