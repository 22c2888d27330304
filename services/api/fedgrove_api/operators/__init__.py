"""The operator API. Each module holds the routes and the SQL of one concept."""
