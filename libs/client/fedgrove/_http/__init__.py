"""The SDK's requests to a server."""
