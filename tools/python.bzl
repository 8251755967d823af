"""Python rules that download nothing: they use the `python3` of the active virtual environment.

ci/build_files.py evaluates this file too, so keep to what Starlark and Python have in common.
"""

_PythonInfo = provider("What a library adds to PYTHONPATH.", fields = ["roots"])

_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [_PythonInfo]),
    "srcs": attr.label_list(allow_files = [".py"]),
}

def _runfiles(ctx, deps):
    own = ctx.runfiles(ctx.files.srcs + ctx.files.data)
    return own.merge_all([dep[DefaultInfo].default_runfiles for dep in deps])

def _roots(ctx, deps):
    src = ctx.label.package + "/src"
    own = [src for file in ctx.files.srcs if file.short_path.startswith(src + "/")]
    return depset(own, transitive = [dep[_PythonInfo].roots for dep in deps])

def _library(ctx):
    return [
        DefaultInfo(files = depset(ctx.files.srcs), runfiles = _runfiles(ctx, ctx.attr.deps)),
        _PythonInfo(roots = _roots(ctx, ctx.attr.deps)),
    ]

py_library = rule(
    implementation = _library,
    doc = "Modules, importable from the package's src/ folder or else from the workspace's root.",
    attrs = _ATTRS,
)

_TEST_SCRIPT = """#!/bin/sh
export PYTHONPATH="{path}" PYTHONDONTWRITEBYTECODE=1
exec python3 -m pytest -p no:cacheprovider --junitxml="$XML_OUTPUT_FILE" \\
  -k "$TESTBRIDGE_TEST_ONLY" {files} "$@"
"""

def _test(ctx):
    deps = ctx.attr.deps + [ctx.attr._support]
    roots = ["tools"] + _roots(ctx, deps).to_list()  # Python finds tools/sitecustomize.py there.
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    content = _TEST_SCRIPT.format(
        path = ":".join(["$PWD/" + root for root in roots]),
        files = " ".join([file.short_path for file in ctx.files.srcs]),
    )
    ctx.actions.write(script, content, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = _runfiles(ctx, deps))]

py_test = rule(
    implementation = _test,
    doc = "Runs pytest on `srcs`, with only the declared files in reach.",
    attrs = _ATTRS | {"_support": attr.label(default = "//:test_support")},
    test = True,
)

def _wheel(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        command = 'python3 -m hatchling build --target wheel --directory "$1" >/dev/null',
        arguments = [folder.path],
        inputs = _runfiles(ctx, ctx.attr.deps).files,
        outputs = [folder],
        mnemonic = "Wheel",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]))]

py_wheel = rule(
    implementation = _wheel,
    doc = "A folder holding the wheel that the root's pyproject.toml describes.",
    attrs = _ATTRS,
)
