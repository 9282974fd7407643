"""Sends posts through real servers while injecting faults, then verifies the result in a separate process."""
