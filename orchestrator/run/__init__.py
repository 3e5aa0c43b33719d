"""Running entries: their steps in order, side by side, and the verdict on each."""
