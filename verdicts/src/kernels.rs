//! What has changed in the kernels of a build. A compiler gives the same figures every time, so
//! one build a side is enough.

use std::collections::{HashMap, HashSet};

use kernelyard_matrix::{CellId, Kernel, KernelChange};

/// Registers alone are not worth a word, until they cost occupancy or spill.
pub(crate) fn changes(cell: &CellId, before: &[Kernel], after: &[Kernel]) -> Vec<KernelChange> {
    let known: HashMap<_, _> = before.iter().map(|it| ((&it.name, &it.arch), it)).collect();
    let archs: HashSet<_> = before.iter().map(|it| &it.arch).collect();
    // On an architecture that is new, every kernel would be.
    let after = after.iter().filter(|it| archs.is_empty() || archs.contains(&it.arch));
    let changes = after.filter_map(|now| {
        let was = known.get(&(&now.name, &now.arch)).copied();
        let spilt = was.map_or(0, |it| it.spill_bytes);
        let occupancy = was.and_then(|it| it.occupancy).zip(now.occupancy);
        let worse = now.spill_bytes > spilt || occupancy.is_some_and(|(was, is)| is < was);
        let better = now.spill_bytes < spilt || occupancy.is_some_and(|(was, is)| is > was);
        let change =
            || KernelChange { cell: cell.clone(), worse, before: was.cloned(), after: now.clone() };
        (worse || better).then(change)
    });
    changes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(name: &str, arch: &str, spill_bytes: u32, occupancy: f64) -> Kernel {
        let (name, arch, occupancy) = (name.into(), arch.into(), Some(occupancy));
        Kernel { name, arch, spill_bytes, occupancy, ..Kernel::default() }
    }

    #[test]
    fn a_new_spill_or_a_fall_in_occupancy_is_worse() {
        let before = ["steady", "spills", "fat", "mended"].map(|it| kernel(it, "sm_90", 8, 0.5));
        let after = [
            Kernel { registers: 40, ..kernel("steady", "sm_90", 8, 0.5) },
            kernel("spills", "sm_90", 16, 1.0),
            kernel("fat", "sm_90", 0, 0.25),
            kernel("mended", "sm_90", 0, 0.5),
            kernel("new", "sm_90", 4, 0.5),
            kernel("new and lean", "sm_90", 0, 0.1),
            kernel("steady", "sm_100", 8, 0.5),
        ];
        let found = changes(&CellId(String::new()), &before, &after);
        let found: Vec<_> = found.iter().map(|it| (it.after.name.as_str(), it.worse)).collect();
        assert_eq!(found, [("spills", true), ("fat", true), ("mended", false), ("new", true)]);
    }
}
