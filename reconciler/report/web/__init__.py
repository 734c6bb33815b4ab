"""The templates of the HTML page, and the geometry of its charts."""
