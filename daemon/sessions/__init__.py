"""Live piano sessions: saved, forked, steered and played. They run in the live lane."""
