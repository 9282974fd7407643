"""The rankers, which score a month's needs and implement one protocol."""
