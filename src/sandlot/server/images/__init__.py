"""OCI images: their names, their documents, and getting them from registries and archives."""
