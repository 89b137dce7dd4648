"""Use with no stack: cluster.env, build.env and a file of keys."""
