workspace(name = "rollick")

# Every test rule refers to this repository. A stand-in keeps Bazel from downloading it.
new_local_repository(
    name = "remote_coverage_tools",
    build_file_content = 'filegroup(name = "coverage_report_generator")',
    path = "tools",
)
