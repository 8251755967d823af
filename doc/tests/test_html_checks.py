"""The checks of the built HTML catch what they are for."""

import pytest
from sitegen.html_checks import Page, site_problems, specimen_problems

SPACE = '<a href="https://gymnasium.farama.org/api/spaces/"><code>Space</code></a>'


def hint(html):
    return f'<p>x (<span class="sphinx_autodoc_typehints-type">{html}</span>)<br>A Space.</p>'


def test_a_linked_hint_and_a_word_in_prose_pass():
    assert list(Page(hint(f"{SPACE}[int]")).problems()) == []


@pytest.mark.parametrize(
    ("html", "problem"),
    [
        ("<p>&lt;Mock name='mock.Space' id='1'&gt;</p>", "artefact"),
        ("<p>&lt;torch.device object at 0x7f00aa00&gt;</p>", "artefact"),
        (hint("Space[int]"), "Space hint"),
        (hint(f"{SPACE} | gymnasium.spaces.Box"), "Box hint"),
        (hint('<a href="policy.html">Space</a>'), "Space hint"),
        ('<em class="sig-param">x: <span>Tensor</span></em>', "Tensor hint"),
        ('<div class="sidebar-tree"><a href="a.html">rollick.rl</a></div>', "module path"),
    ],
)
def test_a_fault_is_reported(html, problem):
    (found,) = Page(html).problems()
    assert problem in found


def test_a_name_without_a_page_is_reported(tmp_path):
    (tmp_path / "page.html").write_text('<dt id="a.Here">Here</dt>')
    assert list(site_problems(tmp_path, ["a.Here", "a.Lost"])) == ["a.Lost is on no page."]


def test_a_specimen_must_show_every_form():
    assert list(specimen_problems(hint(SPACE) + hint(f"{SPACE}[int]"))) == [
        "does not show the hint Box | None",
        "does not show the hint torch.Tensor",
    ]
