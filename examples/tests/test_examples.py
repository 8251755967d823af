from ruamel.yaml import YAML
from typer.testing import CliRunner

from rollick.cli import app


def test_rollick_check_accepts_every_example(data_file):
    examples = sorted(data_file("examples/cartpole.yaml").parent.glob("*.yaml"))
    assert len(examples) > 1
    for example in examples:
        result = CliRunner().invoke(app, ["check", str(example)])
        assert result.exit_code == 0, f"{example.name}: {result.output}"
        assert YAML().load(result.stdout)["env"] == YAML().load(example)["env"]
