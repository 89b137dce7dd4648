"""The disk's layout, the boot state, and the bootloaders that choose a slot."""
