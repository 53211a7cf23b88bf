//! Digests that serve as keys.
//!
//! A key that outlives a process lists its inputs by hand, so that renaming a field cannot change
//! it. The lists below name every field, so a new field does not compile until it is placed.

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Bench, Confinement, Consumer, Dependency, DeviceCode, GpuNeed, JobSpec, Packages, Provision,
    Setup, Shard, Step,
};

/// Raise this when equal jobs may no longer give equal results. No earlier build is then reused.
const JOB_KEY_VERSION: u32 = 3;

/// Returns a digest that is equal for equal values.
pub fn fingerprint(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("keys are plain data");
    hex::encode(&Sha256::digest(json)[..16])
}

impl JobSpec {
    /// Returns a key that is equal for jobs that do the same on the same source, in any run.
    pub fn key(&self) -> String {
        let Self { kind, source, setup, env, secrets, steps, gpus, base } = self;
        let steps: Vec<_> = steps.iter().map(step_key).collect();
        let (gpus, base) = (gpus.as_ref().map(gpu_key), base.as_deref().map(Self::key));
        fingerprint(&(
            JOB_KEY_VERSION,
            kind,
            source,
            setup_key(setup),
            env,
            secrets,
            steps,
            gpus,
            base,
        ))
    }
}

fn setup_key(setup: &Setup) -> Value {
    let Setup {
        build_system,
        platform,
        os,
        cmake,
        toolkits,
        layout,
        components,
        compiler,
        cuda_compiler,
        vendor,
        arch,
        arch_choice,
        packages,
        programs,
        provisions,
        sources,
        locked,
        confinement,
    } = setup;
    let Packages { conda, pip, apt } = packages;
    let provisions: Vec<_> =
        provisions.iter().map(|Provision { axis, path, modules }| (axis, path, modules)).collect();
    let confinement = confinement
        .as_ref()
        .map(|Confinement { discover_online, refusal }| (discover_online, refusal));
    let tools =
        (platform, os, cmake, toolkits, layout, components, compiler, cuda_compiler, programs);
    json!([
        build_system,
        tools,
        vendor,
        arch,
        arch_choice,
        conda,
        pip,
        apt,
        provisions,
        sources,
        locked,
        confinement
    ])
}

fn step_key(step: &Step) -> Value {
    let Step {
        check,
        label,
        command,
        options,
        env,
        timeout,
        gpus,
        format,
        bench,
        audit,
        waived,
        artifacts,
        new_artifacts,
        dependency,
        consumer,
        sanitizer,
        shard,
        only_tests,
    } = step;
    let bench = bench.as_ref().map(|bench| {
        let Bench { pattern, unit, better, threshold, repeat, processes, budget, among } = bench;
        (pattern, unit, better, threshold, repeat, processes, budget.as_secs_f64(), among)
    });
    let timeout = timeout.as_secs_f64();
    let dependency = dependency.as_ref().map(|Dependency { location, commit }| (location, commit));
    let consumer =
        consumer.as_ref().map(|Consumer { source, mode, runs_tests }| (source, mode, runs_tests));
    let tests = (sanitizer, shard.map(|Shard { index, count }| (index, count)), only_tests);
    let own = (bench, dependency, consumer, tests);
    json!([
        check,
        label,
        command,
        options,
        env,
        timeout,
        gpus,
        format,
        own,
        audit,
        waived,
        artifacts,
        new_artifacts
    ])
}

fn gpu_key(need: &GpuNeed) -> Value {
    let GpuNeed { vendor, count, arch, model, driver, is_optional, code } = need;
    let DeviceCode { binary, ptx, toolkit, unbuildable, is_overridden } = code;
    let code = (binary, ptx, toolkit, unbuildable, is_overridden);
    json!([vendor, count, arch, model, driver, is_optional, code])
}
