//! Implements `cover = N`: turns the rules of `kernelyard.toml` into bans, and the rows of a
//! covering array into cells.

use itertools::Itertools;
use kernelyard_model::Axes;
use kernelyard_reports::Coverage;

use crate::{
    PlanError, Selector,
    covering::{self, Ban, Limit, Row, Space},
    expansion::{
        Expansion, MAX_CELLS,
        region::{Block, Product, Region},
        resolution::{OF_COMPILER, Resolved, SCOPES},
    },
};

pub(crate) struct Covering<'a> {
    product: Product<'a>,
    space: Space,
    strength: usize,
    /// One example cell from each excluded block, to represent the rest of that block.
    pub examples: Vec<Axes>,
}

impl<'a> Covering<'a> {
    pub(crate) fn new(expansion: &Expansion<'a>, strength: u32) -> Result<Self, PlanError> {
        Self::without(expansion, strength, unsupplied(expansion.product)?)
    }

    /// Returns cells in which every value appears at least once, whether or not any source supplies
    /// it.
    pub(crate) fn each_value(expansion: &Expansion<'a>) -> Result<Vec<Axes>, PlanError> {
        Self::without(expansion, 1, Vec::new())?.complete([].iter())
    }

    fn without(
        expansion: &Expansion<'a>,
        strength: u32,
        unsupplied: Vec<Block>,
    ) -> Result<Self, PlanError> {
        let (product, chosen) =
            (expansion.product, &expansion.settings.only.and(&expansion.selector));
        let excluded = [impossible(product)?, unsupplied, expansion.idle()?.0].concat();
        let wanted = product.matching(chosen)?;
        let mut examples = Vec::new();
        for block in &excluded {
            let shown = Region(vec![block.clone()]).and(&wanted)?;
            examples.extend(shown.0.first().and_then(|block| product.cells(block).next()));
        }
        let ban = |block: Block| {
            Ban(block.into_iter().map(|(axis, values)| (axis, Vec::from_iter(values))).collect())
        };
        let bans = excluded.into_iter().chain(product.not_matching(chosen)?.0).map(ban).collect();
        let sizes = product.file.axes.values().map(Vec::len).collect_vec();
        let strength = sizes.len().min(strength as usize);
        Ok(Self { product, space: Space { sizes, bans }, strength, examples })
    }

    /// Returns the cells to add to those already `planned` to complete the coverage.
    pub(crate) fn complete<'c>(
        &self,
        planned: impl Iterator<Item = &'c Axes>,
    ) -> Result<Vec<Axes>, PlanError> {
        let given = self.legal_rows(planned);
        let rows = covering::cover(&self.space, self.strength, &given, MAX_CELLS as usize)?;
        Ok(rows.into_iter().map(|row| self.product.cell(row)).collect())
    }

    pub(crate) fn measure<'c>(
        &self,
        planned: impl Iterator<Item = &'c Axes>,
    ) -> Result<Coverage, PlanError> {
        let tally = covering::verify(&self.space, self.strength, &self.legal_rows(planned))?;
        Ok(Coverage { strength: self.strength as u32, covered: tally.covered, legal: tally.legal })
    }

    fn legal_rows<'c>(&self, cells: impl Iterator<Item = &'c Axes>) -> Vec<Row> {
        let is_banned = |row: &Row| {
            let bans =
                |Ban(ban): &Ban| ban.iter().all(|(axis, values)| values.contains(&row[*axis]));
            self.space.bans.iter().any(bans)
        };
        cells.filter_map(|cell| self.product.row(cell)).filter(|row| !is_banned(row)).collect()
    }
}

/// Returns the blocks of cells that `kernelyard.toml` excludes or that cannot exist.
pub(super) fn impossible(product: Product) -> Result<Vec<Block>, PlanError> {
    let mut blocks = Vec::new();
    for rule in &product.file.excludes {
        blocks.extend(product.matching(&rule.when)?.0);
    }
    for scope in SCOPES {
        let is_impossible = |cell: &Resolved| cell.contradictions().any(|(own, _)| own == scope);
        blocks.extend(product.region(scope, is_impossible)?.0);
    }
    Ok(blocks)
}

/// Returns the blocks of cells that need something that no source supplies.
pub(super) fn unsupplied(product: Product) -> Result<Vec<Block>, PlanError> {
    let Product { file, supply } = product;
    let mut blocks = Vec::new();
    for scope in SCOPES {
        let is_absent = |cell: &Resolved| cell.absences().any(|(own, _)| own == scope);
        blocks.extend(product.region(scope, is_absent)?.0);
    }
    let always = Selector::default();
    let adding = file.overrides.iter().filter(|(_, settings)| {
        !(settings.components.is_empty() && settings.packages.apt.is_empty())
    });
    for (when, settings) in
        adding.map(|(when, settings)| (when, settings)).chain([(&always, &file.base)])
    {
        let lacks = |cell: &Resolved| supply.lack(&cell.setup, settings).is_some();
        blocks.extend(product.region(OF_COMPILER, lacks)?.and(&product.matching(when)?)?.0);
    }
    Ok(blocks)
}

impl From<Limit> for PlanError {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Tuples(count) => Self::TooManyTuples(count),
            Limit::Rows(count) => Self::CoverTooLarge(count),
            Limit::Steps => Self::TooTangled,
        }
    }
}
