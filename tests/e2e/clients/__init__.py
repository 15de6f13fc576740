"""Programs that the tests copy into a workspace."""
