//! What can be learnt about a project from its commands, without running them.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{
    backend::Backend,
    script::{Command, commands},
    switch::{Choice, Toggle},
};

/// Libraries that are linked by another name than their component's.
const ALIASES: [(&str, &str); 2] = [("nvtoolsext", "nvtx"), ("nvidia-ml", "nvml")];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Top,
    Below,
    /// A file with a `project()` of its own, which is often somebody else's.
    Subproject,
}

/// How surely a back end is the project's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// Worth a comment, and no cells.
    Hinted,
    Used,
    UsedAtTop,
    Offered,
    /// The project does not configure without it.
    Required,
}

#[derive(Default)]
pub(super) struct Project<'a> {
    pub name: Option<&'a str>,
    pub minimum_cmake: Option<[u32; 3]>,
    pub hip_is_a_language: bool,
    claims: BTreeMap<Backend, Claim>,
    /// The project's own come first.
    toggles: Vec<(Place, Toggle<'a>)>,
    choices: Vec<(Backend, Choice<'a>)>,
    cache_strings: HashSet<&'a str>,
    /// Every argument that may name a library, in lower case.
    libraries: String,
    enables_testing: bool,
    adds_tests: bool,
}

impl<'a> Project<'a> {
    pub(super) fn read(top: &'a str, others: &'a [String]) -> Self {
        let others = others.iter().map(|text| {
            let script = commands(text);
            let apart = script.iter().any(|command| command.name == "project");
            (if apart { Place::Subproject } else { Place::Below }, script)
        });
        let mut project = Self::default();
        project.read_script(&commands(top), Place::Top);
        for (place, script) in others.sorted_by_key(|&(place, _)| place) {
            project.read_script(&script, place);
        }
        project.choices.retain(|(_, choice)| project.cache_strings.contains(choice.variable));
        project.credit_switches();
        project
    }

    fn read_script(&mut self, script: &[Command<'a>], place: Place) {
        // For each open block, the innermost comparison that guards it.
        let mut blocks: Vec<Option<Choice>> = Vec::new();
        for command in script {
            let name = command.name.as_str();
            if matches!(name, "elseif" | "else" | "endif" | "endfunction" | "endmacro") {
                blocks.pop();
            }
            if matches!(name, "if" | "elseif" | "else" | "function" | "macro") {
                let tested = Choice::tested_by(&command.args).filter(|_| name != "else");
                self.note_choices(tested);
                blocks.push(tested.or(blocks.last().copied().flatten()));
            }
            self.note_backends(command, place, &blocks);
            self.note(command, place);
        }
    }

    fn note(&mut self, command: &Command<'a>, place: Place) {
        self.toggles.extend(Toggle::declared_by(command).map(|toggle| (place, toggle)));
        match (command.name.as_str(), &command.args[..]) {
            ("project", &[name, ..]) if place == Place::Top => {
                let is_literal = !name.contains(|c: char| c.is_control() || "$@\\".contains(c));
                self.name = self.name.or((is_literal && !name.trim().is_empty()).then_some(name));
            }
            ("cmake_minimum_required", &[_, range, ..]) if place == Place::Top => {
                self.minimum_cmake = self.minimum_cmake.or_else(|| lower_bound(range));
            }
            ("enable_testing", _) | ("include", ["CTest", ..]) => {
                self.enables_testing |= place != Place::Subproject;
            }
            ("set", &[variable, _, "CACHE", "STRING", ..]) => {
                let own = place != Place::Subproject && !variable.starts_with("CMAKE_");
                self.cache_strings.extend(own.then_some(variable));
            }
            ("set_property", &["CACHE", variable, "PROPERTY", "STRINGS", ref values @ ..]) => {
                let values = values.iter().flat_map(|list| list.split(';'));
                self.note_choices(values.filter_map(|value| Choice::new(variable, value)));
            }
            ("set" | "list" | "target_link_libraries", [_, rest @ ..]) => self.note_libraries(rest),
            ("find_package" | "find_library" | "link_libraries", all) => self.note_libraries(all),
            ("cuda_add_cublas_to_target" | "cuda_add_cufft_to_target", _) => {
                self.note_libraries(&[&command.name]);
            }
            (name, _) => {
                self.adds_tests |= name.contains("add_test") || name.ends_with("discover_tests");
            }
        }
    }

    fn note_backends(&mut self, command: &Command, place: Place, blocks: &[Option<Choice<'a>>]) {
        let Command { name, args } = command;
        let enables = name == "project" || name == "enable_language";
        let insists = enables && !args.contains(&"OPTIONAL") || args.contains(&"REQUIRED");
        for backend in Backend::used_by(command) {
            let claim = match place {
                Place::Top if blocks.is_empty() && insists => Claim::Required,
                // CUDA is what most projects fall back on when no other switch is set.
                Place::Top if blocks.is_empty() || backend == Backend::Cuda => Claim::Offered,
                Place::Top => Claim::UsedAtTop,
                // oneAPI is too large a download for what may be a bundled library's extra.
                Place::Subproject if backend == Backend::Sycl => Claim::Hinted,
                Place::Below | Place::Subproject => Claim::Used,
            };
            self.raise(backend, claim);
            self.hip_is_a_language |= backend == Backend::Hip && enables;
            self.choices.extend(blocks.last().copied().flatten().map(|guard| (backend, guard)));
        }
        for backend in args.iter().filter_map(|arg| Backend::of_source(arg)) {
            self.raise(backend, Claim::Used);
        }
    }

    fn note_choices(&mut self, choices: impl IntoIterator<Item = Choice<'a>>) {
        let named = |choice: Choice<'a>| Some((Backend::named(choice.value)?, choice));
        self.choices.extend(choices.into_iter().filter_map(named));
    }

    fn note_libraries(&mut self, args: &[&str]) {
        // What follows `CACHE` is a help text.
        for arg in args.iter().take_while(|&&arg| arg != "CACHE") {
            self.libraries.extend([&arg.to_ascii_lowercase(), " "]);
        }
    }

    /// A switch shows that the project means to support a back end. A toggle alone is not
    /// enough, as it may only be passed on to a dependency.
    fn credit_switches(&mut self) {
        for backend in Backend::ALL {
            let own = self.toggle(backend).is_some_and(|(place, _)| *place != Place::Subproject);
            if self.choice(backend).is_some() || own && self.claims.contains_key(&backend) {
                self.raise(backend, Claim::Offered);
            } else if own {
                self.raise(backend, Claim::Hinted);
            }
        }
    }

    fn raise(&mut self, backend: Backend, claim: Claim) {
        let known = self.claims.entry(backend).or_insert(claim);
        *known = claim.max(*known);
    }

    fn toggle(&self, backend: Backend) -> Option<&(Place, Toggle<'a>)> {
        self.toggles.iter().find(|(_, toggle)| Backend::named(&toggle.subject) == Some(backend))
    }

    fn choice(&self, backend: Backend) -> Option<Choice<'a>> {
        self.choices.iter().find(|(of, _)| *of == backend).map(|&(_, choice)| choice)
    }

    /// The back ends to build, and those that are only worth a mention. A cell has one toolkit,
    /// so a required back end rules out the rest.
    pub(super) fn backends(&self) -> (Vec<Backend>, Vec<Backend>) {
        let claims = self.claims.iter().filter(|&(_, &claim)| claim > Claim::Hinted);
        let mut best = claims.max_set_by_key(|&(_, claim)| claim);
        if best.iter().any(|&(_, &claim)| claim != Claim::Offered) {
            best.truncate(1);
        }
        self.claims.keys().partition(|&backend| best.iter().any(|&(best, _)| best == backend))
    }

    /// The arguments that build this back end and no other.
    pub(super) fn selecting(&self, backend: Backend) -> Vec<String> {
        let toggle = |backend| self.toggle(backend).map(|(_, toggle)| toggle);
        let on = toggle(backend).map(|toggle| toggle.turn(true));
        let others = Backend::ALL.into_iter().filter(|&other| other != backend).filter_map(toggle);
        let off = others.filter(|toggle| toggle.may_be_on()).map(|toggle| toggle.turn(false));
        on.or_else(|| self.choice(backend).map(Choice::make)).into_iter().chain(off).collect()
    }

    /// The argument for the first of the project's own toggles that is about one of `subjects`.
    pub(super) fn enabling(&self, subjects: &[&str]) -> Option<String> {
        let mut own = self.toggles.iter().filter(|(place, _)| *place != Place::Subproject);
        let (_, toggle) = own.find(|(_, toggle)| subjects.contains(&toggle.subject.as_str()))?;
        Some(toggle.turn(true))
    }

    pub(super) fn has_tests(&self) -> bool {
        self.enables_testing && self.adds_tests
    }

    pub(super) fn links(&self, component: &str) -> bool {
        let aliases = ALIASES.iter().filter(|(_, of)| *of == component).map(|&(alias, _)| alias);
        aliases.chain([component]).any(|name| self.libraries.contains(name))
    }
}

/// The oldest release in `3.18`, `3.18.4` or `3.18...3.28`.
fn lower_bound(range: &str) -> Option<[u32; 3]> {
    let mut parts = range.split("...").next()?.split('.').pad_using(3, |_| "0");
    let [major, minor, patch] = parts.next_array()?.map(|part| part.parse().ok());
    Some([major?, minor?, patch?])
}
