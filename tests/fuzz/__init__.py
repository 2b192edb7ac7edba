"""A seeded fuzzer that compares random programs in eager, the evaluator and the tuned path."""
