"""All that runs on a node. CONTRIBUTING.md has a map of the packages."""
