"""The routes that operators call. The dashboard's forms call them too, over HTTP."""
