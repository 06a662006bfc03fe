"""Many servers as one. Kubernetes says which nodes there are, and the database what each has."""
