"""`ctl init` and what follows it: the boot's steps, periodic tasks, repair, reset and shutdown."""
