"""What turns the libraries and the manual into a site, and checks the result."""
