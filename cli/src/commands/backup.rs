//! `backup` and `restore`.

use kernelyard_agent::Folders;
use kernelyard_coordinator::{Copied, Totals};

use super::Ending;
use crate::{
    arguments::Backup,
    config::Config,
    failure::{Exit, Failure},
    terminal::{self, count, size},
};

const MOST_FAULTS_SHOWN: usize = 50;

pub(super) async fn backup(Backup { file, state, json }: Backup) -> Ending {
    let storage = Config::of_state(state)?.storage();
    report(
        "saved",
        kernelyard_coordinator::back_up(&Folders::from_env().home, &storage, &file).await?,
        json,
    )
}

pub(super) async fn restore(Backup { file, state, json }: Backup) -> Ending {
    let storage = Config::of_state(state)?.storage();
    report(
        "restored",
        kernelyard_coordinator::restore(&Folders::from_env().home, &storage, &file).await?,
        json,
    )
}

fn report(done: &str, Copied { totals, faults }: Copied, as_json: bool) -> Ending {
    let Totals { runs, rows, objects, object_bytes } = totals;
    let [runs, rows, objects] = [(runs, "run"), (rows, "row"), (objects, "object")]
        .map(|(it, what)| count(it as usize, what));
    match as_json {
        true => terminal::print_json(&totals)?,
        false => terminal::print(format!(
            "{done} {runs}: {rows}, and {objects} of {}\n",
            size(object_bytes)
        ))?,
    }
    if faults.is_empty() {
        return Ok(Exit::Fine);
    }
    faults.iter().take(MOST_FAULTS_SHOWN).for_each(terminal::warn);
    Err(Failure::Trouble(format!(
        "found {}; everything else was {done}. Run a source again to replace its files",
        count(faults.len(), "problem")
    )))
}
