//! `completions`, `schema` and `man-pages`: help for shells, for editors and for `man`.

use std::{fs, path::Path};

use clap::CommandFactory;
use clap_complete::Shell;
use kernelyard_matrix::MatrixFile;

use super::Ending;
use crate::{arguments::Arguments, failure::Exit, terminal};

pub(super) fn completions(shell: Shell) -> Ending {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kernelyard", &mut script);
    terminal::print(String::from_utf8_lossy(&script).into_owned())?;
    Ok(Exit::Fine)
}

pub(super) fn schema() -> Ending {
    terminal::print(format!("{:#}\n", MatrixFile::json_schema()))?;
    Ok(Exit::Fine)
}

pub(super) fn pages(folder: &Path) -> Ending {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Arguments::command(), folder)?;
    Ok(Exit::Fine)
}
