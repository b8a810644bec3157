"""Running an export in graph mode, for the server and for the checks that come before publishing."""
