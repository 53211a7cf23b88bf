//! One bench on a base and a head: what its processes show so far, and how many more to launch.
//!
//! The processes are looked at only at counts that were fixed beforehand, and the chance of being
//! wrong is split evenly over the benches, their figures and those looks. So all intervals of a
//! comparison hold together, whenever its sampling has stopped.

use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_matrix::{Bench, Better, Contrast, Interval, Measurement, Pace};

use crate::ranks::{Ranks, Ratio, median};

/// That any interval of a whole comparison misses its true change.
const CHANCE: f64 = 0.01;
const FIRST_LOOK: usize = 8;

/// One side's figures, each with one value for each process that gave it.
#[derive(Default)]
pub struct Samples<'a>(IndexMap<(&'a str, &'a str), Sample<'a>>);

struct Sample<'a> {
    first: &'a Measurement,
    /// In the order of the processes.
    values: Vec<f64>,
}

impl<'a> Samples<'a> {
    pub fn new(measurements: impl IntoIterator<Item = &'a Measurement>) -> Self {
        let mut figures = IndexMap::<_, Vec<_>>::new();
        for it in measurements {
            figures.entry((it.name.as_str(), it.unit.as_str())).or_default().push(it);
        }
        let sample = |mut all: Vec<&'a Measurement>| {
            all.sort_by_key(|it| it.process);
            let processes = all.chunk_by(|one, other| one.process == other.process);
            let values = processes.map(|samples| median(samples.iter().map(|it| it.value)));
            Sample { first: all[0], values: values.collect() }
        };
        Self(figures.into_iter().map(|(key, all)| (key, sample(all))).collect())
    }

    /// Each figure once, with the median over its processes.
    pub fn medians(&self) -> impl Iterator<Item = (&'a Measurement, f64)> {
        self.0.values().map(|it| (it.first, median(it.values.iter().copied())))
    }
}

pub struct Duel<'a> {
    pub bench: &'a Bench,
    pub base: Samples<'a>,
    pub head: Samples<'a>,
}

/// A figure as far as it has been judged.
struct Standing {
    contrast: Contrast,
    /// Whether more processes could decide it.
    is_open: bool,
}

impl Duel<'_> {
    /// For processes that were launched as [`Self::goal`] asks.
    pub fn contrasts(&self) -> Vec<Contrast> {
        self.judge(&self.looks()).map(|it| it.contrast).collect()
    }

    /// For processes whose number nobody chose by their figures.
    pub fn contrasts_at_one_look(&self) -> Vec<Contrast> {
        self.judge(&[usize::MAX]).map(|it| it.contrast).collect()
    }

    /// How many processes a side to have at the next look, after `done` of them have taken `spent`.
    /// Nothing, once all is decided or the budget has ended.
    pub fn goal(&self, done: usize, spent: Duration) -> Option<usize> {
        let looks = self.looks();
        let next = *looks.iter().find(|&&look| look > done)?;
        let is_open = || self.judge(&looks).any(|it| it.is_open);
        (done == 0 || spent < self.bench.budget && (!looks.contains(&done) || is_open()))
            .then_some(next)
    }

    /// A budget that ends between two of them takes the place of the later.
    fn looks(&self) -> Vec<usize> {
        let most = self.bench.processes as usize;
        let counts = std::iter::successors(Some(FIRST_LOOK), |count| Some(count + count / 2));
        counts.take_while(|&count| count + count / 8 < most).chain([most]).collect()
    }

    fn judge(&self, looks: &[usize]) -> impl Iterator<Item = Standing> {
        let only_in_base = self.base.0.keys().filter(|key| !self.head.0.contains_key(*key));
        let keys = self.head.0.keys().chain(only_in_base).collect_vec();
        let tests = self.bench.among.max(1) as usize * keys.len() * looks.len();
        let mut ranks = Ranks::new(CHANCE / tests as f64);
        keys.into_iter().map(move |key @ &(name, unit)| {
            let (base, head) = (self.base.0.get(key), self.head.0.get(key));
            let [base_values, head_values] = [base, head].map(|it| it.map(|it| &it.values));
            let mut contrast = Contrast {
                cell: None,
                bench: None,
                name: name.to_owned(),
                unit: unit.to_owned(),
                outcome: Pace::Undecided,
                threshold: self.bench.threshold,
                base: base_values.map(|it| median(it.iter().copied())),
                head: head_values.map(|it| median(it.iter().copied())),
                base_processes: base_values.map_or(0, |it| it.len() as u32),
                head_processes: head_values.map_or(0, |it| it.len() as u32),
                change: None,
                interval: None,
                note: None,
            };
            let is_open = match comparable(base, head) {
                Ok(sides) => decide(&mut contrast, sides, looks, &mut ranks),
                Err(why) => {
                    contrast.note = Some(why);
                    false
                }
            };
            Standing { contrast, is_open }
        })
    }
}

fn comparable<'s, 'a>(
    base: Option<&'s Sample<'a>>,
    head: Option<&'s Sample<'a>>,
) -> Result<[&'s Sample<'a>; 2], String> {
    let sides = [base.ok_or("only the head has it")?, head.ok_or("only the base has it")?];
    match sides.map(|it| &it.first.conditions.hardware) {
        [Some(base), Some(head)] if base != head => {
            Err(format!("the base ran on {base}, and the head on {head}"))
        }
        _ if sides.iter().flat_map(|it| &it.values).any(|&value| value < 0.0) => {
            Err("a figure below zero has no ratio".to_owned())
        }
        _ => Ok(sides),
    }
}

/// Goes by the last look that has decided, if any has. Returns whether none has.
fn decide(
    contrast: &mut Contrast,
    sides: [&Sample; 2],
    looks: &[usize],
    ranks: &mut Ranks,
) -> bool {
    let most = sides[0].values.len().max(sides[1].values.len());
    let factor = contrast.threshold.factor();
    let mut ratios =
        looks.iter().map(|&look| look.min(most)).dedup().collect_vec().into_iter().rev().map(
            |look| {
                let [base, head] = sides.map(|it| &it.values[..look.min(it.values.len())]);
                let ratio = ranks.ratio(base, head);
                let shift = ratio.interval.and_then(|(low, high)| match () {
                    () if low > factor => Some(Shift::Up),
                    () if high * factor < 1.0 => Some(Shift::Down),
                    () => (high <= factor && low * factor >= 1.0).then_some(Shift::None),
                });
                (ratio, shift)
            },
        );
    let last = ratios.next().expect("there is a look");
    let (Ratio { estimate, interval }, shift) =
        if last.1.is_some() { last } else { ratios.find(|it| it.1.is_some()).unwrap_or(last) };

    contrast.change = Some(estimate - 1.0);
    contrast.interval = interval.map(|(low, high)| Interval { low: low - 1.0, high: high - 1.0 });
    let outcome = match (shift, sides[1].first.better) {
        (Some(Shift::None), _) => Ok(Pace::Same),
        (Some(Shift::Up), Some(Better::Lower)) | (Some(Shift::Down), Some(Better::Higher)) => {
            Ok(Pace::Slower)
        }
        (Some(_), Some(_)) => Ok(Pace::Faster),
        (Some(_), None) => {
            Err("it has changed, and no `better` says whether for the worse".to_owned())
        }
        (None, _) if interval.is_some() => {
            Err("its interval reaches across the threshold".to_owned())
        }
        (None, _) => Err(format!(
            "so few processes cannot tell a change, however large, from the noise between processes; it takes {} a side",
            ranks.least()
        )),
    };
    match outcome {
        Ok(outcome) => contrast.outcome = outcome,
        Err(why) => contrast.note = Some(why),
    }
    shift.is_none()
}

/// Of a figure, by more than the threshold.
#[derive(Clone, Copy)]
enum Shift {
    Up,
    Down,
    None,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a little noise that is the same on every call.
    fn side(name: &str, level: f64, better: Option<Better>, processes: u32) -> Vec<Measurement> {
        let value = |process| level * (1.0 + f64::from(process * 7 % 11) / 2000.0);
        let figure = Measurement { name: name.into(), better, ..Measurement::default() };
        (0..processes)
            .map(|process| Measurement { value: value(process), process, ..figure.clone() })
            .collect()
    }

    fn duel<'a>(bench: &'a Bench, base: &'a [Measurement], head: &'a [Measurement]) -> Duel<'a> {
        Duel { bench, base: Samples::new(base), head: Samples::new(head) }
    }

    fn contrast(base: &[Measurement], head: &[Measurement]) -> Contrast {
        duel(&Bench::default(), base, head).contrasts().remove(0)
    }

    #[test]
    fn the_whole_interval_must_be_on_one_side_of_the_threshold() {
        let outcome = |level, better| {
            contrast(&side("a", 1.0, Some(better), 12), &side("a", level, Some(better), 12)).outcome
        };
        assert_eq!(outcome(1.01, Better::Lower), Pace::Same);
        assert_eq!(outcome(1.02, Better::Lower), Pace::Undecided);
        assert_eq!(outcome(1.05, Better::Lower), Pace::Slower);
        assert_eq!(outcome(1.05, Better::Higher), Pace::Faster);
        assert_eq!(outcome(0.95, Better::Higher), Pace::Slower);
    }

    #[test]
    fn many_samples_of_one_process_count_as_one() {
        let [mut base, mut head] = [1.0, 2.0].map(|it| side("a", it, Some(Better::Lower), 50));
        base.iter_mut().chain(&mut head).for_each(|it| it.process = 0);
        let found = contrast(&base, &head);
        assert_eq!(
            (found.outcome, found.change, found.interval),
            (Pace::Undecided, Some(1.0), None)
        );
        assert!(found.note.unwrap().ends_with("it takes 7 a side"));
    }

    #[test]
    fn sampling_ends_when_all_is_decided_or_the_budget_is_spent() {
        let bench = Bench { processes: 30, ..Bench::default() };
        let goal = |level, done, minutes: u64| {
            let [base, head] = [1.0, level].map(|it| side("a", it, Some(Better::Lower), done));
            duel(&bench, &base, &head).goal(done as usize, Duration::from_secs(minutes * 60))
        };
        assert_eq!([goal(1.0, 0, 99), goal(1.0, 5, 0), goal(1.0, 8, 0)], [Some(8), Some(8), None]);
        assert_eq!([goal(1.02, 8, 0), goal(1.02, 18, 0)], [Some(12), Some(30)]);
        assert_eq!([goal(1.02, 30, 0), goal(1.02, 9, 30)], [None, None]);
    }

    #[test]
    fn what_cannot_be_compared_says_why_and_holds_nothing_up() {
        let plain = side("a", 1.0, None, 8);
        let on = |hardware: &str| {
            let mut figures = plain.clone();
            figures[0].conditions.hardware = Some(hardware.into());
            figures
        };
        for (base, head, note) in [
            (plain.clone(), side("b", 1.0, None, 8), "only the head has it"),
            (plain.clone(), side("a", -1.0, None, 8), "a figure below zero"),
            (plain.clone(), side("a", 2.0, None, 8), "it has changed, and no `better`"),
            (on("A100"), on("H100"), "the base ran on A100, and the head on H100"),
        ] {
            let found = contrast(&base, &head);
            assert_eq!(found.outcome, Pace::Undecided);
            assert!(found.note.unwrap().starts_with(note));
            assert_eq!(duel(&Bench::default(), &base, &head).goal(8, Duration::ZERO), None);
        }
    }

    #[test]
    fn a_count_that_stays_at_zero_is_the_same_and_one_that_leaves_it_is_not() {
        let [none, some] = [0.0, 3.0].map(|it| side("a", it, Some(Better::Lower), 8));
        assert_eq!(contrast(&none, &none).outcome, Pace::Same);
        assert_eq!(contrast(&none, &some).outcome, Pace::Slower);
    }
}
