"""`make live-test`: the smallest fleet of each kind, on a real account or in the sandbox."""
