"""Events, from the transaction that writes them to the requests that they wake."""
