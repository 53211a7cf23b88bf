//! What a project asks for when it is configured for one back end.

use std::{collections::BTreeSet, path::Component};

use itertools::Itertools;

use super::{
    backend::Backend,
    likelihood::{Configuration, Likelihood},
    minimum::{self, Release},
    project::Project,
    script::Command,
    switch::plain,
    tree::{Place, Script, Tree},
};

/// Libraries whose link name differs from their component's name, as `(library, component)`.
const ALIASES: [(&str, &str); 2] = [("nvtoolsext", "nvtx"), ("nvidia-ml", "nvml")];

#[derive(Default)]
pub(super) struct Needs<'a> {
    pub minimum_cmake: Option<[u32; 3]>,
    /// The oldest release of the back end's toolkit that the project accepts.
    pub minimum_toolkit: Option<Release>,
    /// The packages that `find_package` looks for with `REQUIRED`.
    pub packages: BTreeSet<&'a str>,
    /// The variables that the user must set for configuring to succeed.
    pub inputs: BTreeSet<&'a str>,
    /// How many levels above its own folder the project's paths reach.
    pub levels_above: usize,
    pub compiles: bool,
    /// Whether the project installs a package for `find_package`.
    pub exports: bool,
    /// Whether a variable that names the languages to enable is set to HIP.
    pub picks_hip: bool,
    /// Every argument that may name a library, in lower case.
    libraries: String,
}

impl<'a> Needs<'a> {
    pub(super) fn read(
        tree: &Tree<'a>,
        project: &Project<'a>,
        backend: Option<Backend>,
        options: &[String],
    ) -> Self {
        let mut needs = Self::default();
        let likelihood = Configuration::new(&project.variables, backend, options).likelihood(tree);
        for (script, likelihood) in tree.scripts.iter().zip(likelihood) {
            for (at, (command, likelihood)) in script.commands.iter().zip(likelihood).enumerate() {
                if likelihood > Likelihood::Never {
                    needs.note_possible(command, script);
                }
                if likelihood >= Likelihood::Likely {
                    needs.note_likely(command, &script.commands[..at], project);
                    needs.note_paths(command, script);
                    let stated = backend.and_then(|backend| {
                        minimum::stated(&script.commands[at..], backend, &project.variables)
                    });
                    needs.minimum_toolkit =
                        needs.minimum_toolkit.max(stated.map(|(release, _)| release));
                }
            }
        }
        needs
    }

    /// Records a command that might run. Even unlikely libraries count, because a missing library
    /// fails the build, while a spare one only costs a download.
    fn note_possible(&mut self, command: &Command, script: &Script) {
        let Command { name, args, .. } = command;
        let is_built = !args.iter().any(|arg| ["INTERFACE", "ALIAS", "IMPORTED"].contains(arg));
        self.compiles |= command.adds_target() && is_built && script.place != Place::Subproject;
        let exports = matches!(
            (name.as_str(), &args[..]),
            ("install", ["EXPORT", ..])
                | ("rapids_export", ["INSTALL", ..])
                | ("rocm_export_targets" | "packageproject", _)
        );
        self.exports |= exports && script.place != Place::Subproject;
        let libraries = match (name.as_str(), &args[..]) {
            ("set" | "list" | "target_link_libraries", [_, rest @ ..]) => rest,
            ("find_package" | "find_library", all) => all,
            ("cuda_add_cublas_to_target" | "cuda_add_cufft_to_target", _) => &[name.as_str()],
            (_, all) if name.contains("link_lib") => all,
            _ => &[],
        };
        // What follows `CACHE` is a help text.
        for arg in libraries.iter().take_while(|&&arg| arg != "CACHE") {
            self.libraries.extend([&arg.to_ascii_lowercase(), " "]);
        }
    }

    fn note_likely(&mut self, command: &Command<'a>, before: &[Command<'a>], of: &Project<'a>) {
        match (command.name.as_str(), &command.args[..]) {
            ("cmake_minimum_required", &[_, range, ..]) => {
                self.minimum_cmake = self.minimum_cmake.max(lower_bound(range));
            }
            ("find_package", &[package, ref rest @ ..]) if rest.contains(&"REQUIRED") => {
                self.packages.extend(of.variables.follow(package).into_iter().exactly_one().ok());
            }
            ("message", ["FATAL_ERROR" | "SEND_ERROR", ..]) => {
                if let Some(guard) = before.last().filter(|guard| guard.name == "if")
                    && let ["NOT", variable] | ["NOT", "DEFINED", variable] = guard.args[..]
                {
                    self.inputs.extend(plain(variable).filter(|name| of.variables.is_input(name)));
                }
            }
            ("set", [variable, values @ ..]) | ("list", [_, variable, values @ ..]) => {
                self.picks_hip |= of.languages.contains(variable) && values.contains(&"HIP");
            }
            // This is a wrapper that declares a required setting. Its second argument is a help
            // text.
            (wrapper, &[variable, _]) if wrapper.ends_with("_required") => {
                self.inputs.extend(plain(variable));
            }
            _ => {}
        }
    }

    fn note_paths(&mut self, command: &Command, script: &Script) {
        let is_about_output = |arg: &&str| {
            ["OUTPUT", "DESTINATION", "INSTALL", "RPATH", "WORKING_DIRECTORY"]
                .iter()
                .any(|word| arg.contains(word))
        };
        if ["if", "elseif", "message"].contains(&command.name.as_str()) {
            return;
        }
        let inputs = command.args.iter().take_while(|arg| !is_about_output(arg));
        for path in inputs.filter(|arg| arg.contains("../")).filter_map(|arg| script.resolve(arg)) {
            let levels = path.components().take_while(|&part| part == Component::ParentDir);
            self.levels_above = self.levels_above.max(levels.count());
        }
    }

    pub(super) fn links(&self, component: &str) -> bool {
        let aliases = ALIASES.iter().filter(|(_, of)| *of == component).map(|&(alias, _)| alias);
        aliases.chain([component]).any(|name| self.libraries.contains(name))
    }
}

/// Returns the oldest release that a range such as `3.18`, `3.18.4` or `3.18...3.28` allows.
fn lower_bound(range: &str) -> Option<[u32; 3]> {
    let mut parts = range.split("...").next()?.split('.').pad_using(3, |_| "0");
    let [major, minor, patch] = parts.next_array()?.map(|part| part.parse().ok());
    Some([major?, minor?, patch?])
}
