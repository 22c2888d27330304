"""What Fedgrove's parts agree on: settings, requests, events and the archive format."""
