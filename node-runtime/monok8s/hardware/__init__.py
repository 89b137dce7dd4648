"""A board's fan, LEDs, ports, sensors and clock."""
