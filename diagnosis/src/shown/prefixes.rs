//! Finds two installations of one toolkit among the paths in an error.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::tidy::pattern;

/// For each toolkit, a pattern that captures the prefix of a path that only that toolkit has.
/// Libraries such as CUB are left out, because projects often bring their own copy.
static FILES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"^(.*?)(?:/targets/[\w-]+)?/(?:include/(?:cuda(?:_runtime\w*|_fp16|_bf16)?\.h|crt/|(?:driver|vector)_types\.h)|lib[\w/-]*/libcudart|bin/nvcc$)",
        r"^(.*?)/(?:include/hip/(?:hip_\w+\.h|amd_detail/|hcc_detail/)|lib[\w/-]*/libamdhip64|bin/hipcc$)|^(.*/rocm[0-9.-]*)/(?:lib/)?llvm/",
        r"^(.*/oneapi/compiler/[0-9.]+)/|^(.*?)/lib/libsycl\.so",
    ]
    .map(pattern)
});

static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:^|[\s'"`(=]|-[IL])(/[\w./+-]+)"#));

static COMPILER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"Check for working (?:CUDA|HIP|CXX) compiler: /\S+"));

/// Returns two prefixes of one toolkit. `error` names the first. The second is in `error` too, or
/// is the prefix of the compiler that CMake reports in `log`.
pub(super) fn two_of(error: &str, log: &str) -> Option<[String; 2]> {
    let compilers = COMPILER.find_iter(log).map(|found| found.as_str()).unique().join("\n");
    FILES.iter().find_map(|files| {
        let [own, others] = [error, &compilers].map(|text| prefixes(text, files));
        let mut pairs = own.iter().cartesian_product(own.iter().chain(&others));
        pairs
            .find(|(one, other)| !may_be_same(one, other))
            .map(|(one, other)| [one.clone(), other.clone()])
    })
}

fn prefixes(text: &str, files: &Regex) -> Vec<String> {
    let paths = PATH.captures_iter(text).map(|found| without_dots(&found[1]));
    // A compiler in /usr/bin may be a link. Nix, Spack and pip give each part its own prefix.
    let tells_nothing =
        ["/usr/bin/", "/usr/local/bin/", "/nix/store/", "spack", "site-packages/", "/ccache/"];
    let paths = paths.filter(|path| !tells_nothing.iter().any(|part| path.contains(part)));
    let prefix = |path: String| {
        Some(files.captures(&path)?.iter().skip(1).flatten().next()?.as_str().to_owned())
    };
    paths.filter_map(prefix).unique().take(16).collect()
}

fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { parts.truncate(parts.len().saturating_sub(1)) } else { parts.push(part) }
    }
    format!("/{}", parts.join("/"))
}

/// Whether one prefix may lie in the other or be a link to it, as /opt/rocm is to /opt/rocm-6.4.3.
fn may_be_same(one: &str, other: &str) -> bool {
    let leads = |short: &str, long: &str| {
        short != "/usr" && long.starts_with(short) || long.starts_with(&format!("{short}/lib/"))
    };
    one == other || leads(one, other) || leads(other, one)
}
