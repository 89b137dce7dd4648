"""Set-up of the workstation, behind the Makefile and `activate`. The product never imports it."""
