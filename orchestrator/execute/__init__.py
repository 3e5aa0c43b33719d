"""Running one step on this host, or taking it from the store."""
