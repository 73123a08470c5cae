"""The benchmarks' own row layouts, rewritten in ours."""
