"""An old home of the errors. Tasks have stored and signed its path."""
