"""podresources-agent doctor: what cannot be read, what that costs, and what mends it."""
