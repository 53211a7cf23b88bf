//! Values that are written as text, and the errors for text that cannot be read.

pub(crate) mod axes;
pub(crate) mod bad_value;
mod macros;
pub(crate) mod printable;
pub(crate) mod shortened;
pub(crate) mod template;
pub(crate) mod version;
