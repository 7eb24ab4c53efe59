"""The processes and sockets that serve the web application."""
