"""`track`: what has changed upstream, what that means for the fork, and the issue that says so."""
