"""The reads that the API's routes and the dashboard's pages share."""
