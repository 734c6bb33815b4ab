"""A plan or a status as text, JSON, Markdown, HTML or metrics."""
