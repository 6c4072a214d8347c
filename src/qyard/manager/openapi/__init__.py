"""The OpenAPI description of /v1."""
