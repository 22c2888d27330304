"""What the services share: PostgreSQL, the object store, the bus and their process."""
