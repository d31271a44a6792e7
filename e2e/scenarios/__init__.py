"""Every module here is loaded, and registers its scenarios with `registry.scenario`."""
