"""Suites that split: what a shard's container gets, and the check that every test counted exactly once."""
