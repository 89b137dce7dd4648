import json
import re

import yaml

from monok8s_pulumi.config import parse_config, reference


def test_the_tables_are_current():
    page = reference.PAGE.read_text()
    assert page == reference.refreshed(page), "stale; run `python -m monok8s_pulumi.config.reference`"


def test_a_stale_table_is_rewritten():
    page = reference.refreshed("<!-- generated: ClusterConfig -->\nold\n<!-- end -->")
    assert "old" not in page.splitlines()
    assert "| `podSubnet` | text | `10.244.0.0/16` |" in page


def test_the_example_is_valid():
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", reference.PAGE.read_text(), re.DOTALL)[1])["config"]
    raw = {key.removeprefix("monok8s:"): v if isinstance(v, str) else json.dumps(v) for key, v in example.items()}
    assert parse_config(raw).devices["w1"].taints == ("dedicated=edge:NoSchedule",)
