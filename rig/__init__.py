"""Real servers and processes that the tests and benchmarks start, all on loopback."""
