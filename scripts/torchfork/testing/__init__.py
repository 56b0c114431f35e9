"""The environments that wheels are tested in, and the suites that run there."""
