//! Patterns that pick files, written as in `.gitignore`.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use kernelyard_model::BadValue;

/// Unlike in git, the last pattern that matches decides, even if it matches only a folder above the file.
pub struct FilePatterns(Vec<Gitignore>);

impl FilePatterns {
    pub fn new(patterns: &[String]) -> Result<Self, BadValue> {
        let help = "write it as in .gitignore, such as \"src/cuda/**\" or \"*.whl\"";
        let bad = |error| BadValue::new(format!("bad pattern: {error}"), help);
        let compile = |pattern: &String| {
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
            let mut builder = GitignoreBuilder::new("");
            builder
                .allow_unclosed_class(false)
                .add_line(None, &format!("{sign}{path}"))
                .map_err(bad)?;
            builder.build().map_err(bad)
        };
        patterns.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a pattern picks the file at this relative path, or a folder above it.
    pub fn matches(&self, file: &Path) -> bool {
        let answers = self.0.iter().map(|own| own.matched_path_or_any_parents(file, false));
        answers.rev().find(|answer| !answer.is_none()).is_some_and(|answer| answer.is_ignore())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_pattern_decides() {
        let patterns = FilePatterns::new(&["*", "!docs/", "docs/*.cu"].map(str::to_owned)).unwrap();
        let picks = ["src/a.cu", "docs/inner/a.txt", "docs/a.cu"];
        assert_eq!(picks.map(|file| patterns.matches(Path::new(file))), [true, false, true]);
    }
}
