"""The lab: devices in containers and in QEMU."""
