"""Rule definitions, for `opcheck explain`."""

import textwrap
from collections.abc import Mapping, Sequence

from opcheck.render.screen import Screen
from opcheck.render.text.page import STYLES, Page
from opcheck.report import Rule


def render_rule(rule: Rule, screen: Screen) -> str:
    page = Page(screen)
    label = (f"{rule.severity}[{rule.name}]: ", STYLES[rule.severity])
    page.paragraph(rule.summary, "bold", label, hang=2)

    def section(title: str) -> None:
        page.gap()
        page.add((title, "bold"))

    section("What it means")
    page.paragraph(rule.meaning, lead=("  ", ""))
    section("Why it matters")
    page.paragraph(rule.why, lead=("  ", ""))
    section("Example")
    for line in textwrap.dedent(rule.example).strip("\n").splitlines():
        page.add("  ", line)
    section("Fix")
    page.paragraph(rule.fix, lead=("  ", ""))
    return page.finish()


def render_index(families: Mapping[str, Sequence[Rule]], screen: Screen) -> str:
    page = Page(screen)
    width = max(len(rule.name) for rules in families.values() for rule in rules)
    for family, rules in families.items():
        page.gap()
        page.add((family, "bold"))
        for rule in rules:
            lead = f"  {rule.name:{width}}  {rule.severity:7}  "
            page.paragraph(rule.summary, lead=(lead, STYLES[rule.severity].removeprefix("bold ")))
    page.gap()
    page.add(("opcheck explain RULE gives the reason, an example and the fix.", "dim"))
    return page.finish()
