"""Store maintenance: erasure, redaction, retention, rebuild, reset, export and import."""
