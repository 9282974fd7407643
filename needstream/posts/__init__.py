"""Read posts from files, data frames and messages, identify them, and select the sentences about each category."""
