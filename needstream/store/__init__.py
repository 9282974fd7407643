"""Persistent state: the Store protocol, its SQLite and Redis back ends, the key registry and shared record types."""
