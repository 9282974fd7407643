"""The HTTP server: the web page and the JSON API."""
