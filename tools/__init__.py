"""Workstation set-up, behind the Makefile and `activate`. The product never imports it."""
