"""Which code is sure to keep growing, and so deserves an early warning."""

import textwrap

import pytest

from treering.diagnosis.introspect.growth_in_source import only_grows


def grows(tmp_path, body, after=""):
    script = tmp_path / "script.py"
    script.write_text(f"kept = []\nfor step in range(9):\n{textwrap.indent(body, '    ')}\n{after}")
    return only_grows([str(script)], "kept", in_training=True)


@pytest.mark.parametrize(
    "body",
    [
        "kept.append(\n    out  # kept.pop()\n)",
        "self.kept.setdefault(name, []).append(out)",
        "kept[step] = out",
        "kept += loss",
        "if step >= 100:\n    kept.append(out)",
        "if step % 10 == 0:\n    kept.append(out)",
        "kept = join(kept, out.detach())",
        "kept.append(out)\nprint(len(kept))",
    ],
)
def test_code_that_only_adds(tmp_path, body):
    assert grows(tmp_path, body)


@pytest.mark.parametrize(
    "body",
    [
        "if step < 100:\n    kept.append(out)",
        "kept.append(out)\nif len(kept) > 100:\n    break",
        "kept.append(out)\nkept.pop(0)",
        "kept.append(out)\ndel kept[:-100]",
        "kept = join(kept, out)[-100:]",
        "kept[step % 100] = out",
        "kept = []\nfor batch in loader:\n    kept.append(out)",
        "for index in range(100):\n    kept[index] = out",
        "pass",
        "this is not Python",
    ],
)
def test_code_that_may_stop(tmp_path, body):
    assert not grows(tmp_path, body)


def test_a_list_that_a_later_loop_uses_is_being_prepared(tmp_path):
    assert not grows(tmp_path, "kept.append(out)", "for each in kept:\n    pass")
