"""The files that people edit, as validated frozen models, and where they are."""
