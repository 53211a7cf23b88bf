//! What tables, badges and pages take for the present state of a branch.
