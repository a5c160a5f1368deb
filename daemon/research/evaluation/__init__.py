"""`nexttake eval`: the papers' measures, each suite as tables and plots."""
