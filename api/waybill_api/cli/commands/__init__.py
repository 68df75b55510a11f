"""One module for each `waybill` command, or group of commands."""
