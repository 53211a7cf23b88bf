//! The reports of real test frameworks and benchmarks.
