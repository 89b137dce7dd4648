"""The node's own operating system: this boot, its services, logs, kernel settings and address."""
