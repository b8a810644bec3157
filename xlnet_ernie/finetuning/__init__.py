"""Models that go from raw text to answers, a file for each task."""
