//! Measures how often a survey's map is exact, and how many builds it takes, on simulated projects.
//!
//! `cargo bench --bench survey -- [MATRICES [FIRST_SEED [IDLE_SLOTS]]]`

#[path = "../verdicts/src/survey/simulation.rs"]
mod simulation;

use itertools::Itertools;
use kernelyard_verdicts as verdicts;

use self::simulation::{Project, Score};

fn main() {
    let numbers = std::env::args().filter_map(|argument| argument.parse().ok()).collect_vec();
    let [count, first, slots] =
        [(0, 200), (1, 0), (2, 4)].map(|(at, usual)| *numbers.get(at).unwrap_or(&usual));
    let score = |seed| {
        let score = Project::random(seed as u64).score(slots);
        if score.wrong > 0 || score.builds * 20 > score.cells {
            let Score { cells, wrong, builds, .. } = score;
            println!("seed {seed}: {cells} cells, {builds} builds, {wrong} cells wrong");
        }
        score
    };
    let scores = (first..first + count).map(score).collect_vec();
    let sum = |of: fn(&Score) -> usize| scores.iter().map(of).sum::<usize>();
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let (cells, builds) = (sum(|own| own.cells), sum(|own| own.builds));
    let shares = scores.iter().map(|own| percent(own.builds, own.cells));
    println!("{count} matrices, {cells} cells");
    println!("exact maps: {:.1} %", percent(sum(|own| usize::from(own.wrong == 0)), count));
    println!("right cells: {:.3} %", 100.0 - percent(sum(|own| own.wrong), cells));
    println!("builds: {builds}, or {:.2} % of the cells", percent(builds, cells));
    println!("most builds for one matrix: {:.2} %", shares.clone().fold(0.0, f64::max));
    println!("matrices over 5 %: {}", shares.filter(|&share| share > 5.0).count());
    println!(
        "trials: {}, of which {} only configure",
        sum(|own| own.trials),
        sum(|own| own.configures)
    );
}
