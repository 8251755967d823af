"""The contributor workflow: checks on the Bazel graph, test selection and flaky tests."""
