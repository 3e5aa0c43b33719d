"""What a device image holds: its kernels, what they take, and what they use."""
