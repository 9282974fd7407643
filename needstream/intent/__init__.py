"""Purchase intent and wish labels: the bundled model, online corrections, and training on a user's labels."""
