"""Programs that the set-up installs, and where it gets them: conda-forge, Debian and their vendors."""
