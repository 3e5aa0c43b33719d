"""Builds that travel: states as files named by content, and the folder that `--export` writes and `--from` reads."""
