"""All that runs on a node. `model` decides, `host` and `cluster` act, `cli` is `ctl`."""
