"""The add-ons that `cluster.addons` turns on. Each is built from `image/go/addons/NAME`."""
