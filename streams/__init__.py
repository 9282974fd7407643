"""The contract for other teams: what each topic holds."""
