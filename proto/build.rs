//! Generates the messages and services, with no need for `protoc`.

use std::{env, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernelyard");
    let files = ["blobs", "fleet", "link", "reports", "runs", "schedules"];
    let files = protox::compile(files.map(|name| format!("kernelyard/v1/{name}.proto")), ["."])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(files)?;
    Ok(())
}
