//! Installs wheels with uv, which itself comes from conda-forge like any other tool.

use std::{fs, io, path::Path};

use itertools::Itertools;
use kernelyard_model::{Setup, Source, Version};
use tokio::{process::Command, task::block_in_place};

use super::{InstallContext, tools::FROM_CONDA};
use crate::{
    CellCommand, Error, Recipe, Sandbox,
    cache::Toolchain,
    mirrors, names_in,
    program::{self, LONG_TIMEOUT},
    recipe::{Content, Tool},
    sandbox::Access,
    text,
};

/// The Python packages to ask uv for.
#[derive(Default)]
pub(super) struct WheelRequest {
    specs: Vec<String>,
    index: Option<String>,
    options: Vec<String>,
}

impl WheelRequest {
    pub(super) fn new(tool: &Tool, source: &Source, site: InstallContext) -> Self {
        let mut specs = tool.packages_from(source, site.recipe.platform);
        specs.retain(|spec| !spec.starts_with(FROM_CONDA));
        let python = source.python.iter().map(|version| format!("--python-version={version}"));
        let options = python.chain(source.without_dependencies.then(|| "--no-deps".to_owned()));
        let options = options.chain(["--only-binary=:all:".to_owned()]).collect();
        Self { specs, index: tool.fill(source, &source.server(&site.cache.sources).url), options }
    }

    /// Returns a request for `specs`, for the Python among the conda `packages`.
    pub(super) fn for_prefix(specs: &[String], packages: &[String]) -> Self {
        let python = packages
            .iter()
            .filter_map(|package| package.strip_prefix("python=")?.split('=').next());
        let options = python
            .map(|version| format!("--python-version={version}"))
            .chain(torch_index(specs))
            .collect();
        Self { specs: specs.to_vec(), index: None, options }
    }

    /// Unpacks the wheels into the site's subfolder `target`, and returns the installed packages.
    pub(super) async fn unpack(
        &self,
        site: InstallContext<'_>,
        target: &str,
    ) -> Result<Vec<String>, Error> {
        let (uv, target) = (Uv::get(site).await?, site.folder.join(target));
        let mut command = uv.install(site, &uv.0.path.join("prefix"))?;
        self.add_options(&mut command).arg("--target").arg(&target).arg("--").args(&self.specs);
        program::output(&site.action(), &mut command, LONG_TIMEOUT).await?;
        Ok(installed_in(&target))
    }

    /// Returns the packages that would be installed now.
    pub(super) async fn solve(&self, site: InstallContext<'_>) -> Result<Vec<String>, Error> {
        if self.specs.is_empty() {
            return Ok(Vec::new());
        }
        let (uv, wanted) = (Uv::get(site).await?, site.folder.join("requirements.in"));
        fs::write(&wanted, self.specs.join("\n")).map_err(Error::at(&wanted))?;
        let mut command = uv.command("compile", site, &uv.0.path.join("prefix"))?;
        let cpu =
            site.recipe.platform.to_string().replace("linux-64", "x86_64").replace("linux-", "");
        command.args([
            "--no-header",
            "--no-annotate",
            &format!("--python-platform={cpu}-manylinux_2_28"),
        ]);
        let listing = run_confined(site, self.add_options(&mut command).arg(wanted)).await?;
        let pins =
            listing.lines().filter_map(|line| line.split_whitespace().next()?.split_once("=="));
        Ok(pins.map(|(name, version)| format!("{name}={version}=pip")).collect())
    }

    fn add_options<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        // The URL may hold a password, so it stays off the command line.
        command.args(&self.options).envs(self.index.iter().map(|url| ("UV_DEFAULT_INDEX", url)))
    }
}

/// Returns the conda `packages` as pins for pip, which keeps those that it would otherwise install.
pub(super) fn shared_with_pip(packages: &[String]) -> Vec<String> {
    let named = packages.iter().filter_map(|package| package.split('=').collect_tuple());
    let of_python = named.filter(|(_, version, build): &(&str, &str, &str)| {
        build.starts_with("py") && version.parse::<Version>().is_ok()
    });
    of_python.map(|(name, version, _)| format!("{name}={version}=pip")).collect()
}

/// Installs `specs` into the Python in the site's conda prefix, and returns the list of installed
/// packages.
pub(super) async fn add_to_prefix(
    site: InstallContext<'_>,
    specs: &[String],
) -> Result<Vec<String>, Error> {
    if specs.is_empty() {
        return Ok(Vec::new());
    }
    let (uv, prefix) = (Uv::get(site).await?, site.folder.join("root"));
    let mut command = uv.install(site, &prefix)?;
    if site.is_untrusted() {
        // Building a package runs its code, and so does starting Python once a wheel is installed.
        command.args(["--only-binary", ":all:", "--no-compile-bytecode"]);
    }
    run_confined(site, command.args(torch_index(specs)).arg("--").args(specs)).await?;
    block_in_place(|| rewrite_script_paths(&prefix.join("bin"), site))
        .map_err(Error::at(&prefix))?;
    let pythons = names_in(&prefix.join("lib")).filter(|name| name.starts_with("python"));
    let folders = pythons.map(|python| prefix.join("lib").join(python).join("site-packages"));
    Ok(folders.flat_map(|folder| installed_in(&folder)).sorted().dedup().collect())
}

/// Returns the option that takes PyTorch from its own index, if `specs` name one of the builds there.
fn torch_index(specs: &[String]) -> Option<String> {
    let (_, build) = specs.iter().find_map(|spec| spec.strip_prefix("torch==")?.split_once('+'))?;
    Some(format!("--torch-backend={build}"))
}

/// Installs `specs`, but none of the `provided` packages, for the Python of the toolchain named
/// `python`. Returns the list of installed packages.
pub(super) async fn add_requirements(
    site: InstallContext<'_>,
    python: &str,
    specs: &[String],
    provided: &[String],
) -> Result<Vec<String>, Error> {
    let (uv, target, prefix) =
        (Uv::get(site).await?, site.folder.join("root"), site.cache.path_of(python).join("root"));
    let overrides = site.folder.join("provided.txt");
    let never = provided.iter().map(|name| format!("{name}; sys_platform == 'none'\n")).join("");
    fs::create_dir(&target)
        .and_then(|()| fs::write(&overrides, never))
        .map_err(Error::at(site.folder))?;
    if specs.is_empty() {
        return Ok(Vec::new());
    }
    let mut command;
    if site.is_untrusted() {
        // The cell's Python runs code from the cell's packages as it starts, so uv's own stands in.
        let version = names_in(&prefix.join("lib"))
            .filter_map(|name| name.strip_prefix("python")?.parse::<Version>().ok())
            .max();
        command = uv.install(site, &uv.0.path.join("prefix"))?;
        command
            .args(["--only-binary", ":all:"])
            .args(version.map(|version| format!("--python-version={version}")));
    } else {
        command = uv.install(site, &prefix)?;
    }
    command.arg("--overrides").arg(overrides).arg("--target").arg(&target).arg("--").args(specs);
    run_confined(site, &command).await.map_err(|error| match error {
        Error::Failed { action, cause }
            if ["No solution found", "Failed to parse"].iter().any(|sign| cause.contains(sign)) =>
        {
            Error::Unsolvable { action, cause }
        }
        error => error,
    })?;
    Ok(installed_in(&target))
}

/// Runs a command confined like a job, and returns its output. Building a package runs code that
/// `kernelyard.toml` has chosen, and so does starting a tool from the project's own source.
pub(super) async fn run_confined(site: InstallContext<'_>, uv: &Command) -> Result<String, Error> {
    let scratch = tempfile::tempdir_in(site.folder).map_err(Error::at(site.folder))?;
    let mut confinement = site.cache.host.confinement(&site.cache.root).await?;
    confinement.allow(site.folder, Access::Write);
    // .netrc may hold the password of a private index.
    confinement.allow(&dirs::home_dir().unwrap_or_default().join(".netrc"), Access::Read);

    let uv = uv.as_std();
    let arguments = [uv.get_program()].into_iter().chain(uv.get_args()).map(text).collect_vec();
    let inherited = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let env = inherited
        .filter(|(name, _)| is_for_builds(name))
        .chain(uv.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))))
        .chain([("TMPDIR".to_owned(), text(scratch.path()))])
        .collect();
    let sandboxed =
        confinement.enter(&Sandbox::default(), &CellCommand::internal(&arguments, &env));
    sandboxed.output_within(&site.action(), LONG_TIMEOUT).await
}

/// Returns whether uv or a compiler uses this variable. The agent's other variables may hold
/// secrets.
fn is_for_builds(name: &str) -> bool {
    ["HOME", "LANG", "CC", "CXX", "CUDA_HOME", "XDG_CONFIG_HOME"].contains(&name)
        || ["UV_", "PIP_", "SSL_CERT_"].iter().any(|start| name.starts_with(start))
        || ["PATH", "FLAGS", "_PROXY", "_proxy"].iter().any(|end| name.ends_with(end))
}

/// Rewrites the scripts in `bin` to use the path that cells will see. They name their Python by the
/// path that it had during installation.
fn rewrite_script_paths(bin: &Path, site: InstallContext) -> io::Result<()> {
    let (now, later) = (text(site.folder.canonicalize()?), text(site.seen));
    for script in names_in(bin).map(|name| bin.join(name)).filter(|path| !path.is_symlink()) {
        if let Ok(content) = fs::read_to_string(&script)
            && content.contains(&now)
        {
            fs::write(&script, content.replace(&now, &later))?;
        }
    }
    Ok(())
}

fn installed_in(site_packages: &Path) -> Vec<String> {
    let package = |folder: String| {
        let (name, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
        Some(format!("{}={version}=pip", name.replace('_', "-")))
    };
    names_in(site_packages).filter_map(package).collect()
}

struct Uv(Toolchain);

impl Uv {
    async fn get(site: InstallContext<'_>) -> Result<Self, Error> {
        let setup = Setup::default();
        let recipe =
            Recipe::new(Content::Tool(Tool::new("uv", None, &setup, &site.cache.sources)), &setup);
        site.cache.ensure_boxed(recipe, site.progress).await.map(Self)
    }

    fn install(&self, site: InstallContext, prefix: &Path) -> Result<Command, Error> {
        let mut command = self.command("install", site, prefix)?;
        command.args(["--quiet", "--link-mode", "copy"]);
        Ok(command)
    }

    /// Returns a `uv pip` command for the Python in `prefix`, which keeps to the site's pins. It
    /// reads the user's uv.toml, but not any project's.
    fn command(&self, verb: &str, site: InstallContext, prefix: &Path) -> Result<Command, Error> {
        let mut command = Command::new(self.0.path.join("prefix/bin/uv"));
        command.current_dir("/").args([
            "pip",
            verb,
            "--no-cache",
            "--no-python-downloads",
            "--python",
        ]);
        command.arg(prefix.join("bin/python")).env("UV_SYSTEM_CERTS", "true");
        command.envs(mirrors::pip().map(|index| ("UV_DEFAULT_INDEX", index)));
        let pins = site
            .pins
            .iter()
            .filter_map(|pin| Some(pin.strip_suffix("=pip")?.replace('=', "==")))
            .join("\n");
        if !pins.is_empty() {
            let path = site.folder.join("constraints.txt");
            fs::write(&path, pins).map_err(Error::at(&path))?;
            command.arg("--constraints").arg(path);
        }
        Ok(command)
    }
}
