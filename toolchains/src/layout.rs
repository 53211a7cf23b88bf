//! Making the tree that a cell sees, `root/`, out of a conda prefix.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use itertools::Itertools;
use kernelyard_matrix::Tool;

use crate::{Recipe, cache::names_in};

pub(crate) fn arrange(recipe: &Recipe, toolchain: &Path) -> io::Result<()> {
    let (prefix, root) = (toolchain.join("prefix"), toolchain.join("root"));
    fs::create_dir(&root)?;
    let method = recipe.method();
    for folder in method.prune.iter().map(|path| prefix.join(path)).filter(|path| path.exists()) {
        fs::remove_dir_all(folder)?;
    }
    for path in &method.expose {
        let link = root.join(path);
        fs::create_dir_all(link.parent().unwrap_or(&root))?;
        symlink(format!("{}prefix/{path}", "../".repeat(path.split('/').count())), link)?;
    }
    if recipe.tool == Tool::Cuda {
        standard_cuda(&prefix, &root, &recipe.components)?;
        fs::remove_dir_all(prefix)?;
    }
    Ok(())
}

/// The tree that NVIDIA's installers make. Its files are moved rather than linked, since nvcc and
/// CMake both follow links, and would find conda's layout behind them.
fn standard_cuda(prefix: &Path, root: &Path, components: &[String]) -> io::Result<()> {
    for folder in ["bin", "nvvm", "targets"] {
        fs::rename(prefix.join(folder), root.join(folder))?;
    }
    let target = names_in(&root.join("targets"))
        .exactly_one()
        .map_err(|_| io::Error::other("the CUDA packages are not for exactly one target"))?;
    let target = Path::new("targets").join(target);
    // conda's second nvcc, a link, would make CMake take the target's folder for the toolkit.
    fs::remove_dir_all(root.join(&target).join("bin"))?;
    symlink(target.join("include"), root.join("include"))?;
    symlink(target.join("lib"), root.join("lib64"))?;

    // cuDNN and NCCL are packed outside the toolkit, and their users copy them in.
    for folder in ["include", "lib"] {
        for name in names_in(&prefix.join(folder)) {
            let place = root.join(&target).join(folder).join(&name);
            if components.iter().any(|part| name.contains(part))
                && place.symlink_metadata().is_err()
            {
                fs::rename(prefix.join(folder).join(&name), place)?;
            }
        }
    }
    Ok(())
}
