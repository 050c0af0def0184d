"""The benchmark suite. See docs/internals/benchmarks.md."""
