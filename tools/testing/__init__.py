"""The linters, the test suites, and the programs that tests run."""
