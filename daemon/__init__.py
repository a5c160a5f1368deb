"""The daemon, its engines and the `nexttake` command."""

from pathlib import Path

DEMO_PHRASE = Path(__file__).parent / "prelude.ogg"
