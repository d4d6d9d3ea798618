"""The distributions of outcomes. Each family is one file, and `catalogue` names them."""
