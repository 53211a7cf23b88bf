//! Edits the environment variables of a check's command.

use std::{collections::BTreeMap, path::Path};

/// Appends `words` to a variable that holds options separated by spaces.
pub fn append(env: &mut BTreeMap<String, String>, name: &str, words: &str) {
    let value = env.entry(name.to_owned()).or_default();
    if !value.is_empty() {
        value.push(' ');
    }
    value.push_str(words);
}

/// Puts `folder` at the start of a search path.
pub(crate) fn put_first(env: &mut BTreeMap<String, String>, name: &str, folder: &Path) {
    let rest = env.get(name).map(|rest| format!(":{rest}")).unwrap_or_default();
    env.insert(name.to_owned(), format!("{}{rest}", folder.display()));
}
