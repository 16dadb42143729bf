"""However a struct travels from its store to its read, the read sees the store."""

import re

import pytest

SHARED = """
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>
struct Box { int id; void *item; };
"""
HELPERS = {
    "void set(S *s, int64_t n)": "s->n = n;",
    "S value(int64_t n)": "S s; s.n = n; return s;",
    "S *made(int64_t n)": "S *s = new S; s->n = n; return s;",
    "void handed(int64_t n, S **s)": "*s = made(n);",
    "void boxed(int64_t n, void **s)": "*s = made(n);",
    "S *&kept()": "static S *s; return s;",
    "S *listed()": "return last = new S;",
    "S *same(S *s)": "return s;",
    "void *by_value(S s)": "return take(&s);",
    "void *unboxed(Box *b)": "return take(static_cast<S *>(b->item));",
    "void *latest()": "return take(last);",
    "void *first(std::vector<S> &v)": "return take(&v[0]);",
}
WAYS = {
    "by_value": "S s; set(&s, n); return by_value(s);",
    "returned": "S s = value(n); return take(&s);",
    "assigned": "S a, b; set(&a, n); b = a; return take(&b);",
    "bytes": "S a, b; char c[sizeof a]; set(&a, n); memcpy(c, &a, sizeof c); "
    "memcpy(&b, c, sizeof c); return take(&b);",
    "output": "S *s; handed(n, &s); return take(s);",
    "field": "Box b; b.item = made(n); return unboxed(&b);",
    "field_output": "Box b; b.item = made(1); boxed(n, &b.item); return unboxed(&b);",
    "reference": "kept() = made(n); return take(kept());",
    "registered": "set(listed(), n); return latest();",
    "passed_back": "S s; set(same(&s), n); return take(&s);",
    "pushed": "std::vector<S> v; v.push_back(value(n)); return first(v);",
    "popped": "std::vector<S> v(1); set(v.data(), n); S s = v.back(); return take(&s);",
    "owned": "std::unique_ptr<S> s(made(n)); return take(s.get());",
    "shared": "auto s = std::make_shared<S>(); set(s.get(), n); return take(&*s);",
    "swapped": "S a, b; set(&a, n); std::swap(a, b); return take(&b);",
    "copied": "S a[2], b[2]; set(a, n); std::copy(a, a + 2, b); return take(b);",
    "grown": "S *s = (S *)malloc(sizeof *s); set(s, n); return take((S *)realloc(s, 64));",
    "captured": "S s; std::function<void()> f = [&] { set(&s, n); }; f(); return take(&s);",
    "first_member": "struct { S s; int more; } w; set(&w.s, n); return take((S *)&w);",
    "later_member": "struct W { int id; S s; } w, c; set(&w.s, n); c = w; return take(&c.s);",
    "second_base": "struct D : Box, S {} d; set(&d, n); return take(&d);",
    "chosen": "S a, b; set(rand() ? &a : &b, n); return take(&b);",
}
APART = {
    "two_variables": "S a, b; a.n = n; b.n = 4; same(&a); return take(&b);",
    "two_members": "struct W { int id; S a, b; } w; w.a.n = n; w.b.n = 4; return take(&w.b);",
}


def helpers_of(body):
    """Only those that it calls: one that nothing calls may be handed any object."""
    names = {head: re.search(r"(\w+)\(", head)[1] for head in HELPERS}
    return " ".join(
        f"{head} {{ {text} }}"
        for head, text in HELPERS.items()
        if f"{names[head]}(" in body or names[head] == "made"
    )


@pytest.mark.parametrize("arch", ["x86", "armv7", "win32"])
def test_a_read_sees_the_stores_to_its_object_and_no_others(project, arch):
    declared = "struct S { int64_t n; }; extern S *last; void *take(S *); " + ";".join(HELPERS)
    parts = {
        "shared.h": lambda _: f"{declared};",
        "take.cc": lambda _: "void *take(S *s) { return malloc(s->n); }",
        "helpers.cc": lambda body: f"S *last; {helpers_of(body)}",
        "run.cc": lambda body: f"void *run(int64_t n) {{ {body} }}",
    }
    for name, part in parts.items():
        lines = (
            f"namespace way_{way} {{ {part(body)} }}\n" for way, body in (WAYS | APART).items()
        )
        head = SHARED if name.endswith(".h") else '#include "shared.h"\n'
        project.write(name, head + "".join(lines))
    found = project.check("--arch", arch, "--api", "*run").alarms()
    assert {re.search(r"way_(\w+)", f["snippet"])[1] for f in found} == set(WAYS)
