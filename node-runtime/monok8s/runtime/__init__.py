"""The container runtimes: containerd and CRI-O."""
