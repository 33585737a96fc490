"""`check --online`: whether each pin can be had. Only that flag imports this package, the one that uses the network."""
