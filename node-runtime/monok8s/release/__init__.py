"""Release bundles, and the release repository that serves them."""
