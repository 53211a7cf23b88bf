//! Patterns that pick files, written as in `.gitignore`.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use kernelyard_model::BadValue;

pub struct FilePatterns(Gitignore);

impl FilePatterns {
    pub fn new(patterns: &[String]) -> Result<Self, BadValue> {
        let help = "write it as in .gitignore, such as \"src/cuda/**\" or \"*.whl\"";
        let bad = |error| BadValue::new(format!("bad pattern: {error}"), help);
        let mut builder = GitignoreBuilder::new("");
        builder.allow_unclosed_class(false);
        for pattern in patterns {
            let (sign, path) = pattern.split_at(usize::from(pattern.starts_with('!')));
            if path.split('/').any(|part| part == "..")
                || path.starts_with('#')
                || path.contains("${")
            {
                return Err(BadValue::new(
                    format!("the pattern `{pattern}` can match no file"),
                    help,
                ));
            }
            let path = path.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(path);
            builder.add_line(None, &format!("{sign}{path}")).map_err(bad)?;
        }
        builder.build().map(Self).map_err(bad)
    }

    /// Whether a pattern picks the file at this relative path, or a folder above it.
    pub fn matches(&self, file: &Path) -> bool {
        self.0.matched_path_or_any_parents(file, false).is_ignore()
    }
}
