"""The HTTP server that hosts the services, with its limits and its form of error."""
