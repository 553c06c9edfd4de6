"""Speed beside the peers (`python -m benchmarks.speed`), and studies of accuracy."""
