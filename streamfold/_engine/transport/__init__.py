"""HTTP on requests and urllib3."""
