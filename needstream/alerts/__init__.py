"""Detects sudden increases in mentions."""
