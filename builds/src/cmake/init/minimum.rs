//! Reads the oldest release of a toolkit that a project says it accepts.

use super::{
    backend::Backend,
    script::Command,
    variables::{Variables, referenced},
};

/// The major and minor number of a release.
pub(super) type Release = [u32; 2];

/// Returns the minimum that the first of `commands` states for the toolkit of `backend`. It may ask
/// `find_package` for a version, or guard a fatal error with a comparison. The argument that gives
/// the minimum is returned with it.
pub(super) fn stated<'a>(
    commands: &[Command<'a>],
    backend: Backend,
    variables: &Variables<'a>,
) -> Option<(Release, &'a str)> {
    let (command, rest) = commands.split_first()?;
    let release =
        |word: &'a str| Some((variables.follow(word).into_iter().filter_map(parse).min()?, word));
    match (command.name.as_str(), &command.args[..]) {
        ("find_package", [package, version, rest @ ..])
            if Backend::of_package(package) == Some(backend) && !rest.contains(&"QUIET") =>
        {
            release(version)
        }
        ("if" | "elseif", condition) if rest.first().is_some_and(is_fatal) => {
            let minimum = |terms: &[&'a str]| {
                // Further terms may say which compiler is meant, but anything else makes the limit conditional.
                let mut terms =
                    terms.split(|&word| word == "AND").filter(|term| !is_about_presence(term));
                match terms.next().filter(|_| terms.next().is_none())? {
                    [variable, "VERSION_LESS" | "LESS", version]
                    | ["NOT", variable, "VERSION_GREATER_EQUAL" | "GREATER_EQUAL", version] => {
                        release(version).filter(|_| holds_release(variable, backend))
                    }
                    _ => None,
                }
            };
            condition.split(|&word| word == "OR").filter_map(minimum).max()
        }
        _ => None,
    }
}

fn is_fatal(command: &Command) -> bool {
    command.name == "message"
        && matches!(command.args.first(), Some(&"FATAL_ERROR" | &"SEND_ERROR"))
}

fn is_about_presence(term: &[&str]) -> bool {
    matches!(term, [_, "STREQUAL" | "MATCHES", "NVIDIA"] | ["DEFINED", _])
        || matches!(term, [name] if name.ends_with("_FOUND"))
}

fn holds_release(word: &str, backend: Backend) -> bool {
    let name =
        referenced(word).unwrap_or(word).trim_end_matches("_MAJOR").trim_end_matches("_STRING");
    match name.strip_suffix("_VERSION") {
        Some("CMAKE_CUDA_COMPILER") => backend == Backend::Cuda,
        Some(package) => Backend::named(package) == Some(backend),
        None => false,
    }
}

/// Parses the start of `12`, `12.4.1` or `12.4...13`. A number such as 60100 is no release.
fn parse(text: &str) -> Option<Release> {
    let mut numbers = text.split("...").next()?.split('.').map(|number| number.parse().ok());
    Some([numbers.next()?.filter(|&major| major < 100)?, numbers.next().unwrap_or(Some(0))?])
}
