//! Explains the failed cells by as few and as simple rules as the passed cells allow.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{
    Observation, Seen,
    space::{Space, Term, all_hold},
};

/// The number of different first rules to try, because the best one may leave failures that are hard
/// to explain.
const OPENINGS: usize = 4;
/// A rule grows towards at most this many failed cells, which bounds the time for chaotic results.
const NEIGHBOURS: usize = 64;
/// If one axis explains this many failed cells, no rule on several axes is sought for them.
const CONVINCING: usize = 4;

/// The cells for which all `terms` hold are expected to have `failure`.
#[derive(Clone, Debug)]
pub(in crate::survey) struct Rule {
    pub failure: usize,
    /// The depth of the check that fails.
    pub depth: usize,
    /// The terms, in the order of their axes. There are none if every cell fails.
    pub terms: Vec<Term>,
}

impl Rule {
    pub(in crate::survey) fn covers(&self, row: &[u16]) -> bool {
        all_hold(&self.terms, row)
    }
}

/// Returns rules that cover every failed cell, and no cell that has passed the same check.
pub(in crate::survey) fn explain(space: &Space, observations: &[Observation]) -> Vec<Rule> {
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for own in observations {
        if let Seen::Failed(failure) = own.seen {
            failures.entry((own.depth, failure)).or_default().push(own.cell);
        }
    }
    let rules = failures.into_iter().flat_map(|((depth, failure), cells)| {
        // If one cell has both passed and failed, only the failure counts.
        let clear =
            observations.iter().filter(|own| own.clears(depth) && !cells.contains(&own.cell));
        let evidence = Evidence {
            space,
            clear: clear.map(|own| own.cell).unique().map(|cell| space.row(cell)).collect(),
            failed: cells.iter().unique().map(|&cell| space.row(cell)).collect(),
        };
        evidence.simplest_cover().into_iter().map(move |terms| Rule { failure, depth, terms })
    });
    rules.collect()
}

/// The results that bear on one failure. A cell that fails in another way may hide this failure, and
/// counts neither for nor against a rule.
struct Evidence<'a> {
    space: &'a Space,
    failed: Vec<&'a [u16]>,
    clear: Vec<&'a [u16]>,
}

struct Candidate {
    terms: Vec<Term>,
    /// The indices of the failed cells that the terms cover.
    covered: Vec<usize>,
    cost: usize,
}

/// How far a term reaches from a failed cell, before it grows towards other failed cells.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    AndOlder,
    AndNewer,
    WholeGroup,
    Alone,
}

const SHAPES: [Shape; 4] = [Shape::AndOlder, Shape::AndNewer, Shape::WholeGroup, Shape::Alone];

impl Evidence<'_> {
    fn simplest_cover(&self) -> Vec<Vec<Term>> {
        if self.clear.is_empty() {
            return vec![Vec::new()];
        }
        let pool = self.candidates();
        let best_first =
            pool.iter().sorted_by_key(|own| std::cmp::Reverse(own.covered.len() * 1000 / own.cost));
        let covers = best_first.take(OPENINGS).map(|opening| self.cover(opening, &pool));
        let cheapest = covers.min_by_key(|cover| cover.iter().map(|own| own.cost).sum::<usize>());
        cheapest.into_iter().flatten().map(|own| own.terms.clone()).collect()
    }

    /// Adds candidates to `opening` until every failed cell is covered, and drops those that are then spare.
    fn cover<'c>(&self, opening: &'c Candidate, pool: &'c [Candidate]) -> Vec<&'c Candidate> {
        let (mut cover, mut times) = (Vec::new(), vec![0_usize; self.failed.len()]);
        let mut next = Some(opening);
        while let Some(chosen) = next {
            chosen.covered.iter().for_each(|&at| times[at] += 1);
            cover.push(chosen);
            let gain = |own: &Candidate| {
                own.covered.iter().filter(|&&at| times[at] == 0).count() * 1000 / own.cost
            };
            next = pool.iter().rev().max_by_key(|own| gain(own)).filter(|own| gain(own) > 0);
        }
        cover.sort_by_key(|own| std::cmp::Reverse(own.cost));
        cover.retain(|own| {
            let is_spare = own.covered.iter().all(|&at| times[at] > 1);
            own.covered.iter().for_each(|&at| times[at] -= usize::from(is_spare));
            !is_spare
        });
        cover
    }

    fn candidates(&self) -> Vec<Candidate> {
        let axes = (0..self.space.width()).filter(|&axis| self.space.size(axis) > 1);
        let edges = axes.cartesian_product(SHAPES).collect_vec();
        let mut pool = Vec::new();
        let all = (0..self.failed.len()).collect_vec();
        edges.iter().for_each(|&edge| self.add_grown(&[edge], &all, &mut pool));

        let convincing = pool.iter().filter(|own| own.covered.len() >= CONVINCING);
        let explained: HashSet<_> = convincing.flat_map(|own| own.covered.clone()).collect();
        let others = all.into_iter().filter(|at| !explained.contains(at)).collect_vec();
        for pair in
            edges.iter().copied().array_combinations().filter(|[one, other]| one.0 != other.0)
        {
            self.add_grown(&pair, &others, &mut pool);
        }
        pool.extend(
            others.iter().map(|&seed| self.candidate(self.grow(self.generalise(seed), seed))),
        );
        pool.into_iter().unique_by(|own| own.terms.clone()).collect()
    }

    /// Adds the rules of this form that grow from the failed cells `seeds`.
    fn add_grown(&self, form: &[(usize, Shape)], seeds: &[usize], pool: &mut Vec<Candidate>) {
        let first = pool.len();
        for &seed in seeds {
            let terms =
                form.iter().map(|&(axis, shape)| self.term(axis, self.failed[seed][axis], shape));
            let terms = terms.collect_vec();
            let is_known = pool[first..].iter().any(|own| all_hold(&own.terms, self.failed[seed]));
            if !is_known && self.is_consistent(&terms) {
                pool.push(self.candidate(self.grow(terms, seed)));
            }
        }
    }

    fn term(&self, axis: usize, value: u16, shape: Shape) -> Term {
        let group = self.space.group_of(axis, value);
        match shape {
            Shape::AndOlder => Term { high: value, ..group },
            Shape::AndNewer => Term { low: value, ..group },
            Shape::WholeGroup => group,
            Shape::Alone => Term::only(axis, value),
        }
    }

    /// Returns a rule on any number of axes, by widening each term of a failed cell as far as possible.
    fn generalise(&self, seed: usize) -> Vec<Term> {
        let (row, width) = (self.failed[seed], self.space.width());
        let mut terms = (0..width).map(|axis| Term::only(axis, row[axis])).collect_vec();
        for axis in (0..width).map(|turn| (seed + turn) % width) {
            terms.retain(|term| term.axis != axis);
            if !self.is_consistent(&terms) {
                let with = |shape| [&terms[..], &[self.term(axis, row[axis], shape)]].concat();
                let shapes = [Shape::WholeGroup, Shape::AndOlder, Shape::AndNewer].into_iter();
                terms = shapes
                    .map(with)
                    .find(|terms| self.is_consistent(terms))
                    .unwrap_or(with(Shape::Alone));
            }
        }
        terms.sort();
        terms
    }

    /// Stretches `terms` over the other failed cells, the nearest first.
    fn grow(&self, mut terms: Vec<Term>, seed: usize) -> Vec<Term> {
        let groups =
            terms.iter().map(|term| self.space.group_of(term.axis, term.low)).collect_vec();
        let distance = |row: &&&[u16]| -> usize {
            let apart =
                |group: &Term| usize::from(row[group.axis].abs_diff(self.failed[seed][group.axis]));
            groups.iter().map(|group| apart(group) * 1000 / group.values().len()).sum()
        };
        let outside =
            self.failed.iter().filter(|row| all_hold(&groups, row) && !all_hold(&terms, row));
        for row in outside.k_smallest_by_key(NEIGHBOURS, distance) {
            let stretch = |term: &Term| Term {
                low: term.low.min(row[term.axis]),
                high: term.high.max(row[term.axis]),
                ..*term
            };
            let wider = terms.iter().map(stretch).collect_vec();
            if wider != terms && self.is_consistent(&wider) {
                terms = wider;
            }
        }
        terms
    }

    fn is_consistent(&self, terms: &[Term]) -> bool {
        !self.clear.iter().any(|row| all_hold(terms, row))
    }

    /// A floor costs less than a hole, and one axis less than two.
    fn candidate(&self, mut terms: Vec<Term>) -> Candidate {
        terms.retain(|term| term.values().len() < self.space.size(term.axis));
        let cost = |term: &Term| {
            let group = self.space.group_of(term.axis, term.low);
            let ends = usize::from(term.low > group.low) + usize::from(term.high < group.high);
            4 + ends + ends.max(1)
        };
        let covered = self.failed.iter().positions(|row| all_hold(&terms, row)).collect();
        Candidate { cost: 6 + terms.iter().map(cost).sum::<usize>(), covered, terms }
    }
}
