//! Generates the messages and services, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernelyard");
    let files =
        ["blobs", "link", "reports", "runs"].map(|name| format!("kernelyard/v1/{name}.proto"));
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
