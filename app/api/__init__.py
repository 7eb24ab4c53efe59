"""The web application: routes, authorisation, uploads, problem documents and the web page."""
