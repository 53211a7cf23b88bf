//! Work whose source and file are a stranger's: what it goes without, and what it cannot have.

use crate::spelling::words;

words! {
    /// Whether a run's source may have all that the fleet can give.
    #[derive(Default)]
    pub enum Trust {
        #[default]
        Trusted,
        /// A fork's.
        Untrusted,
    }
}
