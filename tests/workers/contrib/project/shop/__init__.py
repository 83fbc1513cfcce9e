"""The app of the project that the tests of the Django backend run."""
