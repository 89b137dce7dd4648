"""The build half of each bootloader: its tools, its boot files, and how a person starts an installer."""
