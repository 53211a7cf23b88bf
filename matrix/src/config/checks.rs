//! Parses the checks, and the settings that `[[override]]` can change.

use std::collections::HashSet;

use kernelyard_builds::FilePatterns;
use kernelyard_model::{
    BadValue, BuildSystemKind, Check, Family, Packages, Template, Variable, axis, is_secret_name,
    recipes::RECIPES, suggest, word,
};

use super::{
    MatrixFile,
    value::{Table, Value},
};
use crate::{
    Resources,
    config::settings::{CheckSettings, Env, Settings},
};

pub(super) fn through(table: &mut Table) -> Option<Check> {
    let value = table.get("through")?;
    value.accept(word("check", value.text()?))
}

pub(super) fn file_patterns(table: &mut Table, key: &'static str) -> Option<Vec<String>> {
    let pattern = |item: Value| {
        let pattern = item.name()?.trim().to_owned();
        item.accept(FilePatterns::new(std::slice::from_ref(&pattern))).map(|_| pattern)
    };
    Some(table.get(key)?.some_items().into_iter().filter_map(pattern).collect())
}

fn secrets(table: &mut Table) -> Vec<String> {
    let name = |item: Value| match item.text()?.trim() {
        name if is_secret_name(name) => Some(name.to_owned()),
        _ => item.refuse(BadValue::new(
            "`secrets` takes the names of variables: letters, digits and underscores",
            "write `secrets = [\"API_KEY\"]`; the values are set on the coordinator",
        )),
    };
    table.get("secrets").into_iter().flat_map(Value::items).filter_map(name).collect()
}

fn needs(table: &mut Table) -> Resources {
    let labels = table.get("labels").into_iter().flat_map(Value::items);
    Resources {
        labels: labels.filter_map(|label| Some(label.name()?.trim().to_owned())).collect(),
        cpus: table.get("cpus").and_then(Value::count),
        memory_bytes: table.get("memory").and_then(Value::size),
    }
}

pub(super) fn variable_name(entry: Value) -> Option<String> {
    let name = entry.key();
    if name.is_empty() || name.contains(['=', '\0']) {
        let cause = format!("`{name}` cannot name an environment variable");
        return entry.refuse_key(BadValue::new(cause, "write `NAME = \"value\"`"));
    }
    Some(name.to_owned())
}

impl MatrixFile {
    pub(super) fn read_settings(&self, table: &mut Table) -> Settings {
        let component = |item: Value| {
            let (name, known) = (item.text()?, RECIPES.components.keys().map(String::as_str));
            let found = known.clone().find(|known| known.eq_ignore_ascii_case(name.trim()));
            item.accept(found.map(str::to_owned).ok_or(BadValue::unknown("component", name, known)))
        };
        let check = |table: &mut Table| {
            let command = table.get("command");
            self.read_check(table, command)
        };
        let listed = table.get("components").map(Value::items).unwrap_or_default();
        let mut settings = Settings {
            components: listed.into_iter().filter_map(component).collect(),
            packages: self.read_packages(table),
            generator: self.cmake_only(table, "generator").and_then(|value| self.read_name(value)),
            env: self.read_env(table),
            secrets: secrets(table),
            needs: table.get("needs").and_then(|value| value.fields(needs)).unwrap_or_default(),
            same_node: table.get("same_node").and_then(Value::flag),
            through: through(table),
            allow_failure: table.get("allow_failure").and_then(Value::name),
            compile: table.get("compile").and_then(|value| value.fields(check)).unwrap_or_default(),
            install: table.get("install").and_then(|value| value.fields(check)),
            artifacts: file_patterns(table, "artifacts").unwrap_or_default(),
            ..Settings::default()
        };
        if let Some(discover) = table.get("discover") {
            discover.fields(|table| {
                settings.preset =
                    self.cmake_only(table, "preset").and_then(|value| self.read_name(value));
                settings.audit =
                    table.get("audit").and_then(|value| value.accept(word("audit", value.text()?)));
                let waived = table.get("waive").into_iter().flat_map(Value::items);
                settings.waived =
                    waived.filter_map(|item| item.accept(item.text()?.parse())).collect();
                settings.discover = check(table);
            });
        }
        settings
    }

    /// Returns the value of a key that means nothing to a Python project, and refuses it there.
    pub(super) fn cmake_only<'a>(
        &self,
        table: &mut Table<'a>,
        key: &'static str,
    ) -> Option<Value<'a>> {
        let value = table.get(key)?;
        if self.build_system == BuildSystemKind::Cmake {
            return Some(value);
        }
        value.refuse_key(BadValue::new(format!("`{key}` is only for CMake projects"), "remove it"))
    }

    pub(super) fn read_packages(&self, table: &mut Table) -> Packages<Template> {
        let read = |table: &mut Table| {
            let [conda, pip, apt] = ["conda", "pip", "apt"].map(|key| {
                let items = table.get(key).map(Value::items).unwrap_or_default();
                items.into_iter().filter_map(|item| self.read_name(item)).collect()
            });
            Packages { conda, pip, apt }
        };
        table.get("packages").and_then(|packages| packages.fields(read)).unwrap_or_default()
    }

    /// Reads a name that is needed before the cell has folders or an environment, so its only
    /// variables may be axes.
    fn read_name(&self, value: Value) -> Option<Template> {
        value.operand()?;
        let template = self.read_template(value)?;
        if template.variables().all(|variable| matches!(variable, Variable::Axis(_))) {
            return Some(template);
        }
        value.refuse(BadValue::new(
            format!("`{}` can contain only axis variables", value.key()),
            "write the name itself, or `${AXIS}`",
        ))
    }

    pub(super) fn read_check(&self, table: &mut Table, command: Option<Value>) -> CheckSettings {
        CheckSettings {
            command: command.and_then(|list| self.read_arguments(list)),
            options: self.read_options(table),
            env: self.read_env(table),
            timeout: table.get("timeout").and_then(Value::duration),
            artifacts: file_patterns(table, "artifacts").unwrap_or_default(),
        }
    }

    pub(super) fn read_options(&self, table: &mut Table) -> Vec<Template> {
        table.get("options").and_then(|list| self.read_arguments(list)).unwrap_or_default()
    }

    fn read_arguments(&self, list: Value) -> Option<Vec<Template>> {
        Some(list.arguments()?.into_iter().filter_map(|item| self.read_template(item)).collect())
    }

    pub(super) fn read_env(&self, table: &mut Table) -> Env {
        let variable = |entry: Value| Some((variable_name(entry)?, self.read_template(entry)?));
        table.get("env").map(Value::entries).into_iter().flatten().filter_map(variable).collect()
    }

    fn read_template(&self, value: Value) -> Option<Template> {
        let template: Template = value.accept(value.word()?.parse())?;
        let mut seen = HashSet::new();
        for variable in template.variables() {
            let roots = || {
                Family::all()
                    .map(Family::name)
                    .chain(RECIPES.components.keys().map(String::as_str))
                    .chain([axis::TOOLKIT])
            };
            if let Variable::Root(name) = variable
                && seen.insert(name)
                && value.if_wanted().is_some()
                && !roots().any(|known| known == name)
            {
                value.refuse::<()>(BadValue::unknown("toolkit or component", name, roots()));
            }
            if let Variable::Axis(name) = variable
                && seen.insert(name)
                && value.if_wanted().is_some()
                && self.check_axis(name).is_err()
            {
                let help = if name.chars().any(char::is_lowercase) {
                    suggest(name, self.axis_names().chain(Variable::FIXED))
                } else {
                    format!(
                        "write `${{env.{name}}}` for the cell's environment, or `$${{{name}}}` for the text itself"
                    )
                };
                value.refuse::<()>(BadValue::new(format!("unknown variable `${{{name}}}`"), help));
            }
        }
        Some(template)
    }
}
