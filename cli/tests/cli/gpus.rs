//! Device jobs with and without GPUs. NVML is simulated here; `examples.rs` uses real GPUs.

use std::process::Command;

use crate::yard::{Yard, has_gpu, scripted, skip};

fn with_two_h100s(file: &str) -> Yard {
    let yard = Yard::offline(file);
    yard.write("nvml/nvml.c", include_str!("nvml.c"));
    let mut compile = Command::new("cc");
    compile
        .args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"])
        .current_dir(yard.path("nvml"));
    assert!(compile.status().unwrap().success());
    let folder = yard.path("nvml").display().to_string();
    yard.env("LD_LIBRARY_PATH", folder)
}

#[test]
fn without_a_gpu_a_cell_is_built_and_says_why() {
    if has_gpu("nvidia") || has_gpu("amd") {
        return skip("this machine has a GPU");
    }
    let tests = "axes.vendor = ['nvidia', 'amd']\n[[test]]\ncommand = ['false']\n[[test]]\ncommand = ['true']\ngpus = 0";
    let yard = Yard::offline(
        &(scripted(tests, "true") + "[plans.usual]\n[plans.strict]\nrequire = 'passed'"),
    );
    let run = yard.run("run --json", 0);
    let outcomes = run.outcomes();
    assert!(outcomes[0].starts_with("nvidia built: no NVIDIA GPU on "), "{outcomes:?}");
    assert!(outcomes[1].starts_with("amd built: no AMD GPU on "), "{outcomes:?}");
    assert_eq!(run.cells()[0]["checks"][2]["outcome"], "passed");
    yard.run("run --plan strict", 3);
}

#[test]
fn a_cell_is_built_for_the_gpu_and_runs_where_it_fits() {
    let yard = with_two_h100s(&scripted(
        "axes = { vendor = 'nvidia', gpu = ['H100', 'B200'] }\n\
         [[test]]\ngpus = 2\ncommand = ['sh', '-c', 'echo $CUDAARCHS $CUDA_VISIBLE_DEVICES > $YARD/seen']",
        "true",
    ));
    let run = yard.run("run --json", 0);
    assert_eq!(yard.read("seen"), "90 GPU-simulated-1,GPU-simulated-2\n");
    let outcomes = run.outcomes();
    assert_eq!(outcomes[0], "H100 nvidia passed");
    assert!(outcomes[1].starts_with("B200 nvidia built: it needs 2 × NVIDIA B200"), "{outcomes:?}");
    assert!(
        outcomes[1].ends_with("has 2 × NVIDIA H100 80GB HBM3 (sm_90, driver 580.65.06)"),
        "{outcomes:?}"
    );
}

#[test]
fn two_runs_never_hold_one_gpu_at_once() {
    let hold =
        "mkdir $YARD/$CUDA_VISIBLE_DEVICES && sleep 0.3 && rmdir $YARD/$CUDA_VISIBLE_DEVICES";
    let bench = format!(
        "axes = {{ vendor = 'nvidia', n = [1, 2, 3, 4] }}\n[[bench]]\ncommand = ['sh', '-c', '{hold}']"
    );
    let yard = with_two_h100s(&scripted(&bench, "true"));
    for run in [yard.spawn("run --slots 4 --json"), yard.spawn("run --slots 4 --json")] {
        for cell in run.finish(0).cells() {
            assert_eq!(cell["outcome"], "passed");
            assert_eq!(cell["checks"][1]["measurements"][0]["gpu"], cell["facts"]["gpus"][0]["id"]);
        }
    }
}
