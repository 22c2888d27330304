"""PostgreSQL: the connection pool, the migrations, and batching of queries."""
