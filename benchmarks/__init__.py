"""The measurements behind docs/benchmarks.md, docs/scaling.md and docs/paper.md."""
