//! Sources as git checks them out, and what happens when git has a complaint.
