"""Grade many saved submissions."""
