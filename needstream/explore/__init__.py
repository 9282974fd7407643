"""Read queries on a workspace, shared by the web page, the HTML report and `needstream phrase`."""
