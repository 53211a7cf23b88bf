//! The `kernelyard` binary, used as people use it: real processes, databases and toolchains.

mod bad_input;
mod checks;
mod commands;
mod downloads;
mod examples;
mod fleet;
mod gpus;
mod interruptions;
mod toolchains;
mod yard;
