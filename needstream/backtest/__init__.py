"""Evaluates rankers on months whose outcome is known, and trains new rankers on those months."""
