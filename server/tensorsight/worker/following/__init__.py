"""Features that go on working once a complete run's trace is handed in."""
