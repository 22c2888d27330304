"""Who an operator is: accounts, passwords, API keys, sessions and roles."""
