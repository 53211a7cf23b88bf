//! Fills in a rule's `{placeholders}` from its patterns' captures, from the cell, from what the
//! log shows, and from what is installed on the node's disk.

mod api;
mod target;

use std::{cmp::Reverse, collections::HashMap, path::Path};

use itertools::Itertools;
use kernelyard_matrix::{CureTemplate, Rule};
use kernelyard_model::{
    Cell, Change, Facts, Installation, Template, Toolkit, axis,
    recipes::{Part, RECIPES},
};

use crate::{rule_set::Entry, shown::Shown};

/// Everything that is known about a failure besides its log. It is empty for a pasted log.
#[derive(Default)]
pub(crate) struct FailureContext {
    /// The failed cell, with the exact versions of the tools that it ran with.
    pub cell: Option<Cell>,
    pub facts: Facts,
    /// The command line of the failed check.
    pub command: String,
}

impl FailureContext {
    pub(crate) fn admits(&self, rule: &Rule) -> bool {
        match &self.cell {
            Some(cell) => rule.when.matches(cell),
            None => rule.when.axes().next().is_none() && rule.not_on_disk.is_empty(),
        }
    }
}

pub(crate) struct Placeholders<'a> {
    caught: HashMap<String, String>,
    scene: &'a FailureContext,
    shown: &'a Shown<'a>,
}

impl<'a> Placeholders<'a> {
    pub(crate) fn new(
        caught: HashMap<String, String>,
        scene: &'a FailureContext,
        shown: &'a Shown,
    ) -> Self {
        Self { caught, scene, shown }
    }

    /// Returns whether the placeholders that the rule requires have values, and those that it
    /// forbids have none.
    pub(crate) fn fit(&self, Entry { rule, only, .. }: &Entry) -> bool {
        let has = |blank: &String| !self.values(blank).is_empty();
        rule.on_disk.iter().chain(&only.with).all(has)
            && !rule.not_on_disk.iter().chain(&only.without).any(has)
    }

    pub(crate) fn text(&self, text: &str) -> Option<String> {
        let text = Rule::fill(text, |blank| self.value(blank))?;
        Some(self.portable(&text, str::to_owned))
    }

    /// Replaces the folders that exist only in this job with the variables that stand for them in
    /// `kernelyard.toml`. The text between them goes through `escape`.
    fn portable(&self, text: &str, escape: fn(&str) -> String) -> String {
        let FailureContext { cell, facts, .. } = self.scene;
        let named = cell.as_ref().and_then(|cell| cell.resolved.get(axis::TOOLKIT));
        let toolkits = named.and_then(|value| Toolkit::all_in(value).ok()).unwrap_or_default();
        let first = toolkits.first().map(|toolkit| toolkit.family.name());
        // The cell's own toolkit comes first, so that it wins over the components inside it.
        let parts = Part::all().filter(|_| first.is_some()).sorted_by_key(|part| {
            (Some(part.name) != first, RECIPES.components.contains_key(part.name))
        });
        let roots = parts.filter_map(|part| {
            let own =
                Installation::best(&facts.on_disk, part.name).filter(|own| own.root != "/usr")?;
            Some((
                &own.root,
                format!(
                    "${{{}.root}}",
                    if Some(part.name) == first { axis::TOOLKIT } else { part.name }
                ),
            ))
        });
        let source = facts.source_folder.iter().map(|folder| (folder, "${source}".to_owned()));
        let is_in_source =
            |root: &String| facts.source_folder.iter().any(|folder| root.starts_with(folder));
        let folders = source.chain(roots.filter(|(root, _)| !is_in_source(root))).collect_vec();
        let (mut rest, mut replaced) = (text, String::new());
        while let Some((at, folder, variable)) = folders
            .iter()
            .filter_map(|(folder, variable)| Some((find_folder(rest, folder)?, folder, variable)))
            .min_by_key(|(at, folder, _)| (*at, Reverse(folder.len())))
        {
            replaced += &(escape(&rest[..at]) + variable);
            rest = &rest[at + folder.len()..];
        }
        replaced + &escape(rest)
    }

    pub(crate) fn change(&self, form: &CureTemplate) -> Option<Change> {
        // Escape `$`, so that text from a log is not expanded as a template.
        let literal = |value: &str| self.portable(value, |text| text.replace('$', "$$"));
        let template = |text: &str| -> Option<Template> {
            Rule::fill(text, |blank| self.value(blank).as_deref().map(literal))?.parse().ok()
        };
        // A placeholder that makes up a whole option may expand to several options.
        let options =
            |text: &String| match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(blank) if !blank.contains('}') => {
                    let values = Some(self.values(blank)).filter(|values| !values.is_empty())?;
                    values.iter().map(|value| literal(value).parse().ok()).collect()
                }
                _ => Some(vec![template(text)?]),
            };
        let axes = form.axes.iter().map(|(axis, value)| Some((axis.clone(), self.text(value)?)));
        let env = form.env.iter().map(|(name, value)| Some((name.clone(), template(value)?)));
        let change = Change {
            axes: axes.collect::<Option<_>>()?,
            components: form
                .components
                .iter()
                .map(|component| self.text(component))
                .collect::<Option<_>>()?,
            options: form.options.iter().map(options).collect::<Option<Vec<_>>>()?.concat(),
            env: env.collect::<Option<_>>()?,
        };
        (change != Change::default()).then_some(change)
    }

    fn value(&self, blank: &str) -> Option<String> {
        Some(self.values(blank).join(" ")).filter(|value| !value.is_empty())
    }

    fn values(&self, blank: &str) -> Vec<String> {
        let FailureContext { cell, facts, .. } = self.scene;
        let one = match (blank, blank.split_once('.')) {
            (_, Some(("api", property))) => api::value(&self.caught, self.shown, property),
            (_, Some(("target", property))) => {
                self.caught.get("target").and_then(|name| target::value(name, self.shown, property))
            }
            ("toolkits.absent", _) => {
                (!self.shown.has_a_toolkit()).then(|| "the toolkit".to_owned())
            }
            ("log.prefixes", _) => self.shown.two_prefixes().map(|both| both.join(" and ")),
            (_, Some((part, property @ ("present" | "absent")))) => {
                let name = self.caught.get(part).map_or(part, String::as_str);
                let is_known = self.caught.contains_key(part) || Part::meant_by(part).is_some();
                (is_known && self.shown.has(name) == (property == "present")).then(|| title(name))
            }
            (_, Some((part, piece))) => return self.of_disk(part, piece).unwrap_or_default(),
            _ if let Some(caught) = self.caught.get(blank) => Some(caught.clone()),
            ("gpu", _) => facts.gpus.first().map(ToString::to_string),
            ("driver", _) => facts.gpus.first().and_then(|gpu| gpu.driver.clone()),
            _ => cell.as_ref().and_then(|cell| cell.resolved.get(blank).cloned()),
        };
        one.into_iter()
            .filter(|value| !["system", "auto", "none"].contains(&value.as_str()))
            .collect()
    }

    fn of_disk(&self, part: &str, piece: &str) -> Option<Vec<String>> {
        // A `component` placeholder must name a real component: `helper_cuda.h` is attributed to
        // CUDA, but a toolkit cannot be listed under `components`.
        let fits = |candidate: &Part| {
            part != "component" || RECIPES.components.contains_key(candidate.name)
        };
        let part =
            Part::meant_by(self.caught.get(part).map_or(part, String::as_str)).filter(fits)?;
        if piece == "name" {
            return Some(vec![part.name.to_owned()]);
        }
        if piece == "addable" {
            return (!self.shown.has(part.name)).then(|| vec![part.name.to_owned()]);
        }
        let facts = &self.scene.facts;
        let own = Installation::best(&facts.on_disk, part.name)?;
        let is_its =
            |name: &&String| Part::meant_by(name).is_some_and(|meant| meant.name == part.name);
        let (roots, others): (Vec<_>, Vec<_>) =
            facts.unfound.iter().filter(is_its).partition(|name| is_for_root(name));
        let set = |name: &String, value: &str| format!("-D{name}={value}");
        let library = own.libraries.first();
        let one = match piece {
            "unfound" => {
                let settings =
                    others.iter().filter_map(|name| Some(set(name, path_for(name, own)?)));
                return Some(settings.collect());
            }
            "roots" if own.is_linkable() => {
                return Some(roots.iter().map(|name| set(name, &own.root)).collect());
            }
            "prefix" if own.is_linkable() => Some(own.root.clone()),
            "root" => Some(own.root.clone()),
            "version" => own.version.as_ref().map(ToString::to_string),
            "major" => own.version.as_ref().map(|version| version.major().to_string()),
            "driver" => {
                let (gpu, needed) = (facts.gpus.first()?, own.version.as_ref()?.major());
                gpu.driver
                    .clone()
                    .filter(|_| gpu.cuda.as_ref().is_some_and(|own| own.major() >= needed))
            }
            "compiler" => own.compiler.clone(),
            "include" => own.include.clone(),
            "library" => library.cloned(),
            "lib" => library.and_then(|path| Some(Path::new(path).parent()?.display().to_string())),
            "package" => own.package.clone(),
            _ => None,
        };
        Some(one.into_iter().collect())
    }
}

/// Returns the name by which people know a toolkit or a component.
fn title(name: &str) -> String {
    match Part::meant_by(name).map_or(name, |part| part.name) {
        "cuda" => "CUDA",
        "rocm" => "ROCm",
        "oneapi" => "oneAPI",
        other => other,
    }
    .to_owned()
}

/// Returns where `folder` first stands in `text` as a whole path, or as the start of one.
fn find_folder(text: &str, folder: &str) -> Option<usize> {
    let is_whole = |at: &usize| {
        !text[at + folder.len()..].starts_with(|c: char| c.is_alphanumeric() || "-_".contains(c))
    };
    text.match_indices(folder).map(|(at, _)| at).find(is_whole).filter(|_| !folder.is_empty())
}

fn is_for_root(variable: &str) -> bool {
    let variable = variable.to_lowercase();
    variable.contains("root") || variable.ends_with("_home")
}

/// Returns the path in the installation that a CMake variable should be set to, judging by the
/// variable's name.
fn path_for<'a>(variable: &str, own: &'a Installation) -> Option<&'a str> {
    let variable = variable.to_lowercase();
    let ends = |word: &str| variable.trim_end_matches('s').ends_with(word);
    if variable.contains("_inc") {
        own.include.as_deref()
    } else if ["_lib", "_library", "_librarie", "_cudart"].into_iter().any(ends) {
        // Match the whole library name: `CUDA_cublas_device_LIBRARY` does not mean libcublas.
        let subject =
            format!("_{}", variable.rsplit_once("_lib").map_or(&*variable, |halves| halves.0));
        let is_named = |path: &&String| {
            let name = path
                .rsplit('/')
                .next()
                .and_then(|file| file.strip_prefix("lib")?.split('.').next());
            name.is_some_and(|name| subject.ends_with(&format!("_{}", name.to_lowercase())))
        };
        let main = own.libraries.first().filter(|_| !subject[1..].contains('_'));
        own.libraries.iter().find(is_named).or(main).map(String::as_str)
    } else if ends("_executable") || ends("_compiler") {
        own.compiler.as_deref()
    } else {
        own.package.as_deref().filter(|_| ends("_dir"))
    }
}
