//! The Starlark evaluator and the standard rules.
