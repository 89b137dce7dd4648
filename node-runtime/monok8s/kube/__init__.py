"""A small Kubernetes client, with informers, a lease and the drain."""
